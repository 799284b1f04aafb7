"""What is read as a job, and how jobs are kept."""

import contextlib
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vapro
from cluster import Month, finding, report, save
from harness import KEPT, VAPRO, run, started
from simulator import Simulation

RECORDINGS = KEPT.parent
ADD = [*VAPRO, "fleet", "--no-report", "--db", "fleet.db"]


def month(jobs=60):
    return list(Month(hosts=8, jobs=jobs, programs=2, slow={3: 1.3}).reports())


def stored():
    return vapro.fleet(db="fleet.db").to_dict()


def test_a_database_outlives_its_jobs_and_takes_each_once():
    direct = vapro.fleet(save(month())).to_dict()
    assert direct["exclude"] == "node003"
    shutil.copytree("jobs", "moved")
    assert vapro.fleet("jobs", db="fleet.db").to_dict() == direct
    before = Path("fleet.db").read_bytes()
    assert vapro.fleet("jobs", "moved", db="fleet.db").to_dict() == direct
    shutil.rmtree("jobs")
    assert stored() == direct and Path("fleet.db").read_bytes() == before
    assert not Path("fleet.db").stat().st_mode & 0o007


def test_a_recording_and_its_report_are_one_job():
    shutil.copytree(KEPT, "jobs/recording")
    Path("jobs/kept").mkdir()
    Path("jobs/kept/report.json").write_text(json.dumps(vapro.analyze(KEPT).to_dict()))
    fleets = [vapro.fleet(path).to_dict() for path in ("jobs", "jobs/recording", "jobs/kept")]
    assert fleets[0] == fleets[1] == fleets[2]
    assert fleets[0]["jobs"] == 1 and fleets[0]["hosts"][0]["host"] == "node1"


def test_a_job_that_was_added_while_it_ran_is_replaced():
    early = report(1, ["a", "b"], [finding("slow_core", ["a"], 100.0)], wall_s=100.0)
    late = report(1, ["a", "b"], [finding("slow_core", ["b"], 900.0)], wall_s=900.0)
    for each in (early, late, early):
        vapro.fleet(save([each]), db="fleet.db")
    assert {host["host"]: host["blamed"] for host in stored()["hosts"]} == {"a": 0, "b": 1}


def test_old_reports_are_read_and_their_recordings_preferred():
    for name in ("format-1-mpi", "format-1-torch", "format-2"):
        shutil.copytree(RECORDINGS / name, f"whole/{name}")
        shutil.copytree(
            RECORDINGS / name, f"alone/{name}", ignore=shutil.ignore_patterns("*.vapro")
        )
    whole, alone = vapro.fleet("whole").to_dict(), vapro.fleet("alone").to_dict()
    assert (whole["jobs"], whole["warnings"], whole["hosts"][0]["used"]) == (3, [], 3)
    assert (alone["jobs"], alone["skipped"]) == (3, []) and "older" in alone["warnings"][0]


def test_the_first_version_of_the_database_stays_readable():
    shutil.copy(RECORDINGS / "fleet-1.db", "fleet.db")
    fleet = vapro.fleet(save([report(1000, ["node001"])]), db="fleet.db").to_dict()
    suspects = {host["host"]: host for host in fleet["hosts"] if host["suspect"]}
    assert fleet["jobs"] == 121 and suspects.keys() == {"node003", "node006"}
    assert suspects["node003"]["slowdown"] == pytest.approx(1.3, abs=0.05)
    assert list(suspects["node006"]["processes"]) == ["updatedb"]
    assert list(suspects["node006"]["places"]) == ["core 5"]


def test_damaged_and_foreign_children_are_listed():
    good = report(0, ["node1"])
    Path(save([good]), "nothing").mkdir()
    Path("jobs/unrecorded").mkdir()
    texts = {
        "unrecorded/unrecorded.txt": "it was linked statically",
        "cut.json": json.dumps(good)[:-40],
        "newer.json": json.dumps(good | {"schema": 2}),
        "nan.json": json.dumps(good | {"wall_s": float("nan")}),
        "types.json": json.dumps(good | {"findings": [3]}),
        "notes.txt": "Remember the milk.",
        "rank-00000.vapro": "not a recording",
        ".hidden": "",
    }
    for name, text in texts.items():
        Path("jobs", name).write_text(text)
    os.mkfifo("jobs/pipe")
    Path("jobs/link").symlink_to("nowhere")
    fleet = vapro.fleet("jobs", db="jobs/fleet.db").to_dict()
    reasons = {each["path"]: each["reason"] for each in fleet["skipped"]}
    expected = {
        "nothing": "recorded nothing",
        "unrecorded": "linked statically",
        "cut.json": "cut short",
        "newer.json": "newer vapro",
        "nan.json": "damaged",
        "types.json": "$.findings[0]",
        "notes.txt": "not a vapro recording",
        "rank-00000.vapro": "not a vapro recording",
        "pipe": "not a regular file",
        "link": "no such file",
    }
    assert fleet["jobs"] == 1 and reasons.keys() == expected.keys()
    assert all(words in reasons[name] for name, words in expected.items()), reasons
    assert vapro.fleet("jobs", db="jobs/fleet.db").to_dict() == fleet


def test_no_value_in_a_report_breaks_the_others():
    rng, reports = random.Random(0), month(400)
    odd = [None, -1, 0, 1e9, 1e300, 10**30, "", "\ud800\0", [], {}, [None], True, 1e-320]
    for each in reports[100:]:
        holder = rng.choice([each, each["job"], *each["findings"], *each["paces"][:1]])
        holder[rng.choice(list(holder))] = rng.choice(odd)
    fleet = vapro.fleet(save(reports))
    described = json.loads(json.dumps(fleet.to_dict(), allow_nan=False))
    assert described["jobs"] + len(described["skipped"]) == 400
    assert "node003" in fleet.to_html() and "node003" in repr(fleet)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_saved(encoding):
    text = json.dumps(report(0, ["nœud"]), indent=1, sort_keys=True, ensure_ascii=False)
    Path("job.json").write_text(text, encoding, newline="\r\n")
    assert vapro.fleet("job.json").hosts.host.tolist() == ["nœud"]


def test_jobs_without_hosts_or_dates_and_no_jobs_at_all():
    Path("jobs").mkdir()
    empty = vapro.fleet("jobs")
    assert empty.hosts.empty and "suspect" in empty.hosts and "No hosts" in empty.to_html()
    Simulation(steps=20).table().drop(columns="host").to_csv("jobs/a.csv")
    fleet = vapro.fleet("jobs").to_dict()
    assert (fleet["jobs"], fleet["hosts"]) == (1, []) and "no host" in fleet["warnings"][0]
    fleet = vapro.fleet("jobs", since="2020-01-01").to_dict()
    assert fleet["jobs"] == 0 and "no date" in fleet["warnings"][0]


def test_an_executor_gives_the_same_ranking():
    with ThreadPoolExecutor(2) as pool:
        assert vapro.fleet(save(month()), executor=pool).to_dict() == vapro.fleet("jobs").to_dict()


def test_many_processes_add_at_once():
    reports = month(120)
    folders = [save(reports[20 * n : 20 * n + 40], f"jobs{n}") for n in range(6)]
    with contextlib.ExitStack() as stack:
        adders = [stack.enter_context(started([*ADD, folder])) for folder in folders]
        assert [(each.stderr.read(), each.wait(120)) for each in adders] == [("", 0)] * 6
    assert stored()["jobs"] == 120 and stored()["exclude"] == "node003"


# Its small cache makes SQLite change the file long before the commit.
DIES_WRITING = """
import os, pathlib, signal
from cluster import Month
from vapro.fleets.store import add_jobs, open_store
from vapro.fleets.summary import summary_of
def jobs():
    yield from (("", summary_of(each)) for each in Month(seed=5, jobs=500).reports())
    os.kill(os.getpid(), signal.SIGKILL)
with open_store(pathlib.Path("fleet.db")) as database:
    database.execute("PRAGMA cache_size = 4")
    add_jobs(database, jobs())
"""


def test_a_kill_in_mid_write_loses_nothing():
    before = vapro.fleet(save(month()), db="fleet.db").to_dict()
    size, tests = Path("fleet.db").stat().st_size, str(RECORDINGS.parent)
    run([sys.executable, "-c", DIES_WRITING], {"PYTHONPATH": tests}, -signal.SIGKILL)
    assert Path("fleet.db").stat().st_size > size
    assert stored() == before


@pytest.mark.parametrize(
    "statement, words",
    [("PRAGMA user_version = 2", "newer vapro"), ("PRAGMA application_id = 0", "another program")],
)
def test_a_database_that_is_not_ours_is_left_alone(statement, words):
    vapro.fleet(save(month(5)), db="fleet.db")
    with contextlib.closing(sqlite3.connect("fleet.db")) as database:
        database.execute(statement)
    before = Path("fleet.db").read_bytes()
    with pytest.raises(vapro.InputError, match=words):
        vapro.fleet(save(month(9)), db="fleet.db")
    assert Path("fleet.db").read_bytes() == before


def test_jobs_that_were_deleted_by_hand_leave_the_rest_as_it_was():
    reports = month()
    vapro.fleet(save(reports), db="fleet.db")
    with contextlib.closing(sqlite3.connect("fleet.db")) as database, database:
        database.execute("DELETE FROM jobs WHERE job <= 10 OR job > 50")
    assert stored() == vapro.fleet(save(reports[10:50], "rest")).to_dict()
    assert (
        vapro.fleet("jobs", db="fleet.db").hosts.used.sum() == vapro.fleet("jobs").hosts.used.sum()
    )


@pytest.mark.parametrize(
    "paths, options, words",
    [
        ([], {}, "no jobs to rank"),
        (["nowhere"], {}, "nowhere: no such file"),
        ([3], {}, "read from files"),
        ([], {"db": "typo.db"}, "no such database"),
        (["jobs"], {"db": "no/such/folder"}, "cannot write"),
        (["jobs"], {"db": "jobs/job0.json"}, "not a database"),
        (["jobs"], {"db": "cut.db"}, "damaged"),
        (["jobs"], {"since": "01/02/2027"}, "not a date"),
    ],
)
def test_bad_arguments_get_a_message(paths, options, words):
    save(month(2))
    Path("cut.db").write_bytes((RECORDINGS / "fleet-1.db").read_bytes()[:9000])
    with pytest.raises(vapro.InputError, match=words):
        vapro.fleet(*paths, **options)
    assert not Path("typo.db").exists()
