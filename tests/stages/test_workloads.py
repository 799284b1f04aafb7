"""Which repeats are comparable, and what they normally take."""

import numpy as np
import pytest

from small import in_step, noise
from vapro_analysis.model.job import COMPUTE
from vapro_analysis.settings import Settings
from vapro_analysis.waiting.observation import observe
from vapro_analysis.workloads.learning import learn


def learned(compute, **columns):
    """The baselines of computation as pairs of rank and time, and the ranks that are slower."""
    knowledge = learn([observe(in_step(compute, **columns))], Settings())
    own = knowledge.baselines.take(knowledge.baselines.category == COMPUTE)
    pairs = sorted(zip(own.rank.tolist(), own.time.tolist(), strict=True))
    return pairs, np.flatnonzero(knowledge.is_slower[COMPUTE]).tolist()


def test_the_baseline_is_the_mean_of_the_normal_repeats_and_no_low_quantile():
    pairs, slower = learned(1 + noise(200, 2, sigma=0.05))
    assert [time for _, time in pairs] == pytest.approx([1, 1], abs=0.015) and not slower


def test_slow_repeats_are_no_workload_of_their_own_though_they_are_most():
    compute = 1 + noise(60, 2)
    compute[20:, 1] *= 2
    pairs, slower = learned(compute)
    assert [time for _, time in pairs] == pytest.approx([1, 1], abs=0.02) and not slower


def test_a_rank_that_is_always_slow_gets_its_peers_baseline():
    pairs, slower = learned((1 + noise(40, 4)) * [1, 1, 1.5, 1])
    assert pairs[2][1] == pytest.approx(1, abs=0.02) and slower == [2]


def test_declared_work_splits_a_state():
    work = np.tile([[1, 1], [3, 3]], (20, 1))
    pairs, _ = learned(work * (1 + noise(40, 2)), work=np.repeat(work.ravel(), 2))
    assert [time for rank, time in pairs if rank == 0] == pytest.approx([1, 3], rel=0.03)
