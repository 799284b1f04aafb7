"""Parses a table whose cells are parted by commas, tabs or the like, a block of lines at a time."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ...errors import InputError
from .columns import has_times, known_columns

SEPARATORS = (",", "\t", ";", "|", " ")
MAX_TITLE_LINES = 50
# What srun, torchrun, mpirun and pdsh put before a line. Group 1 says whose line it is.
PREFIXES = (
    r" *(\d+): ",
    r"\[[a-z]*(\d+)\]:? ?",
    r"\[[^\]\n]*,(\d+)\]<std(?:out|err)>: ?",
    r"([A-Za-z][\w.-]*): ",
)


@dataclass
class Header:
    line: int
    separator: str
    cells: list[str]
    prefix: str | None = None  # one of `PREFIXES`
    prefix_is_rank: bool = False


def _cells(line: str, separator: str) -> list[str]:
    lines = [line[:50_000].replace("\0", "")]
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])


def launcher_prefix(lines: list[str]) -> str | None:
    """The prefix that these first lines of a table have."""
    return next((each for each in PREFIXES if all(re.match(each, line) for line in lines)), None)


def find_header(text: str, columns: Mapping[str, str]) -> Header | None:
    """The line that names the most columns, a time among them. A title may come before it."""
    best, most = None, 0
    lines = re.split(r"\r\n?|\n", text[:200_000], maxsplit=MAX_TITLE_LINES + 2)
    for number, line in enumerate(lines[:MAX_TITLE_LINES]):
        following = [each for each in lines[number + 1 : number + 3] if each.strip()]
        prefix = launcher_prefix([line, *following]) if following else None
        bare = re.sub(f"^{prefix}", "", line) if prefix else line
        for separator in SEPARATORS:
            cells = _cells(bare, separator)
            known = known_columns(cells, columns)
            # Prose has words such as "time" in it too.
            needed = 0.6 * len(cells) if separator == " " else 0
            if has_times(known) and len(known) > most and len(known) >= needed:
                best = Header(number, separator, cells, prefix, "rank" not in known)
                most = len(known)
    return best


def no_header(path: Path, text: str, kind: str = "") -> InputError:
    first = text.lstrip()[:80].splitlines()[0] if text.strip() else ""
    return InputError(
        f"{path}: {kind}no header with times was found (the file begins with {first!r}); name one "
        "column `duration`, or two columns `start` and `end`"
    )


def _parse(path: Path, text: str, first_line: int, separator: str, width: int) -> pd.DataFrame:
    """Every cell as text, with the lines' numbers as the index."""
    try:
        # The first line gives the parser one column more than a row may have.
        frame = pd.read_csv(
            io.StringIO(f"{separator.join('_' * (width + 1))}\n{text}"),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            dtype=str,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        ).iloc[1:]
    except (pd.errors.ParserError, ValueError) as error:
        reason = str(error).rpartition("error: ")[2].strip()
        reason = re.sub(r"(line|row) (\d+)", lambda m: f"line {int(m[2]) + first_line - 2}", reason)
        raise InputError(f"{path}: {reason}; check its separators and quotes") from None
    frame.index += first_line - 1
    if (extra := frame.iloc[:, -1].notna()).any():
        raise InputError(
            f"{path}: line {extra.idxmax()} has more fields than the header; quote any that hold "
            f"{separator!r}"
        )
    return frame.iloc[:, :-1]


def parse_block(path: Path, text: str, first_line: int, header: Header) -> pd.DataFrame:
    """`text` has whole lines from below the header."""
    separator, names = header.separator, header.cells
    if header.prefix:
        # The prefix becomes a first cell. A line without one is the launcher's own message.
        text = re.sub(rf"(?m)^(?:{header.prefix}|.+)", rf"\1{separator}", text)
    frame = _parse(path, text, first_line, separator, len(names) + bool(header.prefix))
    writer = frame.iloc[:, 0]
    frame = frame.iloc[:, -len(names) :].set_axis(names, axis=1).dropna(how="all")
    # Files that were joined end to end repeat their header.
    frame = frame[(frame.iloc[:, [0, -1]] != [names[0], names[-1]]).any(axis=1)]
    if header.prefix and header.prefix_is_rank:
        frame = frame.assign(rank=ranks_of_writers(path, writer[frame.index]))
    return frame


def ranks_of_writers(path: Path, writer: pd.Series[str]) -> pd.Series[str] | str:
    """For a table without ranks, from what a launcher put before each line."""
    if writer.astype(str).str.isdigit().all():
        return writer
    if writer.nunique() > 1:
        raise InputError(f"{path}: its lines come from several hosts; add a `rank` column")
    return "0"
