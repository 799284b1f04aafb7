"""Event tables as DataFrames."""

import numpy as np
import pandas as pd
import pytest

import vapro
from simulator import Fault, Simulation

TABLE = Simulation(ranks=4, steps=100, faults=(Fault(),)).table()
DURATION = TABLE.end - TABLE.start


def dated(seconds):
    return pd.Timestamp("2026-03-01 12:00") + pd.to_timedelta(seconds, unit="s")


FORMS = {
    "durations only": TABLE.drop(columns=["start", "end"]).assign(duration=DURATION),
    "milliseconds": TABLE.drop(columns="end").assign(duration_ms=DURATION * 1e3),
    "unit in brackets": TABLE.drop(columns="end").assign(**{"Time (us)": DURATION * 1e6}),
    "capitals": TABLE.rename(columns=str.upper),
    "dates": TABLE.assign(start=dated(TABLE.start), end=dated(TABLE.end)),
    "unix times": TABLE.assign(start=TABLE.start + 1.8e9, end=TABLE.end + 1.8e9),
    "numbers as text": TABLE.astype({"rank": str, "start": str}),
    "blank rows": TABLE.reindex(range(-3, len(TABLE))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_finding(form):
    (expected,) = vapro.analyze(TABLE).to_dict()["findings"]
    (finding,) = vapro.analyze(FORMS[form]).to_dict()["findings"]
    assert finding["ranks"] == expected["ranks"] == [1]
    assert finding["lost_s"] == pytest.approx(expected["lost_s"], rel=0.02)


@pytest.mark.parametrize(
    "table, message",
    [
        (TABLE.drop(columns="end"), "no times"),
        (TABLE.iloc[:0], "no rows"),
        (TABLE.assign(end=TABLE.start - 1), "ends before it starts"),
        (TABLE.assign(end="soon"), "'soon'.*number"),
        (TABLE.assign(rank=np.nan), "rank"),
        (TABLE.assign(rank=-1), "whole numbers"),
        (TABLE.assign(kind="gpu"), "'gpu'"),
        (TABLE.assign(END=1), "two columns"),
    ],
)
def test_a_bad_table_names_its_fault(table, message):
    with pytest.raises(vapro.InputError, match=message):
        vapro.analyze(table)


def test_the_callers_table_and_trace_are_left_alone():
    table = TABLE.copy()
    trace = vapro.load(table)
    events = trace.events
    assert vapro.analyze(trace).to_dict() == vapro.analyze(trace).to_dict()
    pd.testing.assert_frame_equal(table, TABLE)
    pd.testing.assert_frame_equal(trace.events, events)


def test_names_stay_text_in_the_summary():
    table = TABLE.assign(host="[red]\x1b[2J\nx").replace({"name": {"solve": "\x1b]0;title\x07"}})
    summary = repr(vapro.analyze(table))
    assert "\x1b" not in summary and "\x07" not in summary
    assert r"[red]\x1b[2J\nx" in summary


def test_the_summary_fits_a_screen_however_much_went_wrong():
    faults = [
        Fault(ranks=(r,), window=(r / 12, (r + 0.8) / 12), factor=2 + r) for r in range(2, 12)
    ]
    report = vapro.analyze(Simulation(ranks=64, faults=faults).table())
    lines = repr(report).splitlines()
    assert len(report.findings) == 10
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert lines[0].startswith("vapro: variance")


def test_ranks_without_rows_are_pointed_out():
    summary = repr(vapro.analyze(TABLE[TABLE["rank"] != 2]))
    assert "4 ranks" in summary and "No events from rank 2" in summary
