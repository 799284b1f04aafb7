"""Reads the thermo tables of LAMMPS and SPARTA, whose columns the user chooses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from .fields import numbers, values_of
from .lines import MAX_LINE, NO_RANK, Block, Texts, ranks_of, rows_with

CELL = r"[-+]?(?:\d[-+.,\deE]*|nan|inf)"
TABLE_END = r"Loop time of |(?:LAMMPS|SPARTA) \(\d"
# A block without these letters has no header and no end of a table.
HINTS = "SL"
LABEL_END = r"[:>\]|]"
# The first column of each list that the table has gives that group.
COLUMNS = {"step": ("Step",), "elapsed": ("CPU",), "rate": ("S/CPU",), "work": ("Np", "Atoms")}


@dataclass(frozen=True)
class Header:
    line: int
    rank: int
    names: list[str]  # none, where a table ends


def _names(line: str) -> list[str]:
    """The columns from the first one that is read. Those before it may be a prefix."""
    words = line[:MAX_LINE].replace("Step ", " Step ", 1).split()
    known = [n for n, word in enumerate(words) if any(word in each for each in COLUMNS.values())]
    return words[known[0] :] if known else []


def with_headers(source: Iterable[Block], pattern: str) -> Iterator[tuple[Block, list[Header]]]:
    """Each block, with the header that holds at its start and those in it."""
    latest, rank = Header(0, NO_RANK, []), None
    for block in source:
        headers = [latest]
        if any(hint in block.text for hint in HINTS):
            lines = block.lines
            tops = set(rows_with(lines, pattern).tolist())
            rows = sorted(tops.union(rows_with(lines, TABLE_END).tolist()))
            ranks = ranks_of(lines.take(np.array(rows, np.int64))).tolist()
            for row, own in zip(rows, ranks, strict=True):
                if rank is None and row in tops:
                    rank = own
                if own == rank:
                    names = _names(lines[row].as_py()) if row in tops else []
                    headers.append(Header(block.first + row, own, names))
        latest = headers[-1]
        yield block, headers


def _cells(lines: Texts, names: list[str]) -> dict[str, Texts]:
    """Columns are counted from the right, since any prefix may stand on the left."""
    words = pc.ascii_split_whitespace(pc.ascii_rtrim_whitespace(lines))
    ends, cells = words.offsets.to_numpy()[1:], {}
    for group, choices in COLUMNS.items():
        if name := next((each for each in choices if each in names), None):
            texts = words.values.take(ends - len(names) + names.index(name))
            if name == names[0] and len(rows_with(texts[:1], LABEL_END)):
                texts = pc.replace_substring_regex(texts, f"^.*{LABEL_END}", "")
            cells[group] = texts
    return cells


def _table(lines: Texts, first: int, header: Header) -> pd.DataFrame:
    more = min(len(header.names) - 1, 200)
    rows = rows_with(lines, rf"(?:^|\s|{LABEL_END}){CELL}(?:\s+{CELL}){{{more}}}\s*$")
    rows = rows[ranks_of(lines.take(rows)) == header.rank]
    cells = _cells(lines.take(rows), header.names[: more + 1])
    rate = cells.pop("rate", None)
    table = pd.DataFrame({"line": first + rows, "rank": header.rank, **values_of(cells)})
    if rate is not None and "elapsed" not in cells:
        steps_a_second = numbers(rate)
        table["duration"] = 1 / np.where(steps_a_second > 0, steps_a_second, np.inf)
    return table.assign(table=header.line)


def table_points(block: Block, headers: list[Header]) -> list[pd.DataFrame]:
    """The rows of each table in the block."""
    rows = [max(header.line - block.first, 0) for header in headers]
    return [
        _table(block.lines[first:stop], block.first + first, header)
        for header, first, stop in zip(headers, rows, [*rows[1:], None], strict=True)
        if header.names
    ]
