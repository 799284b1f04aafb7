"""What the collector spends follows a budget, and not the job's calls."""

from pathlib import Path

import numpy as np
import pytest

from days import Day
from vapro.readers.recording.chunks import read_rank_file


def only_file(recorder):
    (path,) = recorder.folder.glob("*.vapro")
    return path


def test_small_writes_from_alternating_sites_fold(mpi, recorder):
    recorder.run(mpi, 1, mpi.build("lines.c"), "3000000")
    trace = recorder.load()
    assert (trace.calls["fputs"], trace.calls["fputc"]) == (3_000_000, 3_000_000)
    written = trace.events.query("kind == 'io'").work.sum()
    assert written == Path("lines.txt").stat().st_size == 24_000_000
    # A sanitizer slows the loop, and so the folds hold fewer calls. Without folding it is 25 MB.
    most_bytes = 3_000_000 if recorder.sanitized else 500_000
    assert only_file(recorder).stat().st_size < most_bytes and not trace.warnings


@pytest.mark.parametrize("sends, governor", [(4000, "on"), (4000, "off"), (400, "on")])
def test_only_dense_calls_are_timed_by_sample(sends, governor):
    day = Day(ranks=1, seconds=60, step_s=0.02, sends=sends, tick_s=0.5)
    day.record("run", VAPRO_GOVERNOR=governor)
    beat = read_rank_file(next(Path("run").iterdir())).heartbeat
    calls = sum(count for _, count in beat["counts"])
    if (sends, governor) == (4000, "on"):
        assert beat["timed_calls"] < 0.2 * calls
    else:
        assert beat["untimed_calls"] == 0
    assert beat["timed_calls"] + beat["untimed_calls"] == pytest.approx(calls, abs=2)


def test_the_ranks_of_a_host_take_turns_to_read_its_state():
    """Its running totals move in a rank's rows only in that rank's own seconds."""
    ranks, turns = 4, []
    Day(ranks=ranks, seconds=400, step_s=0.1, tick_s=0.5).record(
        "run", OMPI_COMM_WORLD_LOCAL_SIZE=4
    )
    for path in sorted(Path("run").iterdir()):
        _, host = read_rank_file(path).table("host")
        turns.append(int(np.argmax(host["cpu_pressure_ns"] > 0)))
    assert len(set(turns)) == ranks
