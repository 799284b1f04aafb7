"""Which hosts are suspects, on simulated reports and tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vapro
from cluster import DAY, START, Month, finding, pace, report, save
from simulator import Fault, Simulation

HOSTS = [f"node{number}" for number in range(8)]
STRANGER = {"name": "updatedb", "pid": 7, "user": "root", "own": False, "cpu_s": 90.0}


def ranked(reports, **options):
    return vapro.fleet(save(reports), **options).to_dict()


def suspects(fleet):
    return [host["host"] for host in fleet["hosts"] if host["suspect"]]


def jobs(fault, count=48, size=2, hosts=HOSTS):
    """Of three programs on random hosts. `fault` gets a job's number and hosts."""
    rng = np.random.default_rng(0)
    for number in range(count):
        used = rng.choice(hosts, size, replace=False).tolist()
        yield report(number, used, fault(number, used), program=f"app{number % 3}")


def on_node3(cause, when=lambda _: True, **fields):
    def fault(number, used):
        is_struck = "node3" in used and when(number)
        return [finding(cause, ["node3"], 600.0, **fields)] if is_struck else []

    return fault


@pytest.mark.parametrize("seed", range(2))
def test_a_month_has_only_its_slow_hosts_as_suspects(seed):
    month = Month(seed, hosts=100, jobs=1200, programs=10, slow={7: 1.15, 80: 1.15})
    assert sorted(suspects(ranked(month.reports()))) == ["node007", "node080"]
    assert suspects(ranked(replace(month, slow={}).reports())) == []


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_suspect_is_described(size):
    advice = "Stop that process, move it off core 5 of node3, or ask for whole nodes."
    fault = on_node3("cpu_contention", lambda n: n >= 40, competitors=[STRANGER], advice=advice)
    reports = list(jobs(fault, 100, size))
    bad = [each for each in reports if each["findings"]]
    fleet = ranked(reports)
    assert suspects(fleet) == ["node3"] and fleet["exclude"] == "node3" and fleet["jobs"] == 100
    assert fleet["hosts"][0] == {
        "host": "node3",
        "suspect": True,
        "recovered": False,
        "used": sum("node3" in each["job"]["hosts"] for each in reports),
        "blamed": len(bad),
        "slow": 0,
        "slowdown": 1.5,
        "lost_node_hours": pytest.approx(len(bad) * size * 200 / 3600),
        "causes": {"cpu_contention": len(bad)},
        "places": {"core 5": len(bad)},
        "processes": {"updatedb": len(bad)},
        "first_unix": bad[0]["start_unix"],
        "last_unix": bad[-1]["start_unix"] + 600,
    }


def test_a_gpu_is_named():
    fleet = ranked(jobs(on_node3("gpu", devices=["GPU 2 (NVIDIA H100) of node3"])))
    assert list(fleet["hosts"][0]["places"]) == ["GPU 2 (NVIDIA H100)"]


@pytest.mark.parametrize(
    "cause, fields",
    [
        *((name, {}) for name in ("gc", "gil", "data_loading", "more_work", "cpu_throttling")),
        *((name, {}) for name in ("compilation", "mpi_backlog", "deadlock", "a later cause")),
        ("unknown", {"kind": "imbalance"}),
        ("unknown", {"slowdown": 1.03}),
        ("cpu_contention", {"competitors": [STRANGER | {"own": True}]}),
        ("cpu_contention", {"evidence": ["the job's other threads used 3.0 s of the same cores"]}),
        ("cpu_contention", {"evidence": ["4 ranks may run on only 2 cores"]}),
    ],
)
def test_a_jobs_own_faults_count_against_no_host(cause, fields):
    hosts = pd.DataFrame(ranked(jobs(on_node3(cause, **fields)))["hosts"])
    assert not hosts.suspect.any() and not hosts.blamed.any() and not hosts.lost_node_hours.any()


def test_a_fault_of_all_of_a_jobs_hosts_blames_none():
    def fault(_, used):
        return [finding("slow_core", used, 600.0)] * ("node3" in used)

    assert not any(host["blamed"] for host in ranked(jobs(fault))["hosts"])


@pytest.mark.parametrize("hosts", [["node3"], ["node3", "node4"]])
@pytest.mark.parametrize("cause", ["unknown", "storage", "blocked"])
def test_a_programs_habit_is_not_its_usual_hosts_fault(hosts, cause):
    habit = finding(cause, ["node3"], 600.0, ranks=[0])
    own = [report(100 + number, hosts, [habit], program="odd") for number in range(40)]
    assert suspects(ranked([*jobs(lambda *_: []), *own])) == []


def test_a_host_whose_mounts_hang_in_any_program_is_a_suspect():
    assert suspects(ranked(jobs(on_node3("storage", category="io")))) == ["node3"]


@pytest.mark.parametrize("apart_s", [1, 61])
def test_one_passing_fault_makes_no_suspect(apart_s):
    """It strikes eight jobs that share the host, or eight short ones in a row."""
    fault = finding("cpu_contention", ["node3"], 60.0, competitors=[STRANGER])
    start = START + 10 * 3600 + 900
    struck = [
        report(100 + n, ["node3"], [fault], start=start + n * apart_s, wall_s=60.0)
        for n in range(8)
    ]
    fleet = ranked([*jobs(lambda *_: []), *struck])
    assert suspects(fleet) == [] and fleet["hosts"][0]["blamed"] == 8


def test_a_host_that_has_recovered_is_not_excluded_until_it_relapses():
    reports = list(jobs(on_node3("slow_core", lambda n: n < 60 or n >= 120), 140))
    fleet = ranked(reports[:120])
    assert suspects(fleet) == ["node3"] and fleet["hosts"][0]["recovered"] and not fleet["exclude"]
    assert fleet["hosts"][0]["last_unix"] < START + 60 * 3600
    assert ranked(reports)["exclude"] == "node3"
    assert suspects(ranked(reports[:120], since="2027-01-03T12:00Z")) == []


def test_a_host_that_fails_now_and_then_is_a_suspect():
    fault = on_node3("cpu_contention", lambda n: n % 3 == 0, competitors=[STRANGER])
    assert suspects(ranked(jobs(fault, 200))) == ["node3"]


def test_several_bad_hosts_do_not_hide_each_other():
    def fault(_, used):
        return [finding("slow_core", used, 600.0)] * (used[0] in HOSTS[:3])

    assert sorted(suspects(ranked(jobs(fault, 80, size=1)))) == HOSTS[:3]


def test_a_fleet_in_which_all_hosts_are_often_blamed_has_no_suspect():
    rng = np.random.default_rng(1)
    fleet = ranked(jobs(lambda _, used: [finding("slow_core", used[:1], 600.0)] * rng.integers(2)))
    assert suspects(fleet) == [] and sum(host["blamed"] for host in fleet["hosts"]) > 10


def test_a_program_that_became_slower_everywhere_makes_no_suspect():
    def job(number):
        host = HOSTS[number % 8]
        return report(number, [host], paces=[pace(host, "app", 1.3 if number > 700 else 1.0, 500)])

    assert suspects(ranked(map(job, range(800)))) == []


@pytest.mark.parametrize("cause", ["storage", "data_loading", "network", "hypervisor_steal"])
def test_an_event_of_many_jobs_is_reported_once(cause):
    start, window = START + 5 * DAY, {"start_s": 1000.0, "end_s": 1600.0, "lost_s": 360.0}
    struck = [
        report(100 + n, HOSTS[n : n + 2], [fault], start=start + n, wall_s=3000.0)
        for n in range(6)
        for fault in [finding(cause, [HOSTS[n]], 3000.0, **window)]
    ]
    fleet = ranked([*jobs(lambda *_: []), *struck])
    (event,) = fleet["events"]
    assert event["cause"] == ("storage" if cause == "data_loading" else cause)
    assert event["jobs"] == [str(100 + n) for n in range(6)]
    assert event["lost_node_hours"] == pytest.approx(6 * 2 * 0.1)
    assert 1000 <= event["start_unix"] - start < 1010 and 1600 <= event["end_unix"] - start < 1610
    assert not any(host["blamed"] for host in fleet["hosts"])


def test_a_bad_host_that_many_jobs_share_is_no_event():
    fault = finding("network", ["node0"], 600.0)
    sharing = [report(n, ["node0", HOSTS[n]], [fault], start=START + n) for n in range(1, 7)]
    fleet = ranked(sharing)
    assert fleet["events"] == [] and fleet["hosts"][0]["blamed"] == 6


def test_faults_that_jobs_always_have_are_no_event():
    def job(number):
        host = HOSTS[number % 8]
        return report(
            number, [host], [finding("storage", [host], 600.0)], start=START + number * 80
        )

    assert ranked(map(job, range(200)))["events"] == []


def test_old_reports_name_a_host_that_they_keep_blaming():
    advice = "To run elsewhere: sbatch --exclude=node3"
    reports = [
        {name: value for name, value in each.items() if name not in ("job", "paces")}
        for each in jobs(on_node3("unknown", advice=advice))
    ]
    fleet = ranked(reports)
    assert suspects(fleet) == ["node3"] and fleet["jobs"] == 48 and "older" in fleet["warnings"][0]
    for number, each in enumerate(reports):
        each["findings"] = [finding("slow_core", [HOSTS[number % 8]], 600.0)]
    assert suspects(ranked(reports)) == []


def write_table(number, simulation, hosts, work=None):
    table = simulation.table()
    table["host"] = np.array(hosts)[table["rank"] * len(hosts) // simulation.ranks]
    if work:
        table.loc[table.name == "solve", "work"] = work
    Path("tables").mkdir(exist_ok=True)
    table.to_csv(f"tables/job{number}.csv", index=False)


def test_plain_tables_show_a_host_that_its_peers_blame():
    for number in range(9):
        hosts = [HOSTS[(number + step) % 6] for step in (0, 1, 3)]
        ranks = (2 * hosts.index("node3"), 2 * hosts.index("node3") + 1) if "node3" in hosts else ()
        faults = (Fault("compute", ranks, (0.3, 0.8), 1.5),) if ranks else ()
        pattern = ("bsp", "stencil")[number % 2]
        write_table(number, Simulation(pattern, 6, 60, number, faults), hosts)
    fleet = vapro.fleet("tables").to_dict()
    assert suspects(fleet) == ["node3"] and fleet["hosts"][0]["first_unix"] is None
    assert fleet["hosts"][0]["slowdown"] == pytest.approx(1.5, abs=0.1)


def test_a_host_that_only_runs_alone_is_compared_at_equal_work():
    """node1 is slow. node2 takes as long, because it is given more work."""
    for number in range(20):
        host = HOSTS[number % 5]
        simulation = Simulation(ranks=2, steps=40, seed=number)
        if host in ("node1", "node2"):
            simulation.compute_s *= 1.25
        write_table(number, simulation, [host], work=1250 if host == "node2" else 1000)
    fleet = vapro.fleet("tables")
    hosts = fleet.hosts.set_index("host")
    assert hosts.index[hosts.suspect].tolist() == ["node1"]
    assert hosts.slowdown["node1"] == pytest.approx(1.25, abs=0.03)
    assert (hosts.slow["node1"], hosts.blamed["node1"], hosts.slow["node2"]) == (4, 0, 0)
    assert "Only one workload" in repr(fleet)


@pytest.mark.parametrize(
    "change, is_alike",
    [
        ({}, True),
        ({"kernel": "6.1", "affinity": "4-7"}, True),
        ({"device": "GPU 1 (H100)"}, True),
        ({"device": "GPU 0 (A100)"}, False),
        ({"cpu": "Xeon"}, False),
        ({"program": "other"}, False),
        ({"user": "bob"}, False),
        ({"affinity": "0"}, False),
        ({"environment": {"OMP_NUM_THREADS": "2"}}, False),
    ],
)
def test_only_like_is_compared_with_like(change, is_alike):
    usual = {"cpu": "EPYC", "program": "app", "user": "ann", "affinity": "0-3", "environment": {}}
    analysis = vapro.analyze(Simulation(ranks=2, steps=20).table())

    def workloads(details):
        for rank in analysis._job.ranks:
            rank.details, rank.device = details, details.get("device", "GPU 0 (H100)")
        return {each["workload"] for each in analysis.to_dict()["paces"]}

    assert workloads(usual) and (workloads(usual) == workloads(usual | change)) == is_alike


def test_narrowed_reports_and_comparisons_have_no_paces():
    table = Simulation(steps=20).table()
    assert len(vapro.analyze(table).to_dict()["paces"]) == 2
    assert vapro.analyze(table, ranks=[0]).to_dict()["paces"] == []
    assert vapro.compare(table, table).to_dict()["paces"] == []
