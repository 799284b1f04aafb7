"""Causes and advice, from the evidence in simulated event tables."""

import shlex

import numpy as np
import pandas as pd
import pytest

import vapro
from simulator import Fault, Log, Simulation

HERTZ, BASELINE_S = 3e9, 0.03


def finding_with(evidence, fault=None, ranks=8):
    """`evidence` gives columns from the normal and the lost time of each computation."""
    table = Simulation(ranks=ranks, faults=(fault or Fault(),)).table()
    clean = Simulation(ranks=ranks).table()
    normal = (clean.end - clean.start) * (table.name == "solve")
    lost = ((table.end - table.start) * (table.name == "solve") - normal).clip(lower=0)
    noise = np.random.default_rng(0).normal(1, 0.002, len(table))
    columns = {name: column * noise for name, column in evidence(normal, lost).items()}
    table = table.assign(**columns)
    table.loc[table.name != "solve", list(columns)] = np.nan
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    return finding


def same_work(normal, lost):
    return {"instructions": (normal > 0) * BASELINE_S * HERTZ, "cycles": (normal + lost) * HERTZ}


CASES = {
    "run queue": ("cpu_contention", lambda n, x: {"cpu_s": n, "runqueue_s": x}),
    "quota": ("cpu_throttling", lambda n, x: {"cpu_s": n, "throttled_s": x}),
    "steal": ("hypervisor_steal", lambda n, x: {"steal_s": x}),
    "sleep": ("blocked", lambda n, x: {"cpu_s": n, "runqueue_s": 0 * x}),
    "collector": ("gc", lambda n, x: {"gc_s": x}),
    "kernel time": ("page_faults", lambda n, x: {"system_s": x, "minor_faults": x * 1e6}),
    "faults alone": ("page_faults", lambda n, x: {"page_faults": 50 + x * 5e5}),
    "swapping": ("page_faults", lambda n, x: {"cpu_s": n, "major_faults": x * 1e3}),
    "clock": ("slow_core", lambda n, x: same_work(n, x) | {"cycles": n * HERTZ}),
    "lower IPC": ("memory", same_work),
    "cache misses": (
        "memory",
        lambda n, x: (
            same_work(n, x) | {"backend_stalls": (n / 5 + x) * HERTZ, "cache_misses": 1e4 + x * 1e7}
        ),
    ),
    "front end": (
        "unknown",
        lambda n, x: same_work(n, x) | {"frontend_stalls": (n / 5 + x) * HERTZ},
    ),
    "a count too small to matter": ("unknown", lambda n, x: {"minor_faults": 1 + x * 100}),
    "nothing": ("unknown", lambda n, x: {}),
}


@pytest.mark.parametrize("case", CASES)
def test_cause(case):
    cause, evidence = CASES[case]
    finding = finding_with(evidence)
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("degradation", cause, [1])
    assert finding["evidence"] and finding["advice"]


def test_a_lost_core_slows_the_rank_and_not_the_scrap_that_it_interrupts():
    table = Simulation(ranks=2).table()
    table["duration"] = table.pop("end") - table.pop("start")
    table.loc[table.name == "load", ["kind", "duration"]] = "compute", 1e-4
    hit = (table.name == "load") & (table["rank"] == 1) & table.step.between(80, 139)
    table = table.assign(runqueue_s=hit * BASELINE_S, duration=table.duration + hit * BASELINE_S)
    table.loc[(table.name == "allreduce") & (table["rank"] == 0), "duration"] += (
        table.step.between(80, 139) * BASELINE_S
    )
    top = vapro.analyze(table).findings.iloc[0]
    assert (top.cause, top.slowdown) == ("cpu_contention", pytest.approx(2, rel=0.15))


def test_ranks_that_are_absent_together_cost_a_call_no_more_than_it_lasted():
    slow = Simulation(ranks=2, faults=(Fault("communication", None, (0, 1), factor=30),))
    table = slow.table()
    length = (table.end - table.start) * (table.name == "allreduce")
    report = vapro.analyze(table.assign(runqueue_s=0.8 * length)).to_dict()
    assert report["findings"][0]["cause"] == "cpu_contention"
    assert report["lost_s"] == pytest.approx(slow.true_loss(), rel=0.1)


def test_the_share_of_the_excess_leaves_out_a_slow_disk_at_the_same_time():
    disk, core = Fault("io", factor=40), Fault(factor=1.5)
    table, calm = (Simulation(faults=faults).table() for faults in ((disk, core), (disk,)))
    queued = ((table.end - table.start) - (calm.end - calm.start)) * (table.name == "solve")
    findings = vapro.analyze(table.assign(runqueue_s=queued.clip(lower=0))).to_dict()["findings"]
    assert [each["cause"] for each in findings] == ["storage", "cpu_contention"]
    assert int(findings[1]["evidence"][0].partition("%")[0]) >= 90


@pytest.mark.parametrize(
    "usual, extra, cause, ranks",
    [
        (0, 5e5, "page_faults", [1]),
        (0, 100, "network", list(range(8))),  # polling a socket is kernel time too
        (5000, 5e5, "network", list(range(8))),
    ],
)
def test_slow_transfers_with_page_faults_at_one_end(usual, extra, cause, ranks):
    table = Simulation(faults=(Fault("communication", None, factor=3),)).table()
    call = (table.name == "allreduce") & (table["rank"] == 1)
    kernel = (call & table.step.between(80, 139)) * BASELINE_S / 5
    table = table.assign(system_s=kernel, minor_faults=call * usual + kernel * extra)
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    assert (finding["category"], finding["cause"]) == ("communication", cause)
    assert finding["ranks"] == ranks


def paging_rank(factor, transfers, in_calls):
    """Rank 1 pages as it computes, and in calls for that share of what they lose."""
    faults = Fault(factor=factor), transfers
    table, calm = (Simulation(ranks=2, faults=each).table() for each in (faults, ()))
    lost = ((table.end - table.start) - (calm.end - calm.start)).clip(lower=0)
    share = table.name.astype(str).map({"solve": 1, "allreduce": in_calls}).fillna(0)
    kernel = lost * share * (table["rank"] == 1)
    report = vapro.analyze(table.assign(system_s=kernel, minor_faults=kernel * 5e5)).to_dict()
    return [(each["category"], each["cause"], each["ranks"]) for each in report["findings"]]


@pytest.mark.parametrize("factor", [1.25, 1.35, 2])
def test_a_rank_that_pages_everywhere_slows_its_calls_too(factor):
    found = paging_rank(factor, Fault("communication", None, factor=3), in_calls=1)
    assert found == [("compute", "page_faults", [1])]


def test_calls_may_be_slow_for_only_part_of_the_paging():
    found = paging_rank(2, Fault("communication", None, (0.45, 0.55), factor=6), in_calls=0.3)
    assert found == [("compute", "page_faults", [1])]


def test_a_slow_network_beside_a_paging_rank_is_its_own_finding():
    found = paging_rank(1.35, Fault("communication", None, factor=4), in_calls=0)
    assert sorted(found) == [("communication", "network", [0, 1]), ("compute", "page_faults", [1])]


@pytest.mark.parametrize("in_kernel", [0.6, 0.65, 0.75, 0.9])
def test_page_faults_that_cost_more_than_their_price_are_one_finding(in_kernel):
    """The rank's usual system calls make up less of a slow step, so the faults seem cheap."""
    table, calm = (Simulation(ranks=2, faults=each).table() for each in ((Fault(factor=2),), ()))
    is_solve = table.name == "solve"
    is_faulty = is_solve & (table["rank"] == 1) & table.step.between(80, 139)
    lost = ((table.end - table.start) - (calm.end - calm.start)) * is_faulty
    kernel = is_solve * 0.3 * BASELINE_S + lost * in_kernel
    report = vapro.analyze(table.assign(system_s=kernel, minor_faults=lost * 5e5))
    assert list(report.findings.cause) == ["page_faults"]


@pytest.mark.parametrize("window", [(0.1, 0.5), (0.5, 1), (0.8, 1), (0.3, 0.9)])
@pytest.mark.parametrize("factor", [1.4, 2, 3])
def test_the_same_page_faults_get_slower(factor, window):
    slow = Simulation(ranks=2, faults=(Fault(window=window, factor=factor),))
    table, calm = slow.table(), Simulation(ranks=2).table()
    pages = (table.name == "solve") & (table["rank"] == 1)
    lost = ((table.end - table.start) - (calm.end - calm.start)).clip(lower=0)
    usual_s = 0.15 * BASELINE_S
    table = table.assign(system_s=pages * (usual_s + lost), minor_faults=pages * usual_s * 5e5)
    findings = vapro.analyze(table).to_dict()["findings"]
    assert sorted((each["kind"], each["cause"]) for each in findings) == [
        ("degradation", "page_faults"),
        ("waste", "page_faults"),
    ]
    assert any("page faults were slower" in line for each in findings for line in each["evidence"])


def test_page_faults_do_not_take_the_blame_for_much_more_computing():
    table, calm = (Simulation(ranks=2, faults=each).table() for each in ((Fault(factor=3),), ()))
    lost = ((table.end - table.start) - (calm.end - calm.start)) * (table.name == "solve")
    kernel = 0.2 * lost.clip(lower=0)
    findings = vapro.analyze(table.assign(system_s=kernel, minor_faults=kernel * 5e5)).findings
    assert list(findings.cause) == ["unknown", "page_faults"]


def test_more_instructions_are_more_work():
    finding = finding_with(lambda n, x: {"instructions": (n + x) * HERTZ})
    assert (finding["kind"], finding["cause"], finding["ranks"]) == ("imbalance", "more_work", [1])


def test_a_short_fragment_that_stays_slow_is_found_amid_the_noise_of_long_ones():
    rng, log = np.random.default_rng(0), Log(2)
    for step in range(210):
        prepare = 1e-4 * rng.lognormal(0, 0.1, 2)
        prepare[1] += 0.003 * (70 <= step < 140)
        log.add(step, "prepare", "compute", log.now + prepare)
        log.add(step, "solve", "compute", log.now + 0.04 * rng.lognormal(0, 0.08, 2))
        log.add(step, "allreduce", "communication", log.now.max() + 1e-3)
    (finding,) = vapro.analyze(log.table()).to_dict()["findings"]
    assert (finding["ranks"], finding["site"], finding["cause"]) == ([1], "prepare", "more_work")


def test_a_slow_link_that_changes_what_a_wait_completes_is_no_new_workload():
    log = Log(2)
    for step in range(200):
        is_slow = 80 <= step < 140
        log.add(step, "solve", "compute", log.now + 0.03)
        took, size = (0.02, 1e5) if is_slow else (0.001, 4e5)
        log.add(step, "MPI_Iallreduce", "communication", log.now + 1e-6, request=1, work=size)
        log.add(step, "MPI_Waitsome", "communication", log.now + took, request=1)
    (finding,) = vapro.analyze(log.table()).to_dict()["findings"]
    assert (finding["cause"], finding["start_step"]) == ("network", 80)


def test_counts_get_their_price_and_collinear_ones_none():
    def evidence(normal, lost):
        misses = 1e4 + lost / 80e-9
        return same_work(normal, lost) | {"cache_misses": misses, "l2_misses": 3 * misses}

    text = "; ".join(finding_with(evidence)["evidence"])
    assert "last-level cache misses, at 80 ns each" in text and "L2" not in text


def test_it_says_when_it_cannot_tell():
    finding = finding_with(lambda n, x: {}, Fault(window=(0, 1)))
    assert "more work from a slower machine" in finding["evidence"][-1]


def test_a_host_is_one_finding_with_a_line_to_exclude_it():
    table = Simulation(ranks=16, faults=(Fault(ranks=(4, 5, 6, 7)),)).table()
    table["host"] = table.host.astype(str).replace("node1", "a b;c")
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    assert (finding["ranks"], finding["hosts"]) == ([4, 5, 6, 7], ["a b;c"])
    assert "every rank of that host" in finding["evidence"][-1]
    assert shlex.split(finding["advice"].rpartition(": ")[2]) == ["sbatch", "--exclude=a b;c"]


def test_a_file_is_one_finding():
    table = Simulation(faults=(Fault("io", ranks=(1, 6), factor=8),)).table()
    table["path"] = np.where(table["rank"].isin([1, 6]), "/scratch/bad", "/scratch/good")
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    assert finding["ranks"] == [1, 6] and "/scratch/bad" in finding["evidence"][-1]


def test_the_network_card_of_a_host():
    table = Simulation(
        "stencil", ranks=16, faults=(Fault("communication", (4, 7), factor=6),)
    ).table()
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    assert (finding["cause"], finding["hosts"]) == ("network", ["node1"])


@pytest.mark.parametrize("seed", range(12))
def test_of_two_ranks_the_one_with_less_work_is_not_overloaded(seed):
    fault = Fault("work", (1,), (0.33, 0.67), 3)
    table = Simulation(ranks=2, steps=90, seed=seed, faults=(fault,), work_spread=0.25).table()
    findings = vapro.analyze(table).to_dict()["findings"]
    assert [(each["kind"], each["ranks"]) for each in findings] == [("imbalance", [1])]


@pytest.mark.parametrize(
    "factor, kinds", [(2, ["degradation", "waste"]), (1.4, ["waste", "degradation"])]
)
def test_steady_waste_gives_way_to_a_fault_that_cost_half_as_much(factor, kinds):
    table = Simulation(ranks=2, faults=(Fault(factor=factor),)).table()
    kernel = (table.name == "solve") * 0.4 * BASELINE_S
    table = table.assign(system_s=kernel, minor_faults=kernel * 5e5)
    findings = vapro.analyze(table).to_dict()["findings"]
    assert [each["kind"] for each in findings] == kinds
    lost = {each["kind"]: each["lost_s"] for each in findings}
    assert lost["waste"] > lost["degradation"]


def with_rare_code(kind, seconds, sizes=1e6, cpu_share=None):
    """Rank 0 runs `save` once for each of `seconds`, evenly spread, and rank 1 waits for it."""
    rows, now = [], 0.0
    sizes = np.broadcast_to(sizes, len(seconds))
    turns = {200 * (n + 1) // (len(seconds) + 1): n for n in range(len(seconds))}
    for step, times in enumerate(np.random.default_rng(0).normal(0.03, 0.0005, (200, 2))):
        rows += [(rank, "solve", "compute", now, now + times[rank], None) for rank in (0, 1)]
        ready = now + times
        if step in turns:
            length, size = seconds[turns[step]], sizes[turns[step]] if kind == "io" else None
            rows.append((0, "save", kind, ready[0], ready[0] + length, size))
            ready[0] += length
        now = ready.max() + 0.001
        rows += [(rank, "allreduce", "communication", ready[rank], now, 8) for rank in (0, 1)]
    table = pd.DataFrame(rows, columns=["rank", "name", "kind", "start", "end", "work"])
    if cpu_share is not None:
        table["cpu_s"] = (table.end - table.start) * np.where(table.name == "save", cpu_share, 1)
    return vapro.analyze(table).to_dict()["findings"]


@pytest.mark.parametrize("seconds", [(0.02, 2, 0.03), (0.02, 0.03, 0.02, 2)])
@pytest.mark.parametrize(
    "kind, cpu_share, cause", [("io", None, "storage"), ("compute", 0.001, "blocked")]
)
def test_a_stall_in_rare_code_is_found(seconds, kind, cpu_share, cause):
    (finding,) = with_rare_code(kind, seconds, cpu_share=cpu_share)
    assert (finding["category"], finding["cause"], finding["ranks"]) == (kind, cause, [0])
    assert finding["lost_s"] == pytest.approx(2, rel=0.05)


def test_rare_code_may_be_long_at_first_or_with_more_to_do():
    assert not with_rare_code("io", (2, 0.02, 0.03))
    assert not with_rare_code("io", (0.02, 0.03, 2), sizes=(1e6, 1e6, 1e8))
    assert not with_rare_code("compute", (0.02, 2, 0.03), cpu_share=1)


@pytest.mark.parametrize("seed", range(3))
def test_one_long_stall_is_a_fault_under_a_heavy_tail(seed):
    stall = Fault("io", None, (0.5, 0.505), factor=300)
    table = Simulation(ranks=2, faults=(stall,), heavy_tails=True, noise=0.15, seed=seed).table()
    (finding,) = [f for f in vapro.analyze(table).to_dict()["findings"] if f["category"] == "io"]
    assert finding["confidence"] != "low" and finding["end_step"] - finding["start_step"] < 5


def test_a_measured_fault_comes_before_doubtful_time_on_the_cpu():
    slight = Fault(ranks=(2,), window=(0.3, 1), factor=1.08)
    table = Simulation(noise=0.002, faults=(Fault(window=(0.1, 0.13)), slight)).table()
    queued = (table.name == "solve") & (table["rank"] == 1) & table.step.between(20, 25)
    length = table.end - table.start
    table = table.assign(runqueue_s=queued * length / 2, cpu_s=length * (1 - queued / 2))
    first, second = vapro.analyze(table).to_dict()["findings"]
    assert (first["cause"], second["confidence"]) == ("cpu_contention", "low")
    assert first["lost_s"] < second["lost_s"]


def test_the_terminal_map_shades_only_findings():
    def warm_up(step):
        return np.where(step < 12, 2.0, 1.0)

    report = vapro.analyze(Simulation(ranks=2, shape=warm_up, faults=(Fault(),)).table())
    healthy, culprit = (line for line in str(report).splitlines() if line.startswith("  rank"))
    assert "~" in healthy and not set("░▒▓█") & set(healthy)
    assert "~" in culprit and "▓" in culprit


def test_page_faults_inside_a_collection_are_not_a_second_fault():
    finding = finding_with(lambda n, x: {"gc_s": x, "system_s": x / 2, "minor_faults": x * 5e5})
    assert finding["cause"] == "gc"


@pytest.mark.parametrize("steps", [(60, 119), (0, 199)])
def test_a_cgroups_summed_throttling_does_not_make_other_hosts_look_slow(steps):
    table = Simulation(faults=(Fault(window=(0.3, 0.6)),)).table()
    in_cgroup = (table.host == "node0") & table.step.between(*steps)
    findings = vapro.analyze(table.assign(throttled_s=1.0 * in_cgroup)).to_dict()["findings"]
    assert [(each["ranks"], each["cause"]) for each in findings] == [([1], "cpu_throttling")]
