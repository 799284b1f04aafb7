"""What the sentences of a report may and may not say."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vapro
from forger import ALLREDUCE, WORLD, LongJob
from simulator import Fault, Simulation
from vapro.words import signed
from vapro_analysis.hangs.blame import find_hang
from vapro_analysis.model.job import Issued, Job, RankState
from vapro_analysis.model.wording import duration, factor, listed

# Columns of evidence, from each row's normal and lost time.
EVIDENCE = {
    "none": lambda normal, lost: {},
    "queued": lambda normal, lost: {"cpu_s": normal, "runqueue_s": lost},
    "throttled": lambda normal, lost: {"cpu_s": normal, "throttled_s": lost},
    "asleep": lambda normal, lost: {"cpu_s": normal, "runqueue_s": 0 * lost},
    "collecting": lambda normal, lost: {"gc_s": lost},
    "stolen": lambda normal, lost: {"steal_s": lost},
}
ABSURD = re.compile(
    r"\de[-+]\d|\b(nan|inf|None)\b"
    r"|(?<![\d.])[\d,]{4,}(\.\d+)?(x| times as)"  # a ratio of 1,000 or more
    r"|(?<![\w-])-\d"  # a negative number
    r"|(?<![\d.,])1 (rank|spike|time|step|core)s\b"
    r"|[{}]"
)


def report_on(fault, evidence="none", **options):
    simulation = Simulation(faults=(fault,), steps=100, **options)
    table, calm = simulation.table(), replace(simulation, faults=()).table()
    is_solve = table.name == "solve"
    normal = (calm.end - calm.start) * is_solve
    lost = ((table.end - table.start) * is_solve - normal).clip(lower=0)
    return vapro.analyze(table.assign(**EVIDENCE[evidence](normal, lost)))


def text_of(report):
    return " ".join(repr(report).split())


@pytest.mark.parametrize("every", [1, 10, 1000], ids=["lasting", "spikes", "one stall"])
@pytest.mark.parametrize("kind", [*EVIDENCE, "io", "communication"])
def test_no_report_has_an_absurd_number_or_a_broken_sentence(kind, every):
    rng = np.random.default_rng([every, len(kind)])
    ranks = tuple(rng.choice(8, rng.integers(1, 4), replace=False))
    category, evidence = ("compute", kind) if kind in EVIDENCE else (kind, "none")
    fault = Fault(category, ranks, factor=10 ** rng.uniform(2, 7), every=every)
    report = report_on(fault, evidence)
    findings = report.to_dict()["findings"]
    assert findings and not ABSURD.search(text_of(report))
    for finding in findings:
        assert re.match(r"[A-Z]", finding["advice"]) and not ABSURD.search(finding["advice"])
        for line in finding["evidence"]:
            assert not ABSURD.search(line) and not re.match(r"its? ", line)


def test_a_jitter_headline_is_about_the_spikes():
    text = text_of(report_on(Fault(ranks=(5,), every=10, factor=5), noise=0.001))
    headline = re.search(r"rank 5 on node1: 3 spikes of about (\d+) ms each from ", text)
    assert int(headline[1]) == pytest.approx(120, rel=0.05)
    assert "They came at steps 40, 50 and 60." in text and "x slower" not in text


def test_one_stall_is_given_by_its_length_and_step():
    text = text_of(report_on(Fault(every=1000, factor=101), noise=0.001))
    assert re.search(r"rank 1 on node0: one stall of 3\.[01] s from .* \(step 40\)", text)


def test_of_many_spikes_the_longest_is_placed():
    fault = Fault(ranks=None, window=(0.1, 1), every=8, factor=9, rotate=True, ramp=True)
    factors = fault.factors(100, 8)
    step, rank = np.unravel_index(factors.argmax(), factors.shape)
    assert f"That spike was on rank {rank} at step {step}." in text_of(report_on(fault))


def test_throttled_time_is_never_longer_than_the_fault():
    """Each of a rank's threads is throttled, and the kernel sums their times."""
    faults = (Fault(window=(0.1, 0.9), factor=6),)
    table, calm = (Simulation(steps=100, faults=each).table() for each in (faults, ()))
    lost = ((table.end - table.start) - (calm.end - calm.start)) * (table.name == "solve")
    report = vapro.analyze(table.assign(throttled_s=8 * lost.clip(lower=0))).to_dict()
    (finding,) = (each for each in report["findings"] if each["cause"] == "cpu_throttling")
    seconds = float(re.search(r"throttled for ([\d.]+) s", " ".join(finding["evidence"]))[1])
    assert 0 < seconds <= finding["end_s"] - finding["start_s"] + 0.05


def test_lists_that_are_cut_short_say_so():
    text = text_of(report_on(Fault(ranks=tuple(range(0, 32, 4))), ranks=32))
    assert "ranks 0, 4, 8, 12, 16, 20 and 2 more on 8 hosts" in text
    assert "node0, node1, node2, node3 and 4 more" in text and "4 of 32 ranks shown" in text
    assert [listed("abc"[:n], 2) for n in (1, 2, 3)] == ["a", "a and b", "a, b and 1 more"]


def test_numbers_are_written_as_people_write_them():
    times = {-9.9e-14: "0.0 s", 3e-8: "30 ns", 2e-6: "0.002 ms", 0.9999: "1.0 s", -2: "-2.0 s"}
    assert {seconds: duration(seconds) for seconds in times} == times
    assert (signed(-9.9e-14), signed(-0.5), signed(0.5)) == ("+0.0 s", "-500 ms", "+500 ms")
    assert (factor(1.04), factor(45.2), factor(620_667_694)) == ("1.04", "45", "over 100")


def collective(rank, group, time):
    return Issued(rank, group, 1, "all_reduce", "", time, True, None, "")


def test_a_rank_in_a_circle_is_not_said_to_have_missed_the_call_that_it_waits_in():
    calls = [collective(0, "a", 1.0), collective(1, "b", 2.0)]
    hang = find_hang(Job(size=2, issued=calls, groups={"a": [0, 1], "b": [0, 1]}), 0)
    assert (hang.cause, hang.ranks) == ("deadlock", [0, 1])
    assert "never began" not in hang.evidence[0]
    assert (
        "rank 0 waits in all_reduce 1 of group a for rank 1, which is itself waiting in "
        "all_reduce 1 of group b"
    ) in hang.evidence[0]


def test_only_the_ranks_that_missed_a_call_are_said_to_have_missed_it():
    calls = [collective(0, "a", 1.0), collective(2, "b", 2.0)]
    hang = find_hang(Job(size=4, issued=calls, groups={"a": [0, 1], "b": [2, 3]}), 0)
    assert hang.ranks == [1, 3]
    assert hang.evidence[0].startswith("rank 1 never began all_reduce 1 of group a;")


def test_a_hang_in_many_places_says_how_many_ranks_it_leaves_out():
    calls = [collective(rank, "a", 1.0) for rank in range(1, 8)]
    places = [replace(c, is_open=False, state=RankState.WAITING, site=f"f{c.rank}") for c in calls]
    hang = find_hang(Job(size=8, issued=calls + places, groups={"a": list(range(8))}), 0)
    assert hang.ranks == [0] and "leaves out 3 ranks" in hang.evidence[-1]


def test_the_terminal_gives_each_findings_severity():
    report = report_on(Fault(factor=3))
    assert f"Severity: {report.severity}." in " ".join(str(report).split())


def test_a_job_that_hung_early_is_not_told_to_run_for_longer(tmp_path):
    job = LongJob(Simulation("bsp", 4, 3))
    for rank, writer in enumerate(job.writers(tmp_path)):
        site, start, end, tag = (column[:-2] for column in job.calls(rank))
        waits = [[0, ALLREDUCE, int(end[-1]) + 10**6, WORLD, 0, 3]] * (rank != 1)
        writer.add(site, start, end, tag, int(end[-1]))
        for second in range(2, 200, 2):
            writer.append(b"", int(end[-1]) + second * 10**9, open_calls=waits)
    report = vapro.analyze(tmp_path).to_dict()
    assert report["findings"][0]["kind"] == "hang"
    assert not any("for longer" in text for text in report["warnings"])


@pytest.mark.parametrize("window", [(0.07, 0.96), (0.08, 1), (0, 0.92)])
def test_a_job_that_was_slow_nearly_all_the_time_is_not_passed_in_silence(window):
    table = Simulation(steps=400, faults=(Fault(ranks=None, window=window, factor=4),)).table()
    (warning,) = vapro.analyze(table).to_dict()["warnings"]
    assert 3 < float(re.search(r"ran ([\d.]+) times as fast", warning)[1]) < 4


@pytest.mark.parametrize("faults", [(), (Fault(ranks=None, window=(0.2, 0.9), factor=4),)])
def test_a_fast_stretch_that_counts_as_normal_needs_no_warning(faults):
    assert vapro.analyze(Simulation(steps=400, faults=faults).table()).to_dict()["warnings"] == []


def test_the_slowdown_agrees_with_the_cost_where_a_job_has_several_speeds():
    steps = np.repeat([0.6, 0.3, 1.3, 0.6, 0.3], [500, 200, 3000, 900, 200])
    steps *= np.random.default_rng(0).normal(1, 0.05, len(steps))
    steps[200::200] += 30
    top = vapro.analyze(pd.DataFrame({"duration": steps})).to_dict()["findings"][0]
    span = top["end_s"] - top["start_s"]
    assert top["slowdown"] == pytest.approx(span / (span - top["lost_s"]), rel=0.05)
