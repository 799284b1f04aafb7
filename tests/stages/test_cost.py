"""What the job would have gained."""

import numpy as np
import pytest

from small import in_step
from vapro_analysis.cost.replay import Replay
from vapro_analysis.cost.shares import scaled_up, windows_to_replay
from vapro_analysis.model.timeline import interleave
from vapro_analysis.waiting.observation import observe


def gain(compute, saved):
    """Both are by step and rank."""
    observation = observe(in_step(compute))
    timeline = observation.timeline
    of_rows = np.zeros(len(timeline.events))
    of_rows[::2] = np.transpose(saved).ravel()
    pieces = interleave(0, of_rows)
    return Replay(timeline, observation.waiting, 0 * of_rows, 0 * pieces).gain(pieces)


@pytest.mark.parametrize(
    "saved, expected",
    [
        ([[0, 0], [0, 0]], 0),
        ([[1, 0], [0, 0]], 0),  # it would only have waited longer
        ([[0, 1], [0, 0]], 1),
        ([[0, 4], [0, 0]], 3),  # its partner is then the last
        ([[0, 3], [2, 0]], 5),
    ],
)
def test_a_saving_counts_only_on_the_critical_path(saved, expected):
    assert gain([[2, 5], [4, 2]], saved) == pytest.approx(expected)


def test_each_fault_is_replayed_where_it_is_large():
    large, small = np.array([0, 9, 9, 9, 0, 0.0]), np.array([0, 0, 0, 0, 0, 1.0])
    assert windows_to_replay([large, small], large + small) == [1, 3, 5]


def test_windows_that_are_not_replayed_cost_in_proportion():
    assert scaled_up({1: 3.0}, np.array([2.0, 4.0, 6.0])) == pytest.approx(9)
