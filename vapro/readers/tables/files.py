"""Reads event tables from CSV, TSV, JSON Lines and Parquet files."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import InputError
from ..text import decode, read_bytes
from .columns import Cells, has_times, mapped, meaning

PARQUET = b"PAR1"
SEPARATORS = (",", "\t", ";", "|", " ")
MAX_TITLE_LINES = 50
TOTALS = re.compile(r"\W*((grand )?totals?|sum)\W*", re.IGNORECASE)


@dataclass
class Header:
    line: int
    separator: str
    cells: list[str]


def known_columns(headers: Any, columns: Mapping[str, str]) -> set[str]:
    return {known[0] for each in headers if (known := meaning(mapped(each, columns)))}


def find_header(text: str, columns: Mapping[str, str]) -> Header | None:
    """The line that names the most columns, a time among them. A title may come before it."""
    best, most = None, 0
    lines = re.split(r"\r\n?|\n", text[:200_000])[:MAX_TITLE_LINES]
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            split = csv.reader(
                [line[:50_000].replace("\0", "")], delimiter=separator, skipinitialspace=True
            )
            cells = next(split, [])
            known = known_columns(cells, columns)
            # Prose has words such as "time" in it too.
            needed = 0.6 * len(cells) if separator == " " else 0
            if has_times(known) and len(known) > most and len(known) >= needed:
                best, most = Header(number, separator, cells), len(known)
    return best


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """A name that other rows have too is that of some code."""
    return len(frame) > 2 and any(
        TOTALS.fullmatch(str(cell)) and (frame.iloc[:-1, column] != cell).all()
        for column, cell in enumerate(frame.iloc[-1])
    )


def _delimited(
    path: Path, text: str, header: Header | None, warnings: list[str]
) -> tuple[pd.DataFrame, Cells]:
    if header is None:
        first = text.lstrip()[:80].splitlines()[0] if text.strip() else ""
        raise InputError(
            f"{path}: no header with times (it begins {first!r}); name a column `duration`, or "
            "two `start` and `end`"
        )
    body, width = (
        re.split(r"\r\n?|\n", text, maxsplit=header.line + 1)[header.line + 1 :],
        len(header.cells),
    )
    try:
        frame = pd.read_csv(
            io.StringIO(f"{header.separator.join('_' * (width + 1))}\n{''.join(body)}"),
            sep=r"\s+" if header.separator == " " else header.separator,
            header=None,
            dtype=str,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=header.separator != "\t",
        ).iloc[1:]
    except (pd.errors.ParserError, ValueError) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        reason = re.sub(r"(line|row) (\d+)", lambda m: f"line {int(m[2]) + header.line}", reason)
        raise InputError(f"{path}: {reason}; check its separators and quotes") from None
    frame.index += header.line + 1
    if (extra := frame.iloc[:, -1].notna()).any():
        raise InputError(
            f"{path}: line {extra.idxmax()} has more fields than the header; quote any that hold "
            f"{header.separator!r}"
        )
    frame = frame.iloc[:, :-1].set_axis(header.cells, axis=1).dropna(how="all")
    # Files that were joined end to end repeat their header.
    frame = frame[(frame.iloc[:, [0, -1]] != [header.cells[0], header.cells[-1]]).any(axis=1)]
    last = text[max(text.rfind("\n"), text.rfind("\r")) + 1 :]
    if last and len(frame) > 1 and last.count(header.separator) < width - 1:
        warnings.append(f"{path.name} ends in the middle of a row, which was left out.")
        frame = frame.iloc[:-1]
    if _ends_in_totals(frame):
        warnings.append(f"{path.name} ends with a row of totals, which was left out.")
        frame = frame.iloc[:-1]
    return frame, Cells(str(path), "line", "," if header.separator == ";" else None)


def _json_lines(path: Path, text: str, warnings: list[str]) -> tuple[pd.DataFrame, Cells]:
    rows, lines = {}, text.rstrip().split("\n")
    if text.lstrip().startswith("["):
        lines = [text]
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows[number] = json.loads(line)
        except (RecursionError, ValueError):
            if number < len(lines) or number == 1:
                raise InputError(f"{path}: line {number} is not JSON; correct or drop it") from None
            warnings.append(f"{path.name} ends in the middle of a row, which was left out.")
    if isinstance(rows.get(1), list):
        rows = dict(enumerate(rows[1], 1))
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{path}: row {number} is not a JSON object; correct or drop it")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    for name in (name for name in frame.columns if meaning(name)):
        frame[name] = [str(each) if isinstance(each, list | dict) else each for each in frame[name]]
    return frame, Cells(str(path), "row")


@contextmanager
def parquet_errors(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: a damaged Parquet file ({reason}); write it again") from None


def _parquet(path: Path, data: bytes) -> tuple[pd.DataFrame, Cells]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with parquet_errors(path):
        frame = pq.ParquetFile(pa.BufferReader(data)).read().to_pandas(ignore_metadata=True)
    return frame, Cells(str(path), "row")


def read_frame(
    path: Path, columns: Mapping[str, str], warnings: list[str]
) -> tuple[pd.DataFrame, Cells]:
    data = read_bytes(path, warnings)
    if data.startswith(PARQUET):
        return _parquet(path, data)
    text = decode(data)
    if text.startswith("```"):  # pasted from a chat or a notebook
        text = re.sub(r"(?m)^```.*", "", text)
    if re.match(r"\s*(\[\s*)?\{", text[:1000]):
        return _json_lines(path, text, warnings)
    return _delimited(path, text, find_header(text, columns), warnings)


def ranks_from_names(paths: list[Path]) -> list[int] | None:
    """The number after "rank" in each path, or else the one number in which the paths differ."""
    named = [
        re.findall(r"rank[-_=. ]?(\d{1,7})(?!\d)", "/".join(p.parts[-2:]), re.I) for p in paths
    ]
    if all(named):
        return [int(each[-1]) for each in named]
    parts = [re.split(r"(\d+)", str(path)) for path in paths]
    if len({len(each) for each in parts}) > 1:
        return None
    varying = [n for n, column in enumerate(zip(*parts, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:
        return None
    numbers = [int(each[varying[0]]) for each in parts]
    # Process numbers and dates also differ, but do not begin near zero.
    return numbers if max(numbers) < 2 * len(numbers) + 2 else None


def file_ranks(paths: list[Path], has_column: list[bool]) -> list[int | None]:
    """Each file's rank, or None if a column gives it."""
    unranked = [index for index, ranked in enumerate(has_column) if not ranked]
    ranks = ranks_from_names([paths[index] for index in unranked]) if unranked else []
    if ranks is None and len(paths) > 1:
        raise InputError(
            f"{paths[unranked[0]]}: neither a column nor its name gives the rank; add a `rank` "
            "column, or name the files like rank3.csv"
        )
    found = dict(zip(unranked, ranks or [0], strict=False))
    return [found.get(index) for index in range(len(paths))]


def join_tables(tables: list[pd.DataFrame], paths: list[Path]) -> pd.DataFrame:
    for table, rank in zip(tables, file_ranks(paths, ["rank" in t for t in tables]), strict=True):
        if rank is not None:
            table["rank"] = rank
    starts = {
        table["start"].dtype.kind if "start" in table else None for table in tables if len(table)
    }
    if len(starts) > 1:
        raise InputError(f"{paths[0]}: the files do not all give `start` alike; make them agree")
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
