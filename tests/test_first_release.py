"""A program that was written for the first release (commit 6ef1a7b) still works.

It uses only what that release documented, and passes on that release too. So add nothing newer.
`recordings/first-release` holds what that release wrote for the recording `format-1`.
"""

import inspect
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import vapro
import vapro.cli
from harness import KEPT, VAPRO, run

WRITTEN = KEPT.with_name("first-release")
READING = {"launch": None, "pattern": None, "columns": None}
KEYWORDS = {
    "load": READING,
    "analyze": READING | dict.fromkeys(["ranks", "start_s", "end_s", "thresholds"]),
    "compare": READING | {"thresholds": None},
    "section": {"work": None},
}
TABLES = {
    "fragments": "site category rank count baseline_s mean_s excess_s cluster",
    "clusters": "cluster site category ranks count work baseline_s mean_s slow_share excess_s",
    "scores": "rank host compute communication io excess_s waiting_s",
    "graph": "source target count total_s mean_s excess_s",
}
EVENT_COLUMNS = (
    "rank host thread start end duration name kind work count step function location path"
)
OPTIONS = {
    "run": "-o --no-report --live --on-finding --prometheus",
    "exec": "-o",
    "watch": "--json --on-finding --prometheus --plain --stay",
    "analyze": "--launch --pattern --column --json --html --check --threshold --ranks --start "
    "--end --mpi",
    "compare": "--launch --pattern --column --json --html --check --threshold",
    "export": "--launch --pattern --column --to -o",
    "demo": "-o",
    "doctor": "--include-dir --library",
}
GAUGES = "watching updated_timestamp_seconds wall_seconds lost_seconds open_findings"
GAUGES += " finding_lost_seconds finding_slowdown"
MARKED_PROGRAM = """
import vapro

@vapro.section("decorated")
def decorated():
    pass

for _ in range(10):
    with vapro.section("sweep", work=64):
        decorated()
"""


@pytest.fixture(scope="module")
def report():
    return vapro.analyze(KEPT)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `vapro` in this process, which saves its start-up. Gives its status and output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["vapro", *map(str, arguments)])
        status = 0
        try:
            vapro.cli.main()
        except SystemExit as end:
            status = end.code
        return status, capsys.readouterr().out

    return call


def written(name):
    return json.loads((WRITTEN / name).read_text())


def assert_has_the_fields(now, then, path="report"):
    """Every old field is there, and has the same type if it had a value."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert name in now, f"{path}.{name}"
            assert_has_the_fields(now[name], value, f"{path}.{name}")
    elif isinstance(then, list):
        assert isinstance(now, list), path
        for new, old in zip(now, then, strict=False):
            assert_has_the_fields(new, old, f"{path}[]")
    elif then is not None:
        assert isinstance(now, int | float if isinstance(then, float) else type(then)), path


def assert_same_diagnosis(now):
    then = written("report.json")
    for field in ("schema", "verdict", "ranks", "missing_ranks", "calls"):
        assert now[field] == then[field]
    assert now["wall_s"] == pytest.approx(then["wall_s"])
    new, old = now["findings"][0], then["findings"][0]
    for field in ("kind", "category", "cause", "ranks", "hosts"):
        assert new[field] == old[field]
    for field in ("start_s", "end_s", "slowdown", "lost_s"):
        assert new[field] == pytest.approx(old[field], rel=0.1)


@pytest.mark.parametrize("name", KEYWORDS)
def test_functions_keep_their_keywords_and_defaults(name):
    parameters = inspect.signature(getattr(vapro, name)).parameters
    assert {each: parameters[each].default for each in KEYWORDS[name]} == KEYWORDS[name]


def test_a_report_keeps_its_fields(report):
    then = written("report.json")
    assert isinstance(report, vapro.Report) and report.verdict == then["verdict"]
    assert_has_the_fields(report.to_dict(), then)
    assert_same_diagnosis(report.to_dict())
    assert set(then["findings"][0]) <= set(report.findings)
    for name, columns in TABLES.items():
        assert len(getattr(report, name)[columns.split()])
    assert "rank 1" in str(report)
    assert report.to_html("page.html") == Path("page.html").read_text()


@pytest.mark.parametrize("name", ["format-1-mpi", "format-1-torch"])
def test_other_reports_keep_their_fields(name):
    folder = KEPT.with_name(name)
    then = json.loads((folder / "report.json").read_text())
    assert_has_the_fields(vapro.analyze(folder).to_dict(), then)


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("heatmap", {"category": "compute"}),
        ("timeline", {"ranks": [1], "start_s": 0.5, "end_s": 1}),
        ("distribution", {"finding": 0}),
        ("breakdown", {"finding": 0}),
        ("graph", {}),
    ],
)
def test_figures_keep_their_arguments(report, name, arguments):
    axes = Figure().subplots()
    assert getattr(report.plot, name)(ax=axes, **arguments) is axes
    assert axes.has_data() or axes.texts


def test_a_trace_keeps_its_fields():
    trace = vapro.load(*sorted(KEPT.glob("*.vapro")), launch=1)
    assert isinstance(trace, vapro.Trace)
    assert (trace.calls, trace.warnings) == (written("report.json")["calls"], [])
    assert trace.events[EVENT_COLUMNS.split()]["count"].sum() == sum(trace.calls.values())
    assert_same_diagnosis(vapro.analyze(trace, thresholds={"min_cost": 0.05}).to_dict())
    assert [1] not in vapro.analyze(trace, ranks=[0], start_s=0, end_s=1).findings.ranks.tolist()


def test_tables_and_logs_are_read_with_the_same_options(command):
    latency = [10] * 40 + [20] * 20 + [10] * 40
    table = pd.DataFrame({"step": range(100), "Latency": latency})
    table.to_csv("times.csv", index=False)
    Path("job.log").write_text("".join(f"at {n} took {ms}\n" for n, ms in enumerate(latency)))
    pattern = r"at (?P<step>\d+) took (?P<duration_ms>\d+)"
    reports = [
        vapro.analyze(table, columns={"duration_ms": "Latency"}).to_dict(),
        vapro.analyze("job.log", pattern=pattern).to_dict(),
    ]
    for source in (
        ["times.csv", "--column=duration_ms=Latency"],
        ["job.log", "--pattern", pattern],
    ):
        reports.append(json.loads(command("analyze", *source, "--json", "-")[1]))
    for each in reports:
        (finding,) = each["findings"]
        assert (finding["start_step"], finding["end_step"]) == (40, 59)
        assert finding["lost_s"] == pytest.approx(0.2, rel=0.05)


def test_bad_input_is_a_value_error_and_status_2(command):
    with pytest.raises(vapro.InputError, match="absent") as refusal:
        vapro.load("absent")
    assert isinstance(refusal.value, ValueError)
    assert command("analyze", "absent")[0] == 2


@pytest.mark.parametrize("name", OPTIONS)
def test_commands_keep_their_options(command, name):
    status, text = command(name, "--help")
    assert status == 0 and set(OPTIONS[name].split()) <= set(text.split())


def test_analyze_writes_its_files_and_is_a_gate(command):
    narrowed = ["--launch", 1, "--ranks", "0-1", "--start", 0, "--end", 100]
    files = ["--json", "out.json", "--html", "out.html"]
    assert command("analyze", KEPT, *narrowed, *files)[0] == 0
    assert_same_diagnosis(json.loads(Path("out.json").read_text()))
    assert "<html" in Path("out.html").read_text()
    assert command("analyze", KEPT, "--check")[0] == 1
    assert command("analyze", KEPT, "--check", "--threshold", "min_cost=0.9")[0] == 0


def test_a_comparison_keeps_its_fields(command):
    for name in ("before", "after"):
        shutil.copytree(KEPT, name)
    status, text = command("compare", "before", "after", "--json", "-")
    assert status == 0 and json.loads(text) == vapro.compare("before", "after").to_dict()
    assert_has_the_fields(json.loads(text), written("comparison.json"))
    assert [each["name"] for each in json.loads(text)["runs"]] == ["before", "after"]


@pytest.mark.parametrize("export", [WRITTEN / "export.csv.gz", KEPT.with_name("export-1.parquet")])
def test_its_exported_tables_give_the_same_diagnosis(export):
    assert_same_diagnosis(vapro.analyze(export).to_dict())


def test_exports_keep_their_columns(command):
    for target in ("csv", "parquet", "perfetto"):
        assert command("export", KEPT, "--to", target, "-o", target)[0] == 0
    then = pd.read_csv(WRITTEN / "export.csv.gz")
    for now in (pd.read_csv("csv"), pd.read_parquet("parquet")):
        assert set(then) <= set(now)
        assert now["count"].sum() == then["count"].sum()
    names = {each["name"] for each in json.loads(Path("perfetto").read_text())["traceEvents"]}
    assert "MPI_Allreduce" in names


def test_the_watcher_keeps_its_fields_and_gauges():
    run([*VAPRO, "watch", KEPT, "--plain", "--json", "lines", "--prometheus", "gauges"])
    first = json.loads(Path("lines").read_text().splitlines()[0])
    assert_has_the_fields(first, written("report.json")["findings"][0])
    for name in GAUGES.split():
        assert f"\nvapro_{name}{{" in Path("gauges").read_text()


@pytest.mark.parametrize("start", [["run", "--no-report"], ["exec"]])
def test_a_program_with_sections_is_recorded(start):
    run([*VAPRO, *start, "-o", "run", "--", sys.executable, "-c", MARKED_PROGRAM])
    events = vapro.load("run").events
    assert {"sweep", "decorated"} <= set(events.function)
    assert (events.work == 64).sum() >= 10
