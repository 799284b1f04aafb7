"""An exported table analyses as its source does, and Perfetto gets one aligned timeline."""

import csv
import json
from pathlib import Path

import pandas as pd
import pytest

import vapro
from harness import VAPRO, recorded, run, torch_ranks
from simulator import Fault, Simulation
from vapro.cli import cli


def export(source, target):
    cli.main(["export", str(source), "--to", target, "-o", f"out.{target}"], standalone_mode=False)
    return f"out.{target}"


def assert_same_findings(source):
    original = vapro.analyze(source).to_dict()
    assert original["findings"]
    for target in ("csv", "parquet"):
        again = vapro.analyze(export(source, target)).to_dict()
        assert (again["findings"], again["calls"]) == (original["findings"], original["calls"])


def test_an_mpi_recording(mpi):
    recorded([*mpi.launcher(2), mpi.build("paced.c"), "150", "sleep", "5"])
    assert_same_findings("run")
    table = pd.read_parquet("out.parquet")
    assert (table["name"] == "MPI_Allreduce").sum() == 300


def test_a_torch_recording():
    recorded(torch_ranks("train.py", "--fault=gc", "--steps=45", "--workers=1"))
    assert_same_findings("run")


def test_a_table_of_requests():
    Simulation("stencil", steps=60, faults=(Fault(),), skew_s=5).table().to_parquet("table")
    assert_same_findings("table")


def test_names_stay_text_in_a_spreadsheet():
    names = ["=1+1", "+x", "-x", "@x", "'x", "1-2", "007", 'a,"b"\nc']
    pd.DataFrame({"name": names, "duration": 1.0, "host": "=host"}).to_parquet("table")
    with open(export("table", "csv"), newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["event"] == "work"]
    assert [row["name"] for row in rows] == [f"'{name}" for name in names[:-1]] + names[-1:]
    assert rows[0]["host"] == "'=host"
    assert list(vapro.load("out.csv").events["name"]) == names


def test_perfetto():
    Simulation(steps=60, faults=(Fault(),), skew_s=5).table().to_parquet("table")
    events = json.loads(Path(export("table", "perfetto")).read_text())["traceEvents"]
    titles = {each["args"]["name"] for each in events if each["name"] == "process_name"}
    assert titles == {"findings"} | {f"rank {n} on node{n // 4}" for n in range(8)}
    ends = {e["pid"]: e["ts"] + e["dur"] for e in events if e["name"] == "allreduce"}
    assert max(ends.values()) == pytest.approx(min(ends.values()), abs=100)
    marked = [each for each in events if each.get("cat") == "finding"]
    assert len(marked) == 2 and marked[0]["args"]["ranks"] == [1]


def test_the_input_is_never_overwritten():
    Path("table").write_text("duration\n1\n")
    done = run([*VAPRO, "export", "table", "--to", "csv", "-o", "./table"], status=2)
    assert "also the input" in done.stderr and Path("table").read_text() == "duration\n1\n"
