"""Finds the steps' lines and the marks in a log, block by block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array

from .application import BATCH, CRASH, HANG, START, Application
from .fields import numbers, values_of
from .lines import (
    NO_RANK,
    Block,
    Texts,
    any_of,
    blocks,
    groups_of,
    in_parallel,
    ranks_of,
    rows_with,
)
from .thermo import Header, table_points, with_headers

# A longer line is a dump of settings, in which any word may occur.
MAX_MARK = 300
MAX_QUOTED = 120


@dataclass
class Found:
    """Both tables have a `line` and a `rank`, and are in the order of the file."""

    points: pd.DataFrame  # the steps' lines, with a column for each group
    marks: pd.DataFrame  # with a `name`, a `timestamp` if they need one, and a crash's `text`


def _fields(lines: Texts, application: Application) -> dict[str, Texts]:
    return {
        name: texts
        for pattern in application.fields
        for name, texts in groups_of(lines, pattern).items()
    }


def find_marks(block: Block, application: Application, step_rows: Array) -> pd.DataFrame:
    any_mark = any_of(application.all_marks.values())
    if not block.has(any_mark):
        return pd.DataFrame()
    rows = rows_with(block.lines, any_mark)
    lines = block.lines.take(rows)
    names, found = [], [np.zeros(0, np.int64)]
    for name, pattern in application.all_marks.items():
        own = rows_with(lines, pattern)
        if name in application.interludes and name not in application.marks:
            own = np.intersect1d(own, rows_with(lines, rf"^.{{0,{MAX_MARK}}}$"))
            own = own[~np.isin(rows[own], step_rows)]  # these may give the last validation's loss
        found.append(own)
        names += [name] * len(own)
    own = np.concatenate(found)
    lines = lines.take(own)
    marks = pd.DataFrame(
        {"line": block.first + rows[own], "rank": ranks_of(lines), "name": np.array(names, object)}
    )
    times = values_of(_fields(lines, application)) if START in application.marks else {}
    marks["timestamp"], marks["text"] = times.get("timestamp", np.nan), ""
    if BATCH in application.marks:
        marks["batch"] = numbers(groups_of(lines, application.marks[BATCH])["batch"])
    if len(quoted := np.flatnonzero(marks["name"].isin((CRASH, HANG)))):
        texts = [text.strip()[:MAX_QUOTED] for text in lines.take(quoted).to_pylist()]
        marks.loc[quoted.tolist(), "text"] = texts
    return marks.sort_values("line", kind="stable")


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Empty ones would change the columns' types."""
    if filled := [each for each in tables if len(each)]:
        return pd.concat(filled, ignore_index=True)
    lines = np.zeros(0, np.int64)
    return pd.DataFrame({"line": lines, "rank": NO_RANK, "name": "", "timestamp": np.nan})


def _search(application: Application, block: Block) -> Found:
    if "(?P<" in application.line:
        groups = groups_of(block.lines, application.line)
        rows = np.flatnonzero(np.asarray(next(iter(groups.values())).is_valid()))
    elif application.line:
        groups, rows = {}, rows_with(block.lines, application.line)
    else:
        groups, rows = {}, np.zeros(0, np.int64)
    if application.unless:
        rows = np.delete(rows, rows_with(block.lines.take(rows), application.unless))
    lines = block.lines.take(rows)
    groups = {name: texts.take(rows) for name, texts in groups.items()}
    columns = values_of(groups | _fields(lines, application))
    points = pd.DataFrame({"line": block.first + rows, "rank": ranks_of(lines), **columns})
    return Found(points, find_marks(block, application, rows))


def _search_tables(application: Application, headed: tuple[Block, list[Header]]) -> Found:
    marks = find_marks(headed[0], application, np.zeros(0, np.int64))
    return Found(joined(table_points(*headed)), marks)


def scan(path: Path, application: Application, warnings: list[str]) -> Iterator[Found]:
    source = blocks(path, warnings)
    if application.has_tables:
        headed = with_headers(source, application.line)
        return in_parallel(partial(_search_tables, application), headed)
    return in_parallel(partial(_search, application), source)
