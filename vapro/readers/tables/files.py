"""Reads event tables from CSV, TSV, JSON Lines, Excel and Parquet files."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ..text import HEAD_BYTES, read_bytes, text_parts
from .clocks import days_between
from .columns import Cells, mapped, meaning
from .delimited import find_header, launcher_prefix, no_header, parse_block, ranks_of_writers
from .exported import is_exported
from .spreadsheets import is_spreadsheet, sheet_text
from .totals import FOOTER_ROWS, footer_rows

PARQUET = b"PAR1"
# Text is parsed in blocks of about this many characters.
BLOCK_SIZE = 12 << 20
# No row is this long, so a quote was left open or the file is no table of lines.
MAX_BLOCK_SIZE = 1 << 30
KEYS = ("rank", "step", "name", "start")
CUT_SHORT = "{} ends in the middle of a row, which was left out."


def _blocks(path: Path, parts: Iterable[str]) -> Iterator[str]:
    """Whole lines, never cut inside quotes. The last block ends as the file does."""
    held: list[str] = []
    size = quotes = 0
    for part in parts:
        if size >= BLOCK_SIZE and (cut := part.find("\n") + 1):
            is_quoted = (quotes + part.count('"', 0, cut)) % 2 and size < 4 * BLOCK_SIZE
            if not is_quoted and part[cut:].strip():
                yield "".join([*held, part[:cut]])
                held, size, quotes, part = [], 0, 0, part[cut:]
        held.append(part)
        size, quotes = size + len(part), quotes + part.count('"')
        if size > MAX_BLOCK_SIZE:
            raise InputError(f"{path}: a line is over 1 GB long; write a row on each line")
    yield "".join(held)


def _delimited(
    path: Path, blocks: Iterator[str], columns: Mapping[str, str], warnings: list[str]
) -> Iterator[tuple[pd.DataFrame, Cells]]:
    text = next(blocks)
    if not (header := find_header(text, columns)):
        raise no_header(path, text)
    cells = Cells(str(path), "line", "," if header.separator == ";" else None)
    body, line = "".join(text.split("\n", header.line + 1)[header.line + 1 :]), header.line + 2
    for block in itertools.chain([body], blocks):
        frame = parse_block(path, block, line, header)
        line += block.count("\n")
        last = block[block.rfind("\n") + 1 :]
        is_short = last.strip() and last.count(header.separator) < len(header.cells) - 1
        if is_short and line > header.line + 2 and len(frame) and frame.index[-1] == line:
            warnings.append(CUT_SHORT.format(path.name))
            frame = frame.iloc[:-1]
        yield frame, cells


def _json_rows(path: Path, lines: list[str], first: int, warnings: list[str]) -> dict[int, object]:
    rows = {}
    for number, line in enumerate(lines, first):
        try:
            if line.strip():
                rows[number] = json.loads(line)
        except (RecursionError, ValueError):
            if number < first + len(lines) - 1 or number == 1:
                raise InputError(
                    f"{path}: line {number} is not JSON; correct or remove it"
                ) from None
            warnings.append(CUT_SHORT.format(path.name))
    return rows


def _json_frame(path: Path, rows: dict[int, object]) -> pd.DataFrame:
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{path}: row {number} is not a JSON object; correct or remove it")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
    for name in (name for name in frame.columns if meaning(name)):
        frame[name] = [str(each) if isinstance(each, list | dict) else each for each in frame[name]]
    return frame


def json_prefix(text: str) -> str | None:
    """What a launcher put before each line, if the rest of the lines is JSON."""
    lines = text[:HEAD_BYTES].strip("\n").split("\n", 3)[:3]
    prefix = launcher_prefix(lines)
    return prefix if prefix and all(re.match(rf'{prefix}\{{"', line) for line in lines) else None


def _json(
    path: Path, blocks: Iterator[str], prefix: str | None, warnings: list[str]
) -> Iterator[tuple[pd.DataFrame, Cells]]:
    cells, line = Cells(str(path), "row"), 1
    for block in blocks:
        if line == 1 and not prefix and block.lstrip().startswith("["):
            (listed,) = _json_rows(path, ["".join([block, *blocks])], 1, warnings).values()
            yield _json_frame(path, dict(enumerate(listed, 1))), cells  # type: ignore[arg-type]
            return
        lines = block.rstrip().split("\n")
        marks = [re.match(prefix, each) for each in lines] if prefix else []
        if prefix:
            lines = [mark.string[mark.end() :] if mark else "" for mark in marks]
        frame = _json_frame(path, _json_rows(path, lines, line, warnings))
        if prefix and ("rank", 1.0) not in map(meaning, frame.columns):
            writers = pd.Series({line + n: mark[1] for n, mark in enumerate(marks) if mark})
            frame["rank"] = ranks_of_writers(path, writers[frame.index])
        line += block.count("\n")
        yield frame, cells


@contextmanager
def parquet_errors(path: Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path}: a damaged Parquet file ({reason}); write it again") from None


def read_parquet(path: Path, warnings: list[str]) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    data = read_bytes(path, warnings)
    with parquet_errors(path):
        frame: pd.DataFrame = (
            pq.ParquetFile(pa.BufferReader(data)).read().to_pandas(ignore_metadata=True)
        )
    return frame


def _frames(
    path: Path, columns: Mapping[str, str], warnings: list[str]
) -> Iterator[tuple[pd.DataFrame, Cells]]:
    head = read_bytes(path, [], HEAD_BYTES)
    if head.startswith(PARQUET):
        return iter([(read_parquet(path, warnings), Cells(str(path), "row"))])
    if is_spreadsheet(path, head):
        return _delimited(path, iter([sheet_text(path, columns, warnings)]), columns, warnings)
    rest = _blocks(path, text_parts(path, warnings))
    first = next(rest)
    if first.startswith("```"):  # pasted from a chat or a notebook
        first = re.sub(r"(?m)^```.*", "", first)
    prefix = json_prefix(first)
    is_json = prefix or re.match(r"\s*(\[\s*)?\{", first[:1000])
    blocks = itertools.chain([first], rest)
    if is_json:
        return _json(path, blocks, prefix, warnings)
    return _delimited(path, blocks, columns, warnings)


def without_footer(frame: pd.DataFrame, cells: Cells, columns: Mapping[str, str]) -> pd.DataFrame:
    """For the last rows of a table."""
    names = [(meaning(mapped(header, columns)) or ("",))[0] for header in frame.columns]
    if is_exported(frame.columns):
        return frame
    if not (count := footer_rows(frame, [n for n, name in enumerate(names) if name in KEYS])):
        return frame
    name = Path(cells.source).name
    cells.warn(f"{name} ends with a row of totals, which was left out.")
    return frame.iloc[:-count]


def read_frames(
    path: Path, columns: Mapping[str, str], warnings: list[str]
) -> Iterator[tuple[pd.DataFrame, Cells]]:
    """A file's rows, block by block. There is at least one block, and all have the same `Cells`."""
    frames = _frames(path, columns, warnings)
    held, cells = next(frames)
    for frame, _ in frames:
        if len(frame) < 4 * FOOTER_ROWS:  # too few to tell a row of totals from the others
            held = pd.concat([held, frame])
            continue
        yield held, cells
        held = frame
    yield without_footer(held, cells, columns), cells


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


def same_days(tables: list[pd.DataFrame]) -> None:
    """For files with times of day, of which some may begin before midnight and some after."""
    tables = [table for table in tables if "start" in table and len(table)]
    for before, table in itertools.pairwise(tables):
        table["start"] += days_between(table.start.min(), before.start.min())


def join_tables(tables: list[pd.DataFrame], paths: list[Path]) -> pd.DataFrame:
    for table, rank in zip(tables, file_ranks(paths, ["rank" in t for t in tables]), strict=True):
        if rank is not None:
            table["rank"] = rank
    starts = {
        table["start"].dtype.kind if "start" in table else None for table in tables if len(table)
    }
    if len(starts) > 1:
        raise InputError(
            f"{paths[0]}: the files do not all give `start` in the same way; use one format in all "
            "of them"
        )
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
