"""Who waited for whom, and for how long."""

from dataclasses import replace

import numpy as np
import pytest

from small import in_step, job_of
from vapro_analysis.model.timeline import of_events
from vapro_analysis.model.window import Window
from vapro_analysis.waiting.observation import aligned, observe


def own_times(job, name):
    """The time of each row of that name without its waiting, rank after rank."""
    observation = observe(job)
    names = np.array([site.name for site in job.sites])[observation.timeline.events.site]
    return of_events(observation.time)[names == name]


def test_a_collective_transfers_only_once_its_last_member_has_come():
    assert own_times(in_step([[1, 3, 2]], transfer=0.5), "allreduce") == pytest.approx([0.5] * 3)


def test_a_chain_of_messages_leaves_each_receiver_only_its_transfer():
    rows = [
        (0, "solve", 0, 4),
        (0, "send", 4, 4.1),
        (1, "recv", 0, 4.1),
        (1, "send", 4.1, 4.2),
        (2, "recv", 0, 4.2),
    ]
    job = job_of(rows, peer=[None, 1, 0, 2, 1])
    assert own_times(job, "recv") == pytest.approx([0.1, 0.1])


def test_a_receive_whose_sender_is_unknown_has_no_time_of_its_own():
    rows = [(0, "solve", 0, 1), (1, "recv", 0, 5)]
    assert own_times(job_of(rows, peer=[None, 0]), "recv") == [0]


def test_clocks_that_disagree_make_no_transfer():
    rows = []
    for step in range(20):
        for rank, offset in enumerate((0, 100)):
            start, late = offset + 3 * step, rank == step % 2
            rows += [
                (rank, "solve", start, start + 1 + late),
                (rank, "allreduce", start + 1 + late, start + 2.5),
            ]
    job = job_of(rows, host=[f"node{row[0]}" for row in rows])
    assert own_times(job, "allreduce") == pytest.approx([0.5] * 40, abs=1e-6)


@pytest.mark.parametrize("idle", [{0}, {0, 1, 2}])
def test_clocks_are_aligned_in_a_window_where_ranks_have_no_events(idle):
    rows = [(0, "solve", 0, 60)]
    for start in range(0, 60, 3):  # rank 2's clock is 100 s ahead of rank 1's
        rows += [(1, "send", start, start + 0.1), (2, "recv", start + 100, start + 100.2)]
    peers = [{"send": 2, "recv": 1}.get(row[1]) for row in rows]
    job = job_of(rows, host=[f"node{row[0]}" for row in rows], peer=peers)
    none = np.zeros(0, np.int64)
    ranks = [
        replace(rank, events=rank.events.take(none), links=rank.links.take(none))
        if rank.number in idle
        else rank
        for rank in job.ranks
    ]
    events = aligned(job, Window.of_ranks(ranks))[0].events
    assert len(events) == 20 * (3 - len(idle))
    sent, received = np.split(events.end, 2)
    assert received == pytest.approx(sent, abs=0.2)
