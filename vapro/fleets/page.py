"""A fleet's page, which is one file that needs no network, and its short form for a notebook."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, runs

from .. import words
from ..errors import printable
from ..reports import html
from ..sorting import natural_order
from . import overview as wording
from .overview import Overview

TEMPLATES = Path(__file__).with_name("templates")
COLUMNS = 180
# What a cell shows, from the least to the most important.
STATES = {
    "No job": "#f6f7f8",
    "Not judged": "#e0e3e7",
    "Ran well": "#a9cbe3",
    "Slower than other hosts": "#e69f00",
    "Blamed by a job": "#9a3200",
}
DARK_STATES = dict(
    zip(STATES, ("#1d2227", "#394149", "#3d6685", "#c9a227", "#ff7a45"), strict=True)
)
# These keep the page of a large fleet to a few MB. Each host shows its latest bad and good jobs.
MAX_LISTED_JOBS, MIN_JOBS_A_HOST, MAX_JOBS_A_HOST = 40_000, 6, 200
MAX_NAME = 200
NOTEBOOK_HOSTS = 12


@dataclass
class TimeAxis:
    """If no job has a date, the jobs are put one after another."""

    start: float
    end: float
    is_dated: bool

    @classmethod
    def of(cls, overview: Overview) -> TimeAxis:
        if overview.span is None:
            return cls(0, max(overview.job_count, 1), is_dated=False)
        start, end = overview.span
        return cls(start, max(end, start + 1), is_dated=True)

    def column(self, time: Any) -> Array:
        return np.asarray(COLUMNS * (time - self.start) / (self.end - self.start))

    def cells(self, start: Any, end: Any) -> tuple[Array, Array]:
        """The first column of each span and the one after its last. None is empty."""
        first = np.floor(self.column(start)).clip(0, COLUMNS - 1).astype(int)
        return first, np.maximum(np.ceil(self.column(end)).clip(0, COLUMNS).astype(int), first + 1)

    @property
    def labels(self) -> list[str]:
        if not self.is_dated:
            return ["first job", "last job"]
        return [wording.moment(time) for time in np.linspace(self.start, self.end, 3)]


def _strips(overview: Overview, axis: TimeAxis) -> dict[str, dict[str, str]]:
    """For each host and colour, an SVG path of its cells."""
    table = overview.runs
    if axis.is_dated:
        table = table.dropna(subset="start_unix")
        whole = table.start_unix, table.start_unix + table.wall_s
        bad = table.bad_from.fillna(whole[0]), table.bad_until.fillna(whole[1])
    else:
        whole = bad = table.job, table.job + 1
    layers = [
        (table.job >= 0, whole),
        (table.is_judged, whole),
        (table.is_slow, bad),
        (table.is_blamed, bad),
    ]
    row, names = pd.factorize(table.host)
    state = np.zeros((len(names), COLUMNS), np.int8)
    for number, (is_shown, (start, end)) in enumerate(layers, 1):
        first, stop = axis.cells(start[is_shown], end[is_shown])
        changes = np.zeros((len(names), COLUMNS + 1), np.int64)
        np.add.at(changes, (row[is_shown], first), 1)
        np.add.at(changes, (row[is_shown], stop), -1)
        state[np.cumsum(changes, axis=1)[:, :COLUMNS] > 0] = number

    def path(is_filled: Array) -> str:
        spans = zip(*runs(is_filled), strict=True)
        return "".join(f"M{first} 0H{stop}V1H{first}z" for first, stop in spans)

    colours = list(enumerate(STATES.values()))[1:]
    return {
        name: {colour: path(cells == number) for number, colour in colours if number in cells}
        for name, cells in zip(names, state, strict=True)
    }


def _name(value: object) -> str:
    return printable(value[:MAX_NAME]) if isinstance(value, str) else ""


def _outcome(run: dict[str, Any]) -> str:
    slowdown = run["slowdown"]
    slower = f", {words.factor(slowdown)}x slower" if slowdown > 1 else ""
    if run["is_blamed"]:
        return f"blamed: {wording.cause_name(_name(run['cause']))}{slower}"
    if run["is_slow"]:
        return f"{words.factor(slowdown)}x slower than on other hosts"
    if run["is_compared"]:
        return f"ran well, in {slowdown:.2f}x the usual time"
    return "not blamed" if run["is_judged"] else "not judged"


def _job_lists(overview: Overview) -> dict[str, list[list[object]]]:
    """By host, the latest first. The last item of a row says whether it is a bad one."""
    table = overview.runs.assign(is_bad=overview.runs.is_blamed | overview.runs.is_slow)
    each = int(np.clip(MAX_LISTED_JOBS / len(overview.hosts), MIN_JOBS_A_HOST, MAX_JOBS_A_HOST))
    is_suspect = table.host.isin([host.host for host in overview.suspects])
    later = table.groupby(["host_number", "is_bad"]).cumcount(ascending=False)
    shown = table[later < np.where(is_suspect, MAX_JOBS_A_HOST, each) // 2]
    needed = ["host", "name", "user", "program", "start_unix", "wall_s", "host_count", "cause"]
    needed += ["slowdown", "is_blamed", "is_slow", "is_compared", "is_judged", "is_bad"]
    lists: dict[str, list[list[object]]] = {}
    for values in zip(*(shown[name].tolist()[::-1] for name in needed), strict=True):
        run = dict(zip(needed, values, strict=True))
        started = "" if np.isnan(run["start_unix"]) else wording.moment(run["start_unix"])
        names = [_name(run[name]) for name in ("name", "user", "program")]
        length = words.duration(run["wall_s"])
        row = [*names, started, length, run["host_count"], _outcome(run), run["is_bad"]]
        lists.setdefault(run["host"], []).append(row)
    return lists


@cache
def _templates() -> jinja2.Environment:
    """With the report's escaping and style."""
    return html._templates().overlay(loader=jinja2.FileSystemLoader([TEMPLATES, html.ASSETS]))


def _shared(overview: Overview) -> dict[str, Any]:
    axis = TimeAxis.of(overview)
    others = (host for host in overview.hosts if not host.suspect)
    return {
        "fleet": overview,
        "wording": wording,
        "axis": axis,
        "states": STATES,
        "dark": DARK_STATES,
        "columns": COLUMNS,
        "strips": _strips(overview, axis) if overview.hosts else {},
        # Neighbours stay together, so that a bad rack shows.
        "hosts": overview.suspects + sorted(others, key=lambda host: natural_order(host.host)),
    }


def page(overview: Overview) -> str:
    shared = _shared(overview)
    lists = _job_lists(overview) if overview.hosts else {}
    jobs = [lists[host.host] for host in shared["hosts"]]
    template = _templates().get_template("fleet.html")
    return template.render(**shared, jobs=jobs, version=metadata.version("vapro"))


def notebook_view(overview: Overview) -> str:
    """Without scripts, which a notebook drops until it is trusted."""
    template = _templates().get_template("fleet_notebook.html")
    return template.render(**_shared(overview), most=NOTEBOOK_HOSTS)
