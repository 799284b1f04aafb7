"""Tables whose numbers can be read in two ways give the clean result, or name the doubt."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vapro
from harness import assert_survives_damage

RANKS, STEPS = 4, 60


def timings(step_s=1.2):
    """Rank 2 is slow for a third of the run, and the others wait for it."""
    solve = np.random.default_rng(1).normal(step_s, step_s / 100, (STEPS, RANKS))
    solve[20:40, 2] *= 1.8
    lengths = solve.max(axis=1) + 0.1
    begins = np.cumsum(lengths) - lengths
    rows = [
        row
        for (step, rank), own in np.ndenumerate(solve)
        for row in (
            (rank, step, "solve", "compute", begins[step], own),
            (rank, step, "allreduce", "communication", begins[step] + own, lengths[step] - own),
        )
    ]
    return pd.DataFrame(rows, columns=["rank", "step", "name", "kind", "start", "duration"])


CLEAN = timings()
END = CLEAN.start + CLEAN.duration
NO_START = CLEAN.drop(columns="start")
NO_TIMES = NO_START.drop(columns="duration")
IN_MS = NO_TIMES.assign(duration_ms=(CLEAN.duration * 1e3).round().astype(int))
SOLVES = CLEAN[CLEAN["name"] == "solve"]
LOST_S = 20 * 0.8 * 1.2
CSV = CLEAN.to_csv(index=False)


def save(content, name="table"):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_clean(source, lost_s=LOST_S, wall_s=None):
    report = vapro.analyze(source).to_dict()
    assert [(f["kind"], f["ranks"]) for f in report["findings"]] == [("degradation", [2])]
    assert report["lost_s"] == pytest.approx(lost_s, rel=0.05)
    assert report["wall_s"] == pytest.approx(wall_s or END.max(), rel=0.02)
    return report


def of_day(seconds, form="%H:%M:%S.%f", first="23:59:30"):
    return (pd.Timestamp(f"2026-03-01 {first}") + pd.to_timedelta(seconds, "s")).dt.strftime(form)


def prefixed(text, prefix, ranks=None):
    lines = text.splitlines()
    writers = ranks or [0] * len(lines)
    return "".join(f"{prefix.format(n)}{line}\n" for n, line in zip(writers, lines, strict=True))


def grouped(mark):
    return IN_MS.assign(duration_ms=[f"{n:,}".replace(",", mark) for n in IN_MS.duration_ms])


def with_row(table, **cells):
    return pd.concat([table, pd.DataFrame([cells])], ignore_index=True)


def with_step_totals():
    totals = NO_START.groupby(["step", "rank"], as_index=False).duration.sum().assign(name="total")
    return pd.concat([NO_START, totals]).sort_values(["step", "rank"], kind="stable")


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return content.getvalue()


def stamped(times, **more):
    return SOLVES[["rank", "step"]].assign(**{"time": times, "step_time": SOLVES.duration} | more)


UNRANKED = CLEAN.drop(columns="rank")
WRITERS = [0, *CLEAN["rank"]]
WRITTEN = {
    "midnight": lambda: CLEAN.assign(start=of_day(CLEAN.start)),
    "midnight, with ends": lambda: NO_TIMES.assign(start=of_day(CLEAN.start), end=of_day(END)),
    "midnight, shuffled": lambda: CLEAN.assign(start=of_day(CLEAN.start)).sample(
        frac=1, random_state=0
    ),
    "midnight, in AM and PM": lambda: CLEAN.assign(start=of_day(CLEAN.start, "%I:%M:%S.%f %p")),
    "epoch in ms": lambda: CLEAN.assign(start=1.8e12 + CLEAN.start * 1e3),
    "epoch in us": lambda: NO_TIMES.assign(
        start=1.7e15 + CLEAN.start * 1e6, end=1.7e15 + END * 1e6
    ),
    "epoch in ns": lambda: CLEAN.assign(start=(1.6e18 + CLEAN.start * 1e9).astype(int)),
    "epoch and lengths in ms": lambda: CLEAN.assign(
        start=1.8e12 + CLEAN.start * 1e3, duration=CLEAN.duration * 1e3
    ),
    "thousands in points": lambda: grouped(".").to_csv(index=False, sep=";"),
    "thousands in points, with tabs": lambda: grouped(".").to_csv(index=False, sep="\t"),
    "thousands in points, beside times of day": lambda: (
        grouped(".").assign(start=of_day(CLEAN.start)).to_csv(index=False, sep=";")
    ),
    "thousands in spaces": lambda: grouped("\u202f").to_csv(index=False, sep=";"),
    "thousands in apostrophes": lambda: grouped("'"),
    "thousands in commas": lambda: grouped(","),
    "srun": lambda: prefixed(CSV, "{:2}: ") + "srun: job finished\n",
    "torchrun": lambda: prefixed(CSV, "[rank{}]:"),
    "pdsh": lambda: prefixed(CSV, "node-{}: "),
    "mpirun gives the rank": lambda: prefixed(
        UNRANKED.to_csv(index=False), "[1,{}]<stdout>:", WRITERS
    ),
    "srun gives the rank in JSON": lambda: prefixed(
        UNRANKED.to_json(orient="records", lines=True), "{}: ", WRITERS[1:]
    ),
    "a timestamp at the start": lambda: stamped(1.8e9 + SOLVES.start),
    "a timestamp at the end": lambda: stamped(1.8e12 + END[SOLVES.index] * 1e3),
    "only step times": lambda: NO_TIMES.assign(step_time=CLEAN.duration),
    "a date": lambda: stamped(of_day(SOLVES.start, "%Y-%m-%d %H:%M:%S.%f")),
    "a time of day": lambda: stamped(of_day(SOLVES.start)),
    "a running total beside step times": lambda: stamped(SOLVES.start),
    "a running total": lambda: NO_TIMES.assign(time=END),
    "a running total, newest first": lambda: NO_TIMES.assign(time=END).sort_values(
        "step", ascending=False, kind="stable"
    ),
    "a clock from zero": lambda: NO_TIMES.assign(time=CLEAN.start),
    "a total for each name": lambda: NO_TIMES.assign(
        time=CLEAN.groupby(["rank", "name"]).duration.cumsum()
    ),
    "durations named time": lambda: NO_TIMES.assign(time=CLEAN.duration, step_time="n/a"),
    "totals without a label": lambda: with_row(NO_START, duration=CLEAN.duration.sum()),
    "totals and means": lambda: with_row(
        with_row(NO_START, rank="Total", duration=400), rank="Average", duration=0.8
    ),
    "totals in JSON": lambda: with_row(NO_START, name="TOTAL", duration=400).to_json(
        orient="records", lines=True
    ),
    "totals in Parquet": lambda: with_row(NO_START, name="sum", duration=400).to_parquet(),
    "a total for each step": with_step_totals,
    "a workbook": lambda: workbook(notes=pd.DataFrame({"by": ["me"]}), timings=CLEAN),
}


@pytest.mark.parametrize("way", WRITTEN)
def test_ways_of_writing(way):
    assert_clean(save(WRITTEN[way]()))


@pytest.mark.parametrize(
    "way",
    [
        "midnight",
        "epoch and lengths in ms",
        "thousands in points",
        "mpirun gives the rank",
        "srun gives the rank in JSON",
        "a running total",
        "totals and means",
        "totals in Parquet",
    ],
)
def test_a_large_table_is_read_as_a_small_one(way, monkeypatch):
    monkeypatch.setattr("vapro.readers.text.HEAD_BYTES", 500)
    monkeypatch.setattr("vapro.readers.tables.files.BLOCK_SIZE", 4000)
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 200)
    monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    trace = vapro.load(save(WRITTEN[way]()))
    assert "windows" in repr(trace)
    assert_clean(trace)


def test_a_bad_cell_in_a_later_block_is_found_by_its_line(monkeypatch):
    monkeypatch.setattr("vapro.readers.text.HEAD_BYTES", 500)
    monkeypatch.setattr("vapro.readers.tables.files.BLOCK_SIZE", 4000)
    table = CLEAN.astype({"duration": object}).assign(name=CLEAN["name"] + ',\n"x"')
    assert_clean(save(table))
    table = CLEAN.astype({"duration": object})
    table.loc[400, "duration"] = "slow"
    with pytest.raises(vapro.InputError, match="'slow' in line 402"):
        vapro.load(save(table))


def test_times_of_day_over_several_days():
    table = timings(step_s=3000)
    wall_s = (table.start + table.duration).max()
    assert wall_s > 2 * 86400
    assert_clean(save(table.assign(start=of_day(table.start))), 20 * 0.8 * 3000, wall_s)


def test_files_that_begin_on_both_sides_of_midnight():
    table = CLEAN.assign(start=of_day(CLEAN.start, first="23:59:59"), host="node")
    late = table[(table["rank"] == 3) & (table.step > 0)]
    files = [save(table[table["rank"] < 3], "a.csv"), save(late, "b.csv")]
    assert vapro.load(files).events.end.max() == pytest.approx(END.max(), abs=0.01)


def test_a_series_of_timestamps():
    own = END[(CLEAN["rank"] == 0) & (CLEAN["name"] == "allreduce")]
    trace = vapro.load(save(pd.DataFrame({"step": range(STEPS), "time": 1.8e9 + own})))
    assert trace.events.duration.tolist() == pytest.approx(np.diff(own), abs=1e-5)
    assert "`time` is a timestamp" in trace.warnings[0]


def test_durations_that_grow_stay_durations():
    trace = vapro.load(save(pd.DataFrame({"time": np.linspace(1, 2, 50)})))
    assert trace.events.duration.sum() == pytest.approx(75)
    assert "`time` rises in every row" in trace.warnings[0]


def test_a_lone_column_with_its_sum_below():
    times = SOLVES.duration.round(3)
    trace = vapro.load(save(pd.DataFrame({"duration": [*times, times.sum()]})))
    assert len(trace.events) == len(times) and "total" in trace.warnings[0]


def test_three_decimals_are_not_thousands():
    table = NO_START.assign(duration=[f"{each + 1:.3f}" for each in CLEAN.duration])
    events = vapro.load(save(table.to_csv(index=False, sep=";"))).events
    assert events.duration.sum() == pytest.approx((CLEAN.duration + 1).sum(), rel=1e-3)


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "<")
    return content.getvalue()


@pytest.mark.parametrize(
    "content, message",
    [
        (CLEAN.assign(start=5e13 + CLEAN.start * 1e9), "start is .* name its unit"),
        ("step;duration_ms\n1;1.215\n2;1.217\n", "duration_ms is .* decimals or thousands"),
        (NO_TIMES.assign(time=1.8e9 + END), "`time` is a timestamp"),
        ("a: step,duration\na: 1,2\nb: 1,2\n", "several hosts"),
        (archive("mimetype", "content.xml"), "OpenDocument.* save it as CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "Excel spreadsheet; save it as CSV"),
        (archive("xl/workbook.xml", "other"), "damaged spreadsheet"),
        (workbook(notes=pd.DataFrame({"by": ["me"]})), "spreadsheet with no header"),
    ],
    ids=range(8),
)
def test_doubts_are_named(content, message):
    with pytest.raises(vapro.InputError, match=f"^table: .*{message}"):
        vapro.load(save(content))


def test_spreadsheets_and_metrics_give_way_to_a_table_beside_them():
    Path("job").mkdir()
    save(CLEAN, "job/times.csv"), save(workbook(copy=CLEAN), "job/times.xlsx")
    save(WRITTEN["only step times"](), "job/metrics.csv")
    assert "(metrics.csv, times.xlsx)" in assert_clean("job")["warnings"][0]


@pytest.mark.parametrize("way", WRITTEN)
def test_damage_gives_a_result_or_a_message(way):
    content = Path(save(WRITTEN[way]())).read_bytes()
    is_binary = content.startswith((b"PK", b"PAR1"))
    assert_survives_damage(content if is_binary else content[:3000], "table", 4, seed=len(way))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("dropped", [[], ["step"]])
def test_names_under_another_header_are_found(dropped, large, monkeypatch):
    if large:
        monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 200)
        monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    table = CLEAN.rename(columns={"name": "phase"}).drop(columns=dropped).assign(job="a")
    report = assert_clean(save(table))
    assert report["findings"][0]["site"] == "solve"
    assert any("`phase` was read as the name" in text for text in report["warnings"])


@pytest.mark.parametrize("dropped", [[], ["step"]])
def test_a_label_for_the_slow_rows_is_no_name(dropped):
    table = CLEAN[CLEAN.name == "solve"].drop(columns=["name", "kind", *dropped])
    report = vapro.analyze(table.assign(status=np.where(table.duration > 2, "slow", "ok")))
    assert [each["ranks"] for each in report.to_dict()["findings"]] == [[2]]
    assert not any("`status`" in text for text in report.to_dict()["warnings"])


@pytest.mark.parametrize("large", [False, True])
def test_unix_times_give_the_job_a_date(large, monkeypatch):
    if large:
        monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 200)
        monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    report = assert_clean(save(CLEAN.assign(start=CLEAN.start + 1.7e9)))
    assert report["start_unix"] == pytest.approx(1.7e9, abs=0.01)
    assert assert_clean(save(CLEAN))["start_unix"] is None


@pytest.mark.parametrize("name", ["allreduce", "MPI_Allreduce", "grads-all-reduce", "Barrier"])
def test_without_kinds_the_ranks_that_wait_in_a_collective_are_not_blamed(name):
    table = CLEAN.drop(columns="kind").replace({"name": {"allreduce": name}})
    report = assert_clean(save(table))
    assert any("read as communication" in text for text in report["warnings"])


@pytest.mark.parametrize("name", ["gather_fields", "reduce", "mpi_solver", "resend", "commute"])
def test_computation_with_a_similar_name_stays_computation(name):
    table = CLEAN[CLEAN.name == "solve"].drop(columns="kind").assign(name=name)
    (finding,) = vapro.analyze(table).to_dict()["findings"]
    assert (finding["ranks"], finding["category"]) == ([2], "compute")
