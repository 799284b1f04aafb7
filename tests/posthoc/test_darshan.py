"""Darshan's records, as its library gives them, for jobs with a known fault."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vapro
from vapro.readers.darshan.job import SHARED, TOTALS, Log
from vapro.readers.darshan.reader import MAGIC

RANKS, GIB = 64, 2**30
EVEN = np.random.default_rng(0).normal(10, 1.5, RANKS)


def shared(name, seconds, size):
    """The one record to which Darshan reduces a file that all ranks used."""
    size = np.broadcast_to(size, RANKS)
    extremes = [[n, size[n], seconds[n]] for n in (np.argmax(seconds), np.argmin(seconds))]
    return [name, -1, size.sum(), seconds.sum(), 0, 90, *extremes[0], *extremes[1], seconds.var()]


def own(name, rank, seconds, size):
    return [name, rank, size, seconds, 0, seconds, *[0] * len(SHARED)]


def log(records, size=RANKS, job_id=7, epoch=1.8e9):
    names = {record[0]: f"/scratch/{record[0]}" for record in records}
    table = pd.DataFrame(records, columns=[*TOTALS, *SHARED])
    calls = pd.DataFrame(columns=["id", "rank", "host", "start", "end"])
    return Log(Path("log"), job_id, size, epoch, 100.0, names, {}, table, calls, Counter(), [], [])


@pytest.fixture
def analyze(monkeypatch):
    def report_on(*logs):
        monkeypatch.setattr("vapro.readers.darshan.reader.read_isolated", lambda *_: list(logs))
        Path("log").write_bytes(b"3.41\0\0\0\0" + MAGIC.to_bytes(8, "little"))
        return vapro.analyze("log").to_dict()

    return report_on


def blamed(report):
    return [(each["cause"], each["ranks"], each["site"]) for each in report["findings"]]


def test_one_rank_moves_all_of_a_shared_file(analyze):
    is_writer = np.arange(RANKS) == 5
    small = [own(f"log{rank}", rank, 0.1 + (rank == 5), 40_000) for rank in range(RANKS)]
    report = analyze(log([shared("data", 0.1 + 80 * is_writer, 99 * GIB * is_writer), *small]))
    assert blamed(report) == [("more_work", [5], "/scratch/data")]
    assert report["lost_s"] == pytest.approx(81, rel=0.02)


def test_one_rank_is_slow_on_a_shared_file(analyze):
    seconds = np.where(np.arange(RANKS) == 9, 70, EVEN)
    report = analyze(log([shared("data", seconds, GIB)]))
    assert blamed(report) == [("storage", [9], "/scratch/data")]
    assert report["lost_s"] == pytest.approx(70 - EVEN.max(), rel=0.05)


@pytest.mark.parametrize("aggregators", [RANKS, 8])
def test_the_slowest_of_equal_ranks_is_no_culprit(analyze, aggregators):
    writes = np.arange(RANKS) < aggregators
    report = analyze(log([shared("data", 0.01 + EVEN * writes, GIB * writes)]))
    assert report["verdict"] == "normal"


def test_logs_of_one_job_id_are_one_job(analyze):
    seconds = np.where(np.arange(8) == 3, 60, EVEN[:8])
    logs = [log([own(f"f{n}", 0, s, GIB)], 1, epoch=1.8e9 + n) for n, s in enumerate(seconds)]
    report = analyze(*logs[::-1])
    assert (report["ranks"], report["wall_s"]) == (8, 107)
    assert blamed(report) == [("storage", [3], "/scratch/f3")]


def test_programs_of_one_job_id_are_launches(analyze):
    records = [shared("data", EVEN, GIB)]
    assert len(analyze(log(records), log(records, epoch=1.9e9))["launches"]) == 2
    with pytest.raises(vapro.InputError, match=r"different jobs \(7 and 8\)"):
        analyze(log(records), log(records, job_id=8))
