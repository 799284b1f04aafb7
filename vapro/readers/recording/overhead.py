"""What recording cost a rank.

The collector measures its samples, its packing and its writer. A single call is too brief to be
timed in place without doubling its cost, so calls are priced. benchmarks/overhead.py checks the sum
against paired runs.
"""

from __future__ import annotations

from typing import Any

from .chunks import RankFile
from .rank import POLLS
from .ticks import Clock

# For a call that gets a row, without its readings of the clock, and for one that joins a fold.
ROW_NS, FOLDED_NS = 16, 7
# A folded transfer costs this much more than a folded poll, for finding its file and its size.
TRANSFER_NS = 8
# A call after this much of the program's own work finds the collector's code and data out of the
# caches, which costs this much more.
COLD_AFTER_S, COLD_NS = 50e-6, 80
# The Python collector does not time itself. benchmarks/pytorch.py finds about these with warm
# caches, so they are a lower bound. Each collective has one wait.
PYTHON_NS = {"wait": 20_000, "phase_end": 30_000}


def _calls_ns(beat: dict[str, Any], calls: int, file_calls: int, run_s: float) -> float:
    timed, untimed = beat["timed_calls"], beat["untimed_calls"]
    rows, folded = timed + untimed, max(calls - timed - untimed, 0)
    cold = min(rows, run_s / COLD_AFTER_S)
    folds_ns = FOLDED_NS * folded + TRANSFER_NS * min(folded, file_calls)
    return float(2 * beat["clock_ns"] * timed + ROW_NS * rows + folds_ns + COLD_NS * cold)


def _calls_ns_in_format_1(file: RankFile, calls: int) -> float:
    """Its collector timed some calls in place."""
    beat, operations = file.heartbeat, file.facts["operations"]
    polls = sum(n for op, n in beat.get("counts", []) if POLLS.fullmatch(operations[op][0]))
    folded = min(polls, max(calls - file.calls - beat.get("dropped_rows", 0), 0))
    return float((calls - folded) * beat.get("call_ns", 0) + folded * FOLDED_NS)


def overhead_of(file: RankFile, clock: Clock) -> float:
    """In seconds."""
    beat, operations = file.heartbeat, file.facts["operations"]
    counts = beat.get("counts", [])
    calls = sum(count for _, count in counts)
    if "clock_ns" in beat:
        file_calls = sum(count for op, count in counts if operations[op][1] == "io")
        total_ns = _calls_ns(beat, calls, file_calls, clock.end - clock.start)
    else:
        total_ns = _calls_ns_in_format_1(file, calls)
    total_ns += sum(count * PYTHON_NS.get(operations[op][0], 0) for op, count in counts)
    return float(total_ns + beat.get("upkeep_ns", 0) + beat.get("writer_ns", 0)) / 1e9
