"""Seeded faults of any shape: none that the data can show is lost, and the costs add up."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import vapro
from simulator import Simulation

STEPS, RANKS = 120, 8
LEAST_LOSS = 0.02


@dataclass
class AnyFault:
    """Stands in for the simulator's `Fault`."""

    is_hit: np.ndarray  # by step and rank
    factor: float
    category: str = "compute"

    def factors(self, steps, ranks):
        return 1 + self.is_hit * (self.factor - 1)


def draw_cells(rng, is_measured):
    """One step to all, at any duty cycle, on one rank to all, which may take turns."""
    culprits = rng.choice(RANKS, rng.choice([1, 2, 4, RANKS]), replace=False)
    rotates = len(culprits) > 1 and rng.random() < 0.4
    # What all ranks do together needs normal steps beside it, and its start may be warm-up.
    needs_a_control = not is_measured and len(culprits) * 2 >= RANKS and not rotates
    earliest = STEPS // 4 if needs_a_control else 0
    length = int(np.exp(rng.uniform(0, np.log(STEPS - earliest + 1))))
    first = int(rng.integers(earliest, STEPS - length + 1))
    # The first repeat of any code is cold, and is not judged.
    steps = np.arange(max(first, 1), max(first + length, 2))
    steps = steps[np.append(True, rng.random(len(steps) - 1) < rng.choice([0.1, 0.5, 0.9, 1]))]
    is_hit = np.zeros((STEPS, RANKS), bool)
    if rotates:
        is_hit[steps, rng.choice(culprits, len(steps))] = True
    else:
        is_hit[np.ix_(steps, culprits)] = True
    return is_hit


def draw(seed):
    """A job that loses 2% to 50% of its time, and its table."""
    rng = np.random.default_rng(seed)
    is_measured = rng.random() < 0.5
    is_hit = draw_cells(rng, is_measured)
    pattern, heavy_tails = str(rng.choice(["bsp", "stencil"])), rng.random() < 0.5
    clean = Simulation(pattern, RANKS, STEPS, seed, compute_s=0.1, heavy_tails=heavy_tails)
    share = np.exp(rng.uniform(np.log(LEAST_LOSS), np.log(0.5)))
    factor = 1 + share * STEPS / is_hit.any(axis=1).sum()
    job = replace(clean, faults=(AnyFault(is_hit, factor),))
    while job.true_loss() < share * job.wall_s():
        factor = 1 + (factor - 1) * 1.15
        job = replace(clean, faults=(AnyFault(is_hit, factor),))
    table = job.table()
    if is_measured:
        calm = clean.table()
        lost = (table.end - table.start) - (calm.end - calm.start)
        table["runqueue_s"] = lost.clip(lower=0) * (table.name == "solve")
    return job, table, is_measured


def check(seed):
    job, table, is_measured = draw(seed)
    report = vapro.analyze(table).to_dict()
    assert report["verdict"] == "variance"
    shares = [finding["share_s"] for finding in report["findings"]]
    assert sum(shares) + report["noise_s"] == pytest.approx(report["lost_s"])
    assert sum(report["lost_by_category"].values()) == pytest.approx(report["lost_s"])
    assert min(*shares, report["noise_s"]) >= 0
    error = abs(report["lost_s"] - job.true_loss())
    assert error < 0.25 * job.true_loss() + 0.02 * job.wall_s()

    top = report["findings"][0]
    assert top["category"] == "compute"
    assert (top["cause"] == "cpu_contention") == is_measured
    assert set(top["ranks"]) & set(np.flatnonzero(job.faults[0].is_hit.any(axis=0)))


@pytest.mark.parametrize("seed", range(60))
def test_a_loss_of_any_shape_is_found_and_adds_up(seed):
    check(seed)
