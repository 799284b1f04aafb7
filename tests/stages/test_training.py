"""What is particular to training jobs, on small arrays."""

import numpy as np
import pytest

from small import in_step, ledger_of, noise
from vapro.readers.recording.declared import Passes, with_declared_work
from vapro_analysis import causes
from vapro_analysis.causes.evidence import Evidence
from vapro_analysis.detect.compiling import find_compilations
from vapro_analysis.detect.saving import take_saves
from vapro_analysis.model.channels import Channel
from vapro_analysis.model.fault import Cells, Fault
from vapro_analysis.settings import Settings


def at(*bins, ranks=(1,)):
    cells = np.zeros((2, 100))
    cells[np.ix_(ranks, np.r_[bins])] = 1
    return cells


@pytest.mark.parametrize(
    "steps, lost",
    [((0, 1, 4, 8), []), ((0, 1, 40), [40]), ((0, 12), [12]), (range(0, 30, 4), [16, 20, 24, 28])],
)
def test_compiling_is_warm_up_until_it_pauses(steps, lost):
    faults = find_compilations(ledger_of({Channel.COMPILATION: at(*steps)}))
    assert [each for fault in faults for each in fault.cells.bin] == lost


SAVING = at(slice(10, 15), slice(40, 45), slice(70, 75))


def saves_in(excess):
    return take_saves(ledger_of(excess, saving_s=SAVING), Settings())


def test_a_save_is_one_fault_on_all_its_channels():
    (fault,), rest = saves_in({Channel.BLOCKED: 0.5 * SAVING, Channel.GC: 0.2 * SAVING})
    seconds = {part.channel: part.cells.total for part in fault.with_side_effects()}
    assert seconds == pytest.approx({Channel.BLOCKED: 7.5, Channel.GC: 3})
    assert sum(cells.sum() for cells in rest.excess.values()) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "excess",
    [at(slice(0, 100)), at(slice(30, 60)), at(slice(40, 45)), SAVING[::-1], noise(2, 100)],
    ids=["always", "around one save", "in one save", "on another rank", "noise"],
)
def test_a_loss_that_does_not_follow_the_saves_is_not_theirs(excess):
    assert saves_in({Channel.QUEUED: excess})[0] == []


def diagnosis(channel, cells, device=None, **sums):
    job = in_step(np.ones((1, 2)))
    for rank in job.ranks:
        rank.device = device
    fault = Fault("degradation", channel, Cells.where(cells > 0, cells))
    evidence = {name.replace("__", "."): value * cells for name, value in sums.items()}
    return causes.diagnose(Evidence(fault, ledger_of({channel: cells}, **evidence), job))


@pytest.mark.parametrize(
    "fetch, cpu, queued, read, advice",
    [
        (4, 3.8, 0, 1e6, "at least 4"),
        (4, 0.1, 0, 0, "at least 4"),
        (4, 1.9, 2, 1e6, "already wait for cores"),
        (4, 0.4, 0, 1e6, "wait for storage"),
        (0.2, 0.2, 0, 0, "mostly idle"),
        (0, 0, 0, 0, "give the DataLoader workers"),
    ],
)
def test_what_would_help_a_slow_loader(fetch, cpu, queued, read, advice):
    sums = {"fetch_s": fetch, "cpu_s": cpu, "runqueue_s": queued, "read_bytes": read, "batches": 1}
    sums = {f"workers__{name}": value for name, value in sums.items()}
    assert advice in diagnosis(Channel.INPUT, at(slice(0, 100)), **sums).advice


@pytest.mark.parametrize("ranks, cause", [((1,), "gpu"), ((0, 1), "unknown")])
def test_gpus_that_slow_down_together_may_be_waiting(ranks, cause):
    cells = at(slice(30, 60), ranks=ranks)
    found = diagnosis(Channel.RUNNING, cells, "GPU", device__queued=1, device__excess=1)
    assert found.cause == cause


@pytest.mark.parametrize(
    "rows, works",
    [
        ("1()BO 2()BO", [1, 1, 2, 2]),
        ("(1)BO (2)BO", [1, 1, 2, 2]),
        ("()1BO ()2BO", [1, 1, 2, 2]),
        ("()B1O ()B2O", [1, 1, 2, 2]),
        ("1()B2()BO 3()B4()BO", [1, 1, 2, 2, 3, 3, 4, 4]),
        ("1()2()B3()BBO", [1, 2, 1, 3, 2, 3]),
        ("1()BO ()BO", [1, 1, 0, 0]),
        ("1()BO [] 2[] 3()BO", [1, 1, 9, 2, 3, 3]),
    ],
)
def test_declared_work_reaches_its_own_passes(rows, works):
    """A digit declares. () is a forward pass, [] one without gradients, B backward, O a step."""
    rows = np.array(list(rows.replace(" ", "")))

    def where(signs):
        return np.flatnonzero(np.isin(rows, list(signs)))

    work = np.array([float(each) if each.isdigit() else 9 for each in rows])
    passes = Passes(where("(["), where(")]"), where("B"), where("O"), ~np.isin(rows, list("[]")))
    assert with_declared_work(work, where("1234"), passes)[where("([B")].tolist() == works
