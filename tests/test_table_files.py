"""Event tables as people save them give the clean table's result, or say why not."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import vapro
from harness import VAPRO, assert_survives_damage, run
from simulator import Fault, Simulation

TABLE = Simulation("pipeline", 4, 60, faults=(Fault(),)).table().dropna(axis=1, how="all")
CSV = TABLE.to_csv(index=False)
DATES = {c: pd.Timestamp("2026-03-01") + pd.to_timedelta(TABLE[c], "s") for c in ("start", "end")}
IN_MS = TABLE.drop(columns="end").assign(**{"Duration (ms)": (TABLE.end - TABLE.start) * 1e3})


def summary(source):
    findings = vapro.analyze(source).to_dict()["findings"]
    return [(f["kind"], f["ranks"], f["start_step"], round(f["lost_s"], 3)) for f in findings]


def parquet():
    return TABLE.set_index("rank").to_parquet()


SAVED = {
    "csv": lambda: CSV,
    "with its index": lambda: TABLE.to_csv(),
    "tabs": lambda: TABLE.to_csv(sep="\t", index=False),
    "spaces": lambda: TABLE.fillna({"peer": -1, "group": 0, "work": 0}).to_string(index=False),
    "decimal commas": lambda: TABLE.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": lambda: TABLE.to_csv(decimal=",", index=False),
    "BOM and CRLF": lambda: CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda: CSV.encode("utf-16"),
    "UTF-16 without a BOM": lambda: CSV.encode("utf-16-le"),
    "capitals": lambda: CSV.upper(),
    "a title and blank rows": lambda: "Run time, 2 March\n\n" + CSV.replace("\n", "\n\n,,,\n", 5),
    "joined files": lambda: CSV + CSV.splitlines()[0] + "\n",
    "a row of totals": lambda: (
        CSV + "Total," + TABLE.sum(numeric_only=True).to_frame().T.to_csv(header=False)
    ),
    "units": lambda: IN_MS.to_csv(index=False),
    "dates": lambda: TABLE.assign(**DATES).to_csv(index=False),
    "gzip": lambda: gzip.compress(CSV.encode()),
    "JSON Lines": lambda: TABLE.to_json(orient="records", lines=True),
    "parquet": parquet,
}


def save(content, name="table"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving(way):
    assert summary(save(SAVED[way]())) == summary(TABLE) != []


def test_a_file_for_each_rank():
    Path("run7").mkdir()
    for rank, rows in TABLE.groupby("rank"):
        rows.drop(columns="rank").to_csv(f"run7/job12.rank{rank}.csv", index=False)
    report = json.loads(run([*VAPRO, "analyze", "run7", "--json", "-"]).stdout)
    assert [each["ranks"] for each in report["findings"]] == [[1]]


def test_a_rank_is_never_guessed():
    with pytest.raises(vapro.InputError, match="add a `rank` column"):
        vapro.load(save("duration\n1\n", "a.csv"), save("duration\n1\n", "b.csv"))


def test_a_cut_file_is_read_as_far_as_it_goes():
    trace = vapro.load(save(CSV[: CSV.rindex("\n", 0, -1) + 12]))
    assert len(trace.events) == len(TABLE) - 1 and "middle of a row" in trace.warnings[0]


@pytest.mark.parametrize(
    "content, message",
    [
        ("rank,duration\n0,1\n0,fast\n", "duration is 'fast' in line 3"),
        ("rank,duration\n0,1,5\n", "line 2 has more fields"),
        ('rank,duration\n0,"1,500"\n', "decimals or thousands"),
        ("rank,duration\n0.5,1\n", "whole numbers"),
        ("rank,start,end\n0,2,1\n", "ends before it starts"),
        ("rank,duration\n", "no rows"),
        ('{"duration": 1}\n{oops\n{"duration": 1}\n', "line 2 is not JSON"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
)
def test_bad_tables_name_the_cause(content, message):
    with pytest.raises(vapro.InputError, match=f"^table: .*{message}"):
        vapro.load(save(content))


def test_transfers_beside_other_rows_are_posts_and_waits():
    rows = [
        ("solve", "compute", 0, 2),
        ("allreduce", "communication", 0, 3),
        ("b", "compute", 3, 4),
    ]
    events = vapro.load(pd.DataFrame(rows, columns=["name", "kind", "start", "end"])).events
    assert list(zip(events.name, events.start, events.end, strict=True)) == [
        ("allreduce", 0, 0),
        ("solve", 0, 2),
        ("allreduce", 2, 3),
        ("b", 3, 4),
    ]


@pytest.mark.parametrize("way", SAVED)
def test_damage_gives_a_result_or_a_message(way):
    content = Path(save(SAVED[way]())).read_bytes()
    assert_survives_damage(content if way in ("gzip", "parquet") else content[:3000], "table", 10)
