"""An event table as columns of numbers, with its texts as codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Kind

from ...errors import InputError
from ..rows import Rows
from .columns import COUNTS, SPENT
from .links import pattern_of

KINDS = {"compute": Kind.WORK, "communication": Kind.BLOCKING, "io": Kind.FILE, "input": Kind.INPUT}
KIND_ALIASES = {"": "compute", "computation": "compute", "comm": "communication", "i/o": "io"}
EVIDENCE = (*SPENT, *COUNTS)
# Columns whose codes are places in a list of their values.
LISTED = ("site", "thread", "host", "role", "group", "path")
# What an empty cell stands for.
DEFAULTS = {"work": 0.0, "count": 1, "peer": -1, "root": -1, "group_size": -1, "request": -1}
DEFAULTS |= {"step": np.nan, **dict.fromkeys(EVIDENCE, np.nan)}
LONGEST_S = 1e10


def _texts(table: pd.DataFrame, name: str, default: str) -> tuple[Array, list[str]]:
    """A column as codes into its distinct values."""
    if name not in table:
        return np.zeros(len(table), np.int64), [default]
    column = table[name]
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    values: Any
    if is_coded:
        codes, values = column.cat.codes.to_numpy(np.int64), column.cat.categories.to_numpy(object)
    else:
        codes, values = pd.factorize(column)
    # An empty cell has the code -1, and so the last place.
    spelled = np.array([*(str(each) or default for each in values), default], object)
    is_used = np.zeros(len(spelled), bool)
    is_used[codes] = is_used[-1] = True
    again, names = pd.factorize(np.where(is_used, spelled, default))
    is_same = np.array_equal(again, np.arange(len(again))) and codes.min(initial=0) >= 0
    return codes if is_same else again[codes], list(names)


def _kinds(table: pd.DataFrame, source: str) -> Array:
    codes, names = _texts(table, "kind", "compute")
    names = [KIND_ALIASES.get(name.lower(), name.lower()) for name in names]
    if unknown := set(names) - set(KINDS):
        raise InputError(f"{source}: kind {min(unknown)!r} is not one of {', '.join(KINDS)}")
    return np.array([KINDS[name] for name in names], np.int8)[codes]


def _digests(table: pd.DataFrame, name: str) -> Array:
    """Numbers that are equal for equal texts in any table, and -1 for none."""
    codes, values = _texts(table, name, "")
    digests = (pd.util.hash_array(np.array(values, object)) >> np.uint64(1)).astype(np.int64)
    digests[values.index("")] = -1
    return np.asarray(digests[codes])


def _numbers(table: pd.DataFrame, name: str) -> Array:
    values = table[name].to_numpy(float).clip(-(2.0**62), 2.0**62)
    values[np.isnan(values)] = DEFAULTS[name]
    return np.asarray(values)


def column(rows: Rows, name: str) -> Array:
    """With its default, if the table lacks it."""
    return rows[name] if name in rows else np.full(len(rows["rank"]), DEFAULTS.get(name, 0))


def check_span(longest_s: float, span_s: float, source: str) -> None:
    if not max(longest_s, span_s) < LONGEST_S:
        raise InputError(f"{source}: its times span centuries; check them and their unit")


@dataclass
class Coded:
    """The rows always have `rank`, `duration`, `site`, `kind` and `pattern`.

    A `start` that was a date is in whole nanoseconds.
    """

    rows: Rows
    values: dict[str, list[Any]]  # of the `LISTED` columns. A site is a name and a kind.

    @classmethod
    def of(cls, table: pd.DataFrame, source: str) -> Coded:
        """The table is one that `tidy` gave."""
        rank = table["rank"].to_numpy(np.int64) if "rank" in table else np.zeros(len(table), int)
        kind, (name, names) = _kinds(table, source), _texts(table, "name", "step")
        rows = {"rank": rank, "duration": table.duration.to_numpy(float), "kind": kind}
        if "start" in table:
            start = table.start.to_numpy()
            rows["start"] = (
                start.astype("M8[ns]").view(np.int64)
                if start.dtype.kind == "M"
                else start.astype(float, copy=False)
            )
        rows["site"], pairs = pd.factorize(name * len(Kind) + kind)
        values: dict[str, list[Any]] = {
            "site": [(names[pair // len(Kind)], pair % len(Kind)) for pair in pairs.tolist()]
        }
        rows["pattern"] = np.array([pattern_of(each) for each in names], np.int8)[name]
        if "op" in table:
            op, ops = _texts(table, "op", "")
            stated = np.array([pattern_of(each) for each in ops], np.int8)[op]
            rows["pattern"] = np.where(op == ops.index(""), rows["pattern"], stated)
        for key in table.columns:
            if key in LISTED:
                rows[key], values[key] = _texts(table, key, "")
            elif key in ("tag", "request"):
                rows[key] = _digests(table, key)
            elif key in EVIDENCE:
                rows[key] = table[key].to_numpy(float)
            elif key in DEFAULTS:
                numbers = _numbers(table, key)
                rows[key] = numbers if key in ("step", "work") else numbers.astype(np.int64)
        return cls(rows, {key: values.get(key, [""]) for key in LISTED})
