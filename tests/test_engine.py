"""The engine on simulated jobs, where the truth is known and a clean run is really clean."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vapro
from simulator import Fault, Log, Simulation
from vapro_analysis.model.job import Events, Kind, Links
from vapro_analysis.model.timeline import absorb_spins
from vapro_analysis.model.window import Window

PATTERNS = ["bsp", "stencil", "pipeline"]
EVERYONE = list(range(8))
WHOLE_RUN = (0, 1)


def report_on(simulation):
    return vapro.analyze(simulation.table()).to_dict()


def blame(report):
    return [(each["kind"], each["category"], each["ranks"]) for each in report["findings"]]


def wandering(steps):
    return np.convolve(np.random.default_rng(2).normal(0, 0.02, steps), np.ones(4) / 2, "same")


SEEDS_A_CASE = 3
CLEAN = {
    "steady": {},
    "heavy tails": {"heavy_tails": True},
    "noisy": {"noise": 0.15},
    "short": {"steps": 20, "ranks": 4},
    "skewed clocks": {"skew_s": 5, "drift": 1e-4},
    "warm-up": {"shape": lambda step: 1 + 3 * np.exp(-step / 4)},
    "evaluation": {"shape": lambda step: 1 + 4 * (step % 25 == 24)},
    "cheap phases": {"shape": lambda step: 1 - 0.6 * (step % 50 >= 40)},
    "declared work": {"work_spread": 0.3},
    "wandering noise": {"shape": lambda step: np.exp(wandering(len(step)))},
    "accumulation": {"shape": lambda step: 1.0 + (step % 4 == 3)},
    "varying batches": {
        "shape": lambda step: np.random.default_rng(1).uniform(0.5, 1.5, len(step))
    },
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("case", CLEAN)
def test_a_clean_run_has_no_findings(pattern, case):
    """No two cases share a seed, so together they try over a hundred."""
    first = SEEDS_A_CASE * (list(CLEAN).index(case) * len(PATTERNS) + PATTERNS.index(pattern))
    for seed in range(first, first + SEEDS_A_CASE):
        report = report_on(Simulation(pattern, seed=seed, **CLEAN[case]))
        assert (report["verdict"], report["findings"]) == ("normal", []), seed
        assert report["lost_s"] < 0.03 * report["wall_s"], seed
        assert report["coverage"] > 0.9, seed


def test_many_ranks_do_not_make_false_alarms():
    assert blame(report_on(Simulation(ranks=512, steps=60, heavy_tails=True))) == []


FAULTS = {
    "step": (Fault(), ("degradation", "compute", [1])),
    "small": (Fault(factor=1.15, window=(0.5, 0.75)), ("degradation", "compute", [1])),
    "always": (Fault(factor=1.3, window=WHOLE_RUN), ("degradation", "compute", [1])),
    "host": (Fault(ranks=(4, 5, 6, 7), factor=1.1), ("degradation", "compute", [4, 5, 6, 7])),
    "more work": (Fault("work"), ("imbalance", "compute", [1])),
    "two ranks": (Fault(ranks=(2, 5)), ("degradation", "compute", [2, 5])),
    "job-wide": (Fault(ranks=None, factor=1.3), ("degradation", "compute", EVERYONE)),
    "drift": (
        Fault(ranks=None, factor=1.5, window=WHOLE_RUN, ramp=True),
        ("degradation", "compute", EVERYONE),
    ),
    "periodic": (Fault(factor=3, every=10, window=WHOLE_RUN), ("jitter", "compute", [1])),
    "random": (Fault(factor=3, every=0, window=WHOLE_RUN), ("jitter", "compute", [1])),
    "rotating": (
        Fault(ranks=None, factor=3, every=3, window=WHOLE_RUN, rotate=True),
        ("jitter", "compute", EVERYONE),
    ),
    "one stall": (Fault(factor=50, every=1000), ("jitter", "compute", [1])),
    "storage": (Fault("io", factor=8), ("degradation", "io", [1])),
    "storage spikes": (Fault("io", factor=30, every=15, window=WHOLE_RUN), ("jitter", "io", [1])),
    "network": (
        Fault("communication", ranks=None, factor=5),
        ("degradation", "communication", EVERYONE),
    ),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("case", FAULTS)
def test_one_fault_is_one_finding(pattern, case):
    fault, expected = FAULTS[case]
    assert blame(report_on(Simulation(pattern, seed=12, faults=(fault,)))) == [expected]


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "case", ["always", "drift", "job-wide", "periodic", "storage", "more work"]
)
def test_each_kind_of_fault_is_priced(pattern, case):
    simulation = Simulation(pattern, seed=14, faults=(FAULTS[case][0],))
    lost = report_on(simulation)["findings"][0]["lost_s"]
    assert lost == pytest.approx(simulation.true_loss(), rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_only_a_ramp_is_called_gradual(seed):
    def evidence(*faults, **options):
        report = report_on(Simulation(seed=seed, faults=faults, **options))
        return " ".join(report["findings"][0]["evidence"])

    assert "gradually" in evidence(FAULTS["drift"][0])
    mild_then_sudden = Fault(window=(0.25, 0.4)), Fault(factor=10, window=(0.4, 0.7))
    assert "gradually" not in evidence(*mild_then_sudden, noise=0.15)


def test_a_tenth_slower_for_a_quarter_of_the_run_is_found():
    for seed in range(5):
        simulation = Simulation(
            seed=seed, faults=(Fault(factor=1.1, window=(0.5, 0.75)),), noise=0.01
        )
        assert blame(report_on(simulation)) == [("degradation", "compute", [1])]


def test_a_slow_worker_costs_its_share_of_the_pool():
    simulation = Simulation("workers", work_spread=0.3, faults=(Fault(ranks=(3,), factor=3),))
    report = report_on(simulation)
    assert blame(report) == [("degradation", "compute", [3])]
    assert report["lost_s"] == pytest.approx(simulation.true_loss(), rel=0.25)


@pytest.mark.parametrize("roles", [False, True])
@pytest.mark.parametrize("ranks", [4, 8])
def test_unequal_stages_are_imbalance(roles, ranks):
    simulation = Simulation("pipeline", ranks, stage_costs=(1, 1, 1, 1.6), roles=roles)
    assert blame(report_on(simulation)) == [("imbalance", "compute", list(range(3, ranks, 4)))]


def test_a_rank_at_the_edge_of_a_grid_has_no_excuse():
    table = Simulation("stencil", faults=(Fault(ranks=(0,), factor=1.3, window=WHOLE_RUN),)).table()
    wraps = (table["rank"] == 0) & table.request.isin([0, 3])
    wraps |= (table["rank"] == 7) & table.request.isin([1, 2])
    assert blame(vapro.analyze(table[~wraps]).to_dict()) == [("degradation", "compute", [0])]


def test_a_fault_on_a_light_stage_is_judged_against_its_own_role():
    fault = Fault(ranks=(4,), factor=3, window=WHOLE_RUN)
    simulation = Simulation("pipeline", 12, stage_costs=(0.5, 1, 1, 1), faults=(fault,))
    assert blame(report_on(simulation)) == [("degradation", "compute", [4])]


def test_a_fault_of_one_rank_inside_one_of_the_whole_job():
    faults = Fault(ranks=None, factor=1.3, window=(0.3, 0.9)), Fault(window=(0.5, 0.7))
    assert sorted(blame(report_on(Simulation(faults=faults)))) == [
        ("degradation", "compute", EVERYONE),
        ("degradation", "compute", [1]),
    ]


def test_a_fault_is_found_amid_work_that_varies_more():
    simulation = Simulation(work_spread=0.4, faults=(Fault(factor=1.5),))
    assert blame(report_on(simulation)) == [("degradation", "compute", [1])]


@pytest.mark.parametrize("pattern", ["bsp", "stencil"])
@pytest.mark.parametrize("jump_s", [-5, 5])
def test_a_clock_that_jumps(pattern, jump_s):
    table = Simulation(pattern, faults=(Fault(),)).table()
    table.loc[(table.host == "node1") & (table.step >= 30), ["start", "end"]] += jump_s
    assert blame(vapro.analyze(table).to_dict()) == [("degradation", "compute", [1])]


@pytest.mark.parametrize("case", ["step", "rotating"])
def test_waits_that_no_row_shows_are_not_blamed(case):
    simulation = Simulation(faults=(FAULTS[case][0],))
    report = vapro.analyze(simulation.table().query("kind != 'communication'")).to_dict()
    assert blame(report) == [FAULTS[case][1]]
    assert report["findings"][0]["lost_s"] == pytest.approx(simulation.true_loss(), rel=0.15)


def test_one_series_reports_interleaved_periods_whatever_their_cost():
    step = np.arange(6000)
    duration = np.random.default_rng(0).normal(0.2, 0.002, 6000)
    duration *= 1 + 0.6 * ((step % 189 == 50) | (step % 190 == 140))
    (finding,) = vapro.analyze(pd.DataFrame({"step": step, "duration": duration})).to_dict()[
        "findings"
    ]
    assert (finding["kind"], finding["confidence"]) == ("jitter", "low")
    assert finding["period_steps"] == pytest.approx(189.5, abs=1)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_window_slowdown_and_cost(pattern):
    simulation = Simulation(pattern, seed=13, faults=(Fault(window=(0.4, 0.7), factor=2),))
    report = report_on(simulation)
    (finding,) = report["findings"]
    assert finding["start_step"] == pytest.approx(80, abs=2)
    assert finding["end_step"] == pytest.approx(139, abs=2)
    assert finding["slowdown"] == pytest.approx(2, rel=0.05)
    assert finding["site"] == "solve"
    for lost in (finding["lost_s"], report["lost_s"], report["lost_by_category"]["compute"]):
        assert lost == pytest.approx(simulation.true_loss(), rel=0.1)
    assert report["undisturbed_s"] == pytest.approx(report["wall_s"] - report["lost_s"])


def test_jitter_has_its_period():
    fault = Fault(factor=3, every=10, window=WHOLE_RUN)
    report = report_on(Simulation(faults=(fault,)))
    assert report["findings"][0]["period_steps"] == pytest.approx(10, abs=0.3)
    assert report["findings"][0]["period_s"] == pytest.approx(report["wall_s"] / 20, rel=0.05)


@pytest.mark.parametrize("pattern", ["stencil", "pipeline"])
def test_a_slow_link_is_blamed_on_the_end_that_all_its_messages_share(pattern):
    fault = Fault("communication", ranks=(2,), factor=5)
    assert blame(report_on(Simulation(pattern, faults=(fault,)))) == [
        ("degradation", "communication", [2])
    ]


def test_two_faults_at_once_are_two_findings():
    faults = Fault(window=(0.2, 0.6)), Fault("io", ranks=(6,), window=(0.5, 0.9), factor=8)
    assert blame(report_on(Simulation(faults=faults))) == [
        ("degradation", "compute", [1]),
        ("degradation", "io", [6]),
    ]


def test_two_faults_that_hide_each_other_are_still_found():
    faults = Fault(factor=2), Fault("io", ranks=(6,), factor=11)
    assert len(report_on(Simulation(faults=faults))["findings"]) == 2


def test_a_slowdown_off_the_critical_path_costs_nothing():
    faults = (Fault(factor=2, window=WHOLE_RUN), Fault(ranks=(4,), factor=1.3))
    table = Simulation(faults=faults).table()
    table.loc[(table["rank"] == 1) & (table.name == "solve"), "name"] = "other role"
    assert blame(vapro.analyze(table).to_dict()) == []


def test_a_wait_counted_one_sample_early_is_still_contention():
    trace = vapro.load(Simulation("bsp", ranks=2, faults=(Fault(),)).table().assign(runqueue_s=0))
    rank = trace._job.ranks[1]
    slow = (rank.events.step >= 80) & (rank.events.step < 140) & (rank.events.kind == Kind.WORK)
    lost = slow * rank.samples["elapsed_s"] / 2
    rank.samples["cpu_s"] -= lost
    rank.samples["runqueue_s"] = np.roll(lost, -1)
    assert list(vapro.analyze(trace).findings.cause) == ["cpu_contention"]


def factorisation(seed, power, slow=()):
    """Each of 24 panels is smaller than the last, and only its broadcast says so."""
    rng, log = np.random.default_rng(seed), Log(4)
    for panel, left in enumerate(np.linspace(1, 0.04, 24)):
        log.add(np.nan, "allreduce", "communication", log.now.max() + 1e-3 * left, work=4e6 * left)
        time = (0.002 + left**power) * rng.lognormal(0, 0.02, 4)
        time[1] *= 1 + 0.5 * (panel in slow)
        log.add(np.nan, "update", "compute", log.now + time)
    return log.table().drop(columns="step")


@pytest.mark.parametrize("power", [1, 1.5, 2, 3])
def test_work_that_shrinks_with_its_messages_is_judged(power):
    for seed in range(4):
        clean = vapro.analyze(factorisation(seed, power)).to_dict()
        assert clean["verdict"] == "normal" and clean["coverage"] > 0.85
        slowed = vapro.analyze(factorisation(seed, power, range(4, 10))).to_dict()
        assert blame(slowed) == [("degradation", "compute", [1])]


def test_runs_whose_sizes_were_fitted_are_compared_by_one_fit():
    assert vapro.compare(factorisation(0, 1), factorisation(1, 1)).findings.empty


def test_sizes_are_fitted_though_most_messages_are_empty():
    log = Log(2)
    for size in np.repeat(np.linspace(1e6, 1e5, 20), 3) * np.tile([1, 0, 0], 20):
        log.add(np.nan, "allreduce", "communication", log.now + 1e-4, work=size)
        log.add(np.nan, "update", "compute", log.now + 1e-4 + size / 1e6)
    assert vapro.analyze(log.table().drop(columns="step")).findings.empty


def test_too_few_repeats_are_never_normal():
    report = report_on(Simulation(steps=2))
    assert report["verdict"] == "insufficient_data"
    assert report["lost_s"] is None and "repeats" in report["warnings"][0]


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["step", "periodic", "storage", "network"]),
    st.permutations(range(8)),
    st.sampled_from([0, 5]),
    st.sampled_from([1, 10, 1000]),
)
def test_renumbering_shifting_and_scaling_change_nothing_else(case, numbers, skew_s, scale):
    faults = (FAULTS[case][0],)
    (before,) = report_on(Simulation(faults=faults))["findings"]
    table = Simulation(faults=faults, skew_s=skew_s, drift=skew_s * 1e-5).table()
    table[["start", "end"]] *= scale
    table["rank"] = np.array(numbers)[table["rank"]]
    (after,) = vapro.analyze(table.sample(frac=1, random_state=0)).to_dict()["findings"]
    assert (after["kind"], after["category"]) == (before["kind"], before["category"])
    assert after["ranks"] == sorted(numbers[rank] for rank in before["ranks"])
    assert after["lost_s"] == pytest.approx(before["lost_s"] * scale, rel=0.05)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 4), st.booleans())
def test_any_table_gives_a_consistent_report(seed, rows, ranks, timed):
    rng = np.random.default_rng(seed)
    names = ["a", "b", "send", "recv", "isend", "wait", "bcast", "reduce", "allreduce", "sendrecv"]
    table = pd.DataFrame(
        {
            "rank": rng.integers(ranks, size=rows),
            "duration": rng.exponential(0.01, rows) ** rng.choice([1, 3])
            * (rng.random(rows) < 0.9),
            "name": rng.choice(rng.choice(names, 3), rows),
            "kind": rng.choice(["compute", "communication", "communication", "io"], rows),
            "peer": rng.choice([np.nan, 0, 1], rows),
            "request": rng.choice([None, "x", "y"], rows),
            "thread": rng.integers(rng.integers(1, 3), size=rows),
            "cpu_s": rng.exponential(0.01, rows),
        }
    )
    if timed:
        table["start"] = rng.uniform(0, 5, rows)
    analysis = vapro.analyze(table)
    report = analysis.to_dict()
    assert 0 <= report["coverage"] <= 1 + 1e-9
    assert 0 <= (report["lost_s"] or 0) <= report["wall_s"]
    assert bool(report["findings"]) == (report["verdict"] == "variance")
    assert repr(analysis).startswith("vapro:")


@pytest.mark.parametrize(
    "poll_s, gap_s, calls", [(1e-6, 1e-6, 1), (1e-6, 4e-5, 2), (2e-3, 4e-5, 1), (2e-3, 2e-3, 2)]
)
def test_a_failed_poll_is_part_of_the_next_wait_unless_work_came_between(poll_s, gap_s, calls):
    events = Events(*np.ones((len(fields(Events)), 2), int))
    events.kind = np.array([Kind.POLL, Kind.BLOCKING])
    events.start, events.end = np.array([0, poll_s + gap_s]), np.array([poll_s, 1.0])
    links = Links(*np.zeros((len(fields(Links)), 0), int))
    merged = absorb_spins(Window(events, links, np.array([0, 2]), [])).events
    assert (len(merged), merged.start[0], merged.end[-1]) == (calls, 0, 1)
