"""Every second is entered once."""

import numpy as np
import pytest

import vapro
from simulator import PATTERNS, Fault, Simulation
from small import in_step, ledger_of, noise
from vapro_analysis.ledger.history import History
from vapro_analysis.model.channels import Channel
from vapro_analysis.model.job import COMPUTE
from vapro_analysis.model.ledger import Ledger
from vapro_analysis.passes import OneWindow
from vapro_analysis.settings import Settings


def entered(job):
    return OneWindow(job, Settings(), None).fill_ledger().ledger


def one_late_step():
    compute = np.ones((20, 2))
    compute[12, 1] = 4
    return compute


def test_a_late_rank_has_the_excess_and_its_partner_the_waiting():
    ledger = entered(in_step(one_late_step()))
    assert ledger.excess[Channel.RUNNING].sum(axis=1) == pytest.approx([0, 3], abs=1e-4)
    assert ledger.excess[Channel.RUNNING][1].argmax() == 12
    assert ledger.waiting.sum(axis=1) == pytest.approx([3, 0], abs=1e-4)
    assert ledger.expected[COMPUTE].sum(axis=1) == pytest.approx([20, 20], abs=1e-4)


def test_time_in_the_run_queue_is_not_also_slow_computing():
    queued = np.column_stack([one_late_step().ravel() - 1, np.zeros(40)]).ravel()
    ledger = entered(in_step(one_late_step(), runqueue_s=queued))
    seconds = {channel: cells.sum() for channel, cells in ledger.excess.items()}
    assert seconds.pop(Channel.QUEUED) == pytest.approx(3, abs=1e-4)
    assert sum(seconds.values()) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_ranks_cells_add_up_to_its_time(pattern):
    table = Simulation(pattern, steps=40, faults=(Fault(), Fault("io", (2,), factor=9))).table()
    ledger = entered(vapro.load(table)._job)
    lived = table.groupby("rank").end.max() - table.groupby("rank").start.min()
    assert ledger.total().sum(axis=1) == pytest.approx(lived.to_numpy(), rel=1e-4)
    assert ledger.waiting.min() > -1e-5


def test_joining_and_merging_bins_lose_nothing():
    first = ledger_of({Channel.RUNNING: noise(2, 6)})
    second = ledger_of({Channel.GC: np.ones((2, 4))})
    merged = Ledger.join([first, second]).merge_bins(np.array([0, 5, 9]))
    assert merged.excess[Channel.GC].tolist() == [[0, 3, 1]] * 2
    assert merged.total().sum() == pytest.approx(first.total().sum() + second.total().sum())


def test_a_history_keeps_all_its_time_in_few_bins():
    history = History()
    for _ in range(50):
        history = history.extended(ledger_of({Channel.GC: np.ones((2, 7))})).coarsened(16)
    assert history.ledger.bins <= 16
    assert history.ledger.excess[Channel.GC].sum() == 50 * 2 * 7
