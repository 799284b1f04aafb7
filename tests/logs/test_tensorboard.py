"""Event files, written by tensorboardX."""

from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import assert_survives_damage, need_module
from log_samples import TIMES, assert_slow_middle, report_on, step_times


def event_file(*runs, evaluations=()):
    """Each run is its first step, its start, and its steps' times."""
    need_module("tensorboardX")
    from tensorboardX import SummaryWriter

    with SummaryWriter("run") as writer:
        for first, since, times in runs:
            for step, now in enumerate(1.7e9 + since + np.cumsum(times), first):
                if step in evaluations:
                    writer.add_scalar("eval/loss", 2.0, step, now - 0.5)
                writer.add_scalar("loss vs samples", 2.0, 512 * step, now)
                writer.add_scalar("loss", 2.0, step, now)
    (path,) = Path("run").iterdir()
    return path.read_bytes()


def test_a_slow_stretch_beside_evaluations():
    times = TIMES.copy()
    times[[10, 70, 76]] += 30
    event_file((1, 0, times), evaluations=(11, 71, 77))
    report = vapro.analyze("run").to_dict()
    assert_slow_middle(report)
    assert "at which 'loss' was written" in " ".join(report["warnings"])


def test_a_run_that_resumed_from_a_checkpoint():
    assert_slow_middle(report_on(event_file((1, 0, TIMES[:75]), (70, 3600, TIMES[69:]))))


def test_scalars_that_were_written_afterwards_are_not_judged():
    report = report_on(event_file((1, 0, TIMES / 5000)))
    assert report["verdict"] == "insufficient_data" and "all at once" in report["warnings"][0]


@pytest.mark.parametrize("spoil", [lambda data: data[:-7], lambda data: data[:-9] + b"x" * 9])
def test_a_file_that_is_still_written(spoil):
    report = report_on(spoil(event_file((1, 0, TIMES))))
    assert_slow_middle(report)
    assert "cut short or damaged" in report["warnings"][-1]


def test_damage_gives_a_result_or_a_message():
    assert_survives_damage(event_file((1, 0, step_times(20))), "events", 20)
