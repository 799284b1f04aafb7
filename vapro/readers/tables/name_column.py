"""Finds the column that says which code ran, in a table that does not call it `name`.

Without it, different code would be compared as if it were one fragment.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from vapro_analysis.settings import MIN_REPEATS

from .columns import known_columns, mapped, meaning
from .parts import Part

SAMPLED_ROWS = 20_000
# Names take turns all the time. A label for a fault or for an epoch changes seldom.
MIN_CHANGES = 0.5


def _is_text(column: pd.Series[Any]) -> bool:
    first = column.dropna().iloc[:100].astype(str)
    return not pd.api.types.is_numeric_dtype(column) and bool(
        len(first) and not first.str.fullmatch(r"[-+\d\s.,:/eETZ%]*").any()
    )


def _takes_turns(sample: pd.DataFrame, header: str, keys: dict[str, str]) -> bool:
    """`keys` has the headers of the rank, thread and step, as far as the table has them."""
    values = pd.Series(pd.factorize(sample[header])[0], sample.index)
    if not 1 < values.nunique() <= len(values) / MIN_REPEATS:
        return False
    by_key = [sample[each] for each in keys.values()] or [0 * values]
    groups = values.groupby(by_key, observed=True, dropna=False)
    if "step" in keys:
        return bool((groups.nunique() > 1).mean() > MIN_CHANGES)
    return bool(groups.diff().dropna().ne(0).mean() > MIN_CHANGES)


def find_name_column(files: list[list[Part]], columns: Mapping[str, str]) -> str | None:
    """Of several columns that could be it, this is the one with the most different values."""
    first = files[0][0]
    if any("name" in known_columns(parts[0].headers, columns) for parts in files):
        return None
    meanings = {each: meaning(mapped(each, columns)) for each in first.headers}
    unread = [
        header
        for header, known in meanings.items()
        if not known and all(parts[0].headers.count(header) == 1 for parts in files)
    ]
    keys = {
        known[0]: header
        for header, known in meanings.items()
        if known and known[0] in ("rank", "thread", "step") and first.headers.count(header) == 1
    }
    if not unread:
        return None
    sample = first.head([*unread, *keys.values()], SAMPLED_ROWS)
    found = [each for each in unread if _is_text(sample[each]) and _takes_turns(sample, each, keys)]
    return max(found, key=lambda header: sample[header].nunique(), default=None)
