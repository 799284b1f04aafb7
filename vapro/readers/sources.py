"""Tells from their content what the given paths hold, and reads it."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vapro_analysis.model.job import Job

from ..errors import InputError
from ..folders import UNRECORDED
from .catalog import Catalog
from .chunks import MAGIC
from .exported import is_exported, read_exported, what_is_lacking
from .flight import read_dumps
from .isolation import read_isolated
from .kineto import read_profiles
from .large.memory import in_windows
from .large.table import read_large_table
from .logs import format_of, open_logs, read_matches
from .progress import each_file
from .recording import open_recording
from .table import read_table
from .table_columns import renamed, tidy
from .table_files import PARQUET, file_ranks, find_header, join_tables, known_columns
from .table_jobs import refuse_different_jobs
from .table_parts import Part, file_parts, whole_frame
from .text import HEAD_BYTES, decode, read_bytes

RECORDING, TABLE, PROFILE, DUMP = "a recording", "an event table", "a profiler trace", "a dump"
OTF2, DARSHAN, LOG = "an OTF2 trace", "a Darshan log", "a text log"
DARSHAN_MAGIC = (struct.pack("<q", 6567223), struct.pack(">q", 6567223))
# Lines with step times can come after megabytes of a program's settings.
LOG_HEAD_BYTES = 64 << 20


def _binary_format(head: bytes) -> str | None:
    signs = {
        RECORDING: head.startswith(MAGIC),
        TABLE: head.startswith(PARQUET),
        DARSHAN: head[8:16] in DARSHAN_MAGIC,
        OTF2: head[2:7] == b"OTF2\0",
        DUMP: head[:1] == b"\x80" and bool(re.search(b"entries|pg_config", head)),
    }
    return next((name for name, found in signs.items() if found), None)


def _format(path: Path, columns: Mapping[str, str]) -> str | None:
    head = read_bytes(path, [], HEAD_BYTES)
    if found := _binary_format(head):
        return found
    text = decode(head)
    if re.match(r"\s*(\[\s*)?\{", text):
        if re.search(r'"(traceEvents|deviceProperties)"|"ph" *: *"', text):
            return PROFILE
        if re.search(r'"(pg_config|pg_status|profiling_name)"', text):
            return DUMP
        keys = ",".join(dict.fromkeys(re.findall(r'"([^",\n]{1,40})"\s*:', text[:4000])))
        if find_header(keys, columns) and '"schema"' not in text[:40]:
            return TABLE
    header = find_header(text, columns)
    # A thermo table has a header too, with spaces between its words.
    if header and header.separator != " " and header.line < 10:
        return TABLE
    is_text = len(head) >= HEAD_BYTES and text[:1000].count("\0") < 10
    if format_of(text) or (is_text and format_of(decode(read_bytes(path, [], LOG_HEAD_BYTES)))):
        return LOG
    return TABLE if header else None


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; check the path")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: not a regular file; save its content to one")
        return [path]
    files = sorted(each for each in path.rglob("*") if each.is_file())
    return [
        each for each in files if not any(p.startswith(".") for p in each.relative_to(path).parts)
    ]


def _unknown(path: Path) -> InputError:
    if path.is_dir():
        return InputError(f"{path}: no recording in it, nor a trace, log or table; check the path")
    if not path.stat().st_size:
        return InputError(f"{path}: empty; check the job that should have written it")
    return InputError(
        f"{path}: not a vapro recording, nor a trace, log or table that vapro knows; for a log "
        "give --pattern, and for a table name a column `duration` or give --column"
    )


def _sorted_by_format(
    paths: list[Path], columns: Mapping[str, str], warnings: list[str]
) -> tuple[str, list[Path]]:
    found: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        files = _files(path)
        anchors = [each for each in files if each.suffix == ".otf2"]
        own = [(_format(each, columns), each) for each in each_file(anchors or files)]
        if not any(name for name, _ in own):
            raise _unknown(path)
        for name, each in own:
            found[name].append(each)
    # A job's own output often lies beside its traces.
    skipped = found.pop(None, []) + (found.pop(LOG, []) if len(found) > 1 else [])
    if len(found) > 1:
        (one, first), (other, second), *_ = found.items()
        raise InputError(f"{first[0]} is {one} and {second[0]} is {other}; give files of one kind")
    if skipped:
        names = ", ".join(each.name for each in skipped[:3]) + ", ..." * bool(skipped[3:])
        warnings.append(f"{len(skipped):,} other files were left out ({names}).")
    ((name, files),) = found.items()
    return str(name), list({each.resolve(): each for each in files}.values())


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


def _open(
    paths: list[Path],
    launch: int | None,
    columns: Mapping[str, str],
    warnings: list[str],
    whole: bool,
) -> Catalog:
    name, files = _sorted_by_format(paths, columns, warnings)
    if columns and name != TABLE:
        raise InputError(f"{files[0]}: {name} has no columns to name; leave them out")
    if name == RECORDING:
        return open_recording(files, whole=whole)
    if name == LOG:
        return open_logs(files)
    if launch not in (None, 1):
        raise InputError(f"{files[0]}: {name} has only one launch; leave the launch out")
    if name in (OTF2, DARSHAN):
        if files[1:]:
            raise InputError(f"{files[0]} and {files[1]} are different jobs; give one of them")
        job = read_isolated("otf2" if name == OTF2 else "darshan", files[0], warnings)
    elif name == TABLE:
        parts = [file_parts(file, columns, warnings) for file in each_file(files)]
        job = read_tables(parts, files, columns, whole)
    else:
        job = (read_profiles if name == PROFILE else read_dumps)(files, warnings)
    return Catalog.of(job)


def open_paths(
    paths: list[Path],
    launch: int | None,
    pattern: str | None,
    columns: Mapping[str, str],
    *,
    whole: bool = False,
) -> Catalog:
    """A large job is cut into windows, unless it is wanted `whole`."""
    warnings: list[str] = []
    if paths and pattern is not None:
        if columns or launch is not None:
            raise InputError("a pattern says all that is read; leave out the launch and columns")
        files = [file for path in paths for file in _files(path) or [path]]
        catalog = Catalog.of(read_matches(files, pattern, warnings))
    elif not paths or any(
        (path / UNRECORDED).exists() or any(path.rglob("*.vapro"))
        for path in paths
        if path.is_dir()
    ):
        if paths and columns:
            raise InputError(f"{paths[0]}: {RECORDING} has no columns to name; leave them out")
        catalog = open_recording(paths, whole=whole)
    else:
        catalog = _open(paths, launch, columns, warnings, whole)
    catalog.warnings[:0] = warnings
    return catalog if whole else in_windows(catalog)
