"""Recognizes event tables, and reads one job's tables: whole, or in windows if they are large."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vapro_analysis.model.job import Job

from ..catalog import Catalog
from ..large import sizes
from ..progress import each_file
from ..reader import Head, Reader, Request
from .columns import has_times, known_columns, renamed, tidy
from .delimited import Header, find_header
from .different_jobs import refuse_different_jobs
from .exported import is_exported, read_exported, what_is_lacking
from .files import PARQUET, file_ranks, join_tables, json_prefix, same_days
from .job import read_table
from .large.job import read_large_table
from .name_column import find_name_column
from .parts import Part, file_parts, leave_out_footer, whole_frame
from .spreadsheets import is_spreadsheet

# A header further down may be part of a program's log.
SURE_WITHIN_LINES = 10


def _header(head: Head) -> Header | None:
    """For JSON, that of its first keys."""
    if head.is_json or json_prefix(head.text):
        keys = dict.fromkeys(re.findall(r'"([^",\n]{1,40})"\s*:', head.text[:4000]))
        is_report = '"schema"' in head.text[:40]
        return None if is_report else find_header(",".join(keys), head.columns)
    return find_header(head.text, head.columns)


def _event_header(head: Head) -> Header | None:
    header = _header(head)
    names = known_columns(header.cells, head.columns) if header else set()
    return header if has_times(names - {"step_time"}) else None


def _is_table(head: Head) -> bool:
    if head.data.startswith(PARQUET):
        return True
    header = _event_header(head)
    # A log's thermo table has a header too, with spaces between its words.
    return header is not None and header.separator != " " and header.line < SURE_WITHIN_LINES


def _is_read_in_batches(files: list[list[Part]], columns: Mapping[str, str]) -> bool:
    """Reads each first batch that settles how others are read, and leaves out totals."""
    has_footers = leave_out_footer(files[0][-1], columns)
    for parts in files[1:] if has_footers else ():
        leave_out_footer(parts[-1], columns)
    # A file of one part settles its own batches, on the worker that reads it.
    for first, *_ in [files[0], *(parts for parts in files[1:] if parts[1:])]:
        for batch in itertools.islice(first.batches(columns), 1):
            tidy(batch, first.cells)
        if first.cells.has_times_of_day or first.cells.has_differences:
            return False
    return True


def _read_tables(
    files: list[list[Part]], paths: list[Path], columns: Mapping[str, str], whole: bool
) -> Job:
    headers = [parts[0].headers for parts in files]
    known = [known_columns(each, columns) for each in headers]
    has_rank = ["rank" in each for each in known]
    refuse_different_jobs(files, paths, has_rank, columns)
    alike = all(each | {"rank"} == known[0] | {"rank"} for each in known)
    is_large = sizes.is_large(sum(part.rows for parts in files for part in parts))
    may_be_cut = is_large and alike and not whole and not is_exported(headers[0])
    if may_be_cut and _is_read_in_batches(files, columns):
        ranks = file_ranks(paths, has_rank)
        parts = [replace(p, rank=rank) for own, rank in zip(files, ranks, strict=True) for p in own]
        if job := read_large_table(parts, columns):
            return job
    frames = [whole_frame(parts, columns) for parts in files]
    frames = [(renamed(frame, columns, cells), cells) for frame, cells in frames]
    if len(frames) == 1 and is_exported(frames[0][0].columns):
        return read_exported(*frames[0])
    tables = [tidy(*each) for each in frames]
    if all(cells.has_times_of_day for _, cells in frames):
        same_days(tables)
    return read_table(join_tables(tables, paths), frames[0][1].source)


def read_tables(
    files: list[list[Part]], paths: list[Path], columns: Mapping[str, str], whole: bool
) -> Job:
    """`files` has each path's parts."""
    if (header := find_name_column(files, columns)) is not None:
        columns = {**columns, "name": header}
        files[0][0].cells.warn(
            f"`{header}` was read as the name of the code that ran. To use another column, give "
            "--column name=HEADER."
        )
    job = _read_tables(files, paths, columns, whole)
    job.warnings += dict.fromkeys(text for parts in files for text in parts[0].cells.warnings)
    job.warnings += what_is_lacking(files[0][0].headers)
    return job


def _open(paths: list[Path], request: Request) -> Catalog:
    files = [file_parts(path, request.columns, request.warnings) for path in each_file(paths)]
    return Catalog.of(read_tables(files, paths, request.columns, request.whole))


TABLES = Reader(
    "an event table",
    _is_table,
    _open,
    may_own=lambda head: bool(_event_header(head)),
    has_columns=True,
)
# A training job's metrics, whose only times are `step_time`.
METRICS = Reader(
    "a table of metrics",
    lambda head: False,
    _open,
    may_own=lambda head: bool(_header(head)),
    has_columns=True,
    gives_way=True,
)
SPREADSHEETS = Reader(
    "a spreadsheet",
    lambda head: is_spreadsheet(head.path, head.data),
    _open,
    has_columns=True,
    gives_way=True,
)
