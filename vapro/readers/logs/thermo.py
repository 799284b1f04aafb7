"""Reads the thermo tables of LAMMPS and SPARTA, whose columns the user chooses."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from vapro_analysis.model.columns import Array

from .fields import numbers, values_of
from .lines import MAX_LINE, Block, Texts, ranks_of, rows_with

CELL = r"[-+]?(?:\d[-+.,\deE]*|nan|inf)"
TABLE_END = r"Loop time of |(?:LAMMPS|SPARTA) \(\d"
# The first column of each list that the table has gives that group.
COLUMNS = {"step": ("Step",), "elapsed": ("CPU",), "rate": ("S/CPU",), "work": ("Np", "Atoms")}


class Tables:
    """Remembers the header of a table that goes on in the next block."""

    def __init__(self, header_pattern: str) -> None:
        self.header_pattern = header_pattern
        self.header: list[str] = []
        self.rank: int | None = None  # the first that printed a header
        self.header_line = 0

    def _cells(self, lines: Texts) -> dict[str, Texts]:
        """Columns are counted from the right, since any prefix may stand on the left."""
        words = pc.ascii_split_whitespace(pc.ascii_rtrim_whitespace(lines))
        ends, cells = words.offsets.to_numpy()[1:], {}
        for group, names in COLUMNS.items():
            if name := next((each for each in names if each in self.header), None):
                column = self.header.index(name)
                cells[group] = words.values.take(ends - len(self.header) + column)
                if column == 0 and len(rows_with(cells[group][:1], r"[:>\]|]")):
                    cells[group] = pc.replace_substring_regex(cells[group], r"^.*[:>\]|]", "")
        return cells

    def _table(self, lines: Texts, line_numbers: Array) -> pd.DataFrame:
        row = rf"(?:^|[\s:>\]|]){CELL}(?:\s+{CELL}){{{len(self.header) - 1}}}\s*$"
        rows = rows_with(lines, row)
        rows = rows[ranks_of(lines.take(rows)) == self.rank]
        cells = self._cells(lines.take(rows))
        rate = cells.pop("rate", None)
        table = pd.DataFrame({"line": line_numbers[rows], "rank": self.rank, **values_of(cells)})
        if rate is not None and "elapsed" not in cells:
            steps_a_second = numbers(rate)
            table["duration"] = 1 / np.where(steps_a_second > 0, steps_a_second, np.inf)
        return table.assign(table=self.header_line)

    def points(self, block: Block) -> pd.DataFrame:
        lines = block.lines
        headers = rows_with(lines, self.header_pattern)
        if self.rank is None and len(headers):
            self.rank = int(ranks_of(lines.take(headers))[0])
        edges = np.union1d(headers, rows_with(lines, TABLE_END))
        edges = edges[ranks_of(lines.take(edges)) == self.rank]
        is_header = dict(zip(edges.tolist(), np.isin(edges, headers).tolist(), strict=True))
        tables = [pd.DataFrame({"line": edges[:0], "rank": edges[:0]})]
        for first, stop in pairwise(sorted({0, *is_header, len(lines)})):
            if first in is_header:
                self.header = _header(lines[first].as_py()) if is_header[first] else []
                self.header_line = block.first + first
            if self.header:
                line_numbers = block.first + np.arange(first, stop)
                tables.append(self._table(lines[first:stop], line_numbers))
        return pd.concat([each for each in tables if len(each)] or tables[:1], ignore_index=True)


def _header(line: str) -> list[str]:
    """The columns from the first one that is read. Those before it may be a prefix."""
    words = line[:MAX_LINE].replace("Step ", " Step ", 1).split()
    known = [n for n, word in enumerate(words) if any(word in each for each in COLUMNS.values())]
    return words[known[0] :] if known else []
