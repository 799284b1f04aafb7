"""Watching simulated jobs, as fast as they can be written."""

from pathlib import Path

import pytest

import vapro
from forger import LongJob
from simulator import Fault, Simulation
from vapro.live.interference import without_victims
from vapro.live.outputs import Output
from vapro.live.watch import Watcher
from vapro.readers.large.memory import HeldWindow
from vapro_analysis.model.window import Window
from vapro_analysis.running import RunningJob
from vapro_analysis.settings import Settings


class Record(Output):
    def __init__(self):
        self.opened, self.closed, self.rows = [], [], []

    def publish(self, update):
        self.opened += [(update.result.wall_s, each) for each in update.opened]
        self.closed += update.closed
        self.rows.append(sum(len(rank.events) for rank in update.job.ranks))


def watch(simulation, every_s, join_s=0):
    """Looks at fixed times, so that the machine's speed decides nothing."""
    record, held, asked = Record(), [], set()
    watcher = Watcher(Path("run"), [record])
    for now in LongJob(simulation).stream("run", every_s / 4):
        if now >= join_s and now % every_s == 0:
            watcher.catch_up()
            watcher.analyze()
            files = {rank: each.path for rank, each in watcher.follower.launch.processes.items()}
            watcher.asker.renew(watcher.tracker.cases, files)
            asked |= {int(path.name[5:10]) for path in Path("run").glob("*.ask")}
            held.append(sum(map(len, watcher.follower.ranks[0].file.pieces.values())))
    watcher.asker.withdraw()
    return record, held, asked


def test_ten_clean_minutes_raise_nothing_in_bounded_memory():
    record, held, _ = watch(Simulation("bsp", 4, 17_000, heavy_tails=True), 4)
    assert len(held) >= 150 and not record.opened
    assert max(held[100:]) <= 1.2 * max(held[:100])
    assert max(record.rows[100:]) <= 1.2 * max(record.rows[:100])


@pytest.mark.parametrize("category", ["compute", "io"])
def test_a_brief_fault_late_in_a_long_run_opens_once_and_closes(category):
    fault = Fault(category, (2,), (0.96, 0.97), 1.5 if category == "compute" else 6)
    simulation = Simulation("bsp", 4, 30_000, faults=(fault,))
    begins = LongJob(simulation).ends[28_800] / 1e9
    record, _, asked = watch(simulation, 2, join_s=begins - 10)
    ((when, finding),) = record.opened
    assert (finding.kind, finding.category, finding.ranks) == ("degradation", category, [2])
    assert finding.start_s == pytest.approx(begins, abs=1) and when < begins + 9
    assert len(record.closed) == 1
    assert asked == ({2, 3} if category == "compute" else set())
    assert not list(Path("run").glob("*.ask"))


def job_and_window(table):
    job = vapro.load(table)._job
    ends = [rank.events.end for rank in job.ranks]
    return job, HeldWindow((min(map(min, ends)), max(map(max, ends))), Window.of_ranks(job.ranks))


def test_code_that_is_first_reached_after_a_window_was_entered_is_judged():
    table = Simulation(ranks=4, steps=400).table()
    late = table[table.step >= 200]
    late = late.assign(name=late.name.where(late.step < 300, "then " + late.name))
    running = RunningJob(Settings())
    running.enter(*job_and_window(table[table.step < 200]))
    assert running.analyze(*job_and_window(late), 0.01).verdict == "normal"


def test_a_quick_check_finds_what_was_measured_and_nothing_else():
    faults = Fault(ranks=(0,), window=(0.2, 0.4)), Fault(ranks=(1,), window=(0.6, 0.8), factor=2)
    table = Simulation(ranks=4, faults=faults).table()
    is_hit = (table["rank"] == 1) & (table.name == "solve") & table.step.between(120, 159)
    job, window = job_and_window(table.assign(runqueue_s=(table.end - table.start) / 2 * is_hit))
    running = RunningJob(Settings())
    found = running.quick_check(job, window, 0.01)
    assert [(each.cause, each.ranks) for each in found] == [("cpu_contention", [1])]
    assert len(running.analyze(job, window, 0.01).findings) == 2


def test_joining_late_tells_of_the_past():
    simulation = Simulation("bsp", 4, 6000, faults=(Fault("compute", (1,), (0.2, 0.4)),))
    record, _, _ = watch(simulation, 8, join_s=200)
    assert [(each.kind, each.ranks) for _, each in record.opened] == [("degradation", [1])]


@pytest.mark.parametrize("local, ranks", [({0, 1}, [1]), ((), [0, 1])])
def test_a_rank_that_only_made_way_for_the_watcher_is_no_culprit(local, ranks):
    faults = Fault(ranks=(0,), factor=1.5), Fault(ranks=(1,), factor=2)
    table = Simulation(ranks=2, faults=faults).table()
    queued = (table.end - table.start - 0.03).clip(lower=0) * (table.name == "solve")
    report = vapro.analyze(table.assign(runqueue_s=queued))
    (finding,) = report._result.findings
    own_s = (finding.end_s - finding.start_s) / 4
    assert without_victims(finding, report._job, 0, own_s, local).ranks == ranks
