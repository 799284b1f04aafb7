"""Recognizes event tables, and reads one job's tables: whole, or in windows if they are large."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vapro_analysis.model.job import Job

from ..catalog import Catalog
from ..progress import each_file
from ..reader import Head, Reader, Request
from .columns import renamed, tidy
from .different_jobs import refuse_different_jobs
from .exported import is_exported, read_exported, what_is_lacking
from .files import PARQUET, file_ranks, find_header, join_tables, known_columns
from .job import read_table
from .large.job import read_large_table
from .parts import Part, file_parts, whole_frame

# A header further down may be part of a program's log.
SURE_WITHIN_LINES = 10


def _is_json_table(head: Head) -> bool:
    keys = dict.fromkeys(re.findall(r'"([^",\n]{1,40})"\s*:', head.text[:4000]))
    is_report = '"schema"' in head.text[:40]
    return not is_report and find_header(",".join(keys), head.columns) is not None


def _is_table(head: Head) -> bool:
    if head.data.startswith(PARQUET) or (head.is_json and _is_json_table(head)):
        return True
    header = find_header(head.text, head.columns)
    # A log's thermo table has a header too, with spaces between its words.
    return header is not None and header.separator != " " and header.line < SURE_WITHIN_LINES


def _has_header(head: Head) -> bool:
    return find_header(head.text, head.columns) is not None


def _read_tables(
    files: list[list[Part]], paths: list[Path], columns: Mapping[str, str], whole: bool
) -> Job:
    headers = [parts[0].headers for parts in files]
    known = [known_columns(each, columns) for each in headers]
    has_rank = ["rank" in each for each in known]
    refuse_different_jobs(files, paths, has_rank, columns)
    alike = all(each | {"rank"} == known[0] | {"rank"} for each in known)
    if alike and not whole and not is_exported(headers[0]):
        ranks = file_ranks(paths, has_rank)
        parts = [replace(p, rank=rank) for own, rank in zip(files, ranks, strict=True) for p in own]
        if job := read_large_table(parts, columns):
            return job
    frames = [(renamed(frame, columns, cells), cells) for frame, cells in map(whole_frame, files)]
    if len(frames) == 1 and is_exported(frames[0][0].columns):
        return read_exported(*frames[0])
    return read_table(join_tables([tidy(*each) for each in frames], paths), frames[0][1].source)


def read_tables(
    files: list[list[Part]], paths: list[Path], columns: Mapping[str, str], whole: bool
) -> Job:
    """`files` has each path's parts."""
    job = _read_tables(files, paths, columns, whole)
    job.warnings += what_is_lacking(files[0][0].headers)
    return job


def _open(paths: list[Path], request: Request) -> Catalog:
    files = [file_parts(path, request.columns, request.warnings) for path in each_file(paths)]
    return Catalog.of(read_tables(files, paths, request.columns, request.whole))


TABLES = Reader("an event table", _is_table, _open, may_own=_has_header, has_columns=True)
