"""What a fixed test loop says of the speed of the culprits' cores.

The loop has a fast and a slow mode on healthy cores too. So it shows a slow core only if it is
slower than in every control, and moves with the excess from one bin to the next.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, ratio
from .evidence import Evidence

MIN_PROBES = 3
# The loop repeats within 2% on a quiet core.
PROBE_EFFECT = 0.05
# It moves less than a program does, but under this share of that it explains nothing.
PROBE_SHARE = 0.35
# The loop must be slow during this share of the excess, and its times this close to the program's.
SLOW_DURING = 0.7
MIN_CORRELATION = 0.5


@dataclass
class Probe:
    slowdown: float  # against the control in which the loop was slowest
    is_raised: bool  # by enough to explain the excess
    moves_with_excess: bool


def _same_processor(evidence: Evidence) -> Array:
    models = {rank.details.get("cpu") for rank in evidence.culprits}
    return np.array([rank.details.get("cpu") in models for rank in evidence.job.ranks])[:, None]


def _correlation(evidence: Evidence, time: Array) -> float:
    """Over the culprits' cells, between the loop's time and the program's."""
    cells = evidence.is_culprit[:, None] & (time > 0) & (evidence.expected > 0)
    level = np.log1p(
        ratio(evidence.ledger.excess[evidence.channel], evidence.expected)[cells].clip(-0.9)
    )
    # Ranks, so that a few stalls or interrupted loops decide nothing.
    x, y = (np.argsort(np.argsort(each)) for each in (time[cells], level))
    return float(np.corrcoef(x, y)[0, 1]) if len(x) > MIN_PROBES else 0.0


def read_probe(evidence: Evidence) -> Probe | None:
    """None without enough readings, or without a control."""
    if evidence.total("probes") < MIN_PROBES:
        return None
    controls = [each & _same_processor(evidence) for each in evidence.controls]
    controls = [each for each in controls if evidence.total("probes", each) >= MIN_PROBES]
    usual = [evidence.mean("probe_s", "probes", each) for each in controls]
    if not usual and evidence.other_probe_s > 0:
        usual = [evidence.other_probe_s]
    if not usual:
        return None
    slowdown = evidence.mean("probe_s", "probes") / max(usual)
    least = max(PROBE_EFFECT, PROBE_SHARE * evidence.size)

    sums, cells = evidence.ledger.evidence, evidence.fault.cells
    time = ratio(sums["probe_s"], sums["probes"])
    own = time[cells.rank, cells.bin]
    seconds = np.maximum(cells.seconds, 0) * (own > 0)
    moves = seconds @ (own > min(usual) * (1 + least / 2)) >= SLOW_DURING * seconds.sum()
    if not evidence.fault.is_steady:
        # A short fault cannot move the correlation of a whole run, but its edges are then the test.
        share = evidence.inside.sum() / (evidence.inside.sum() + evidence.elsewhere.sum())
        moves &= _correlation(evidence, time) >= MIN_CORRELATION * min(4 * share, 1)
    return Probe(slowdown, slowdown - 1 >= least, bool(moves))
