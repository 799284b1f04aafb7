"""Finds the jobs under the user's paths, and gets the summary of each."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..folders import REPORT_HTML, REPORT_JSON, UNRECORDED
from ..sorting import natural_order
from ..workers import limit_processes, spread
from .summary import Summary, summary_of

# A report's `verdict` lies this near to one of its ends, in whatever order its fields are.
SNIFFED_BYTES = 1 << 16
MANY_JOBS = 4
# What may be left of a recording whose ranks' files were deleted.
KEPT_FILES = {REPORT_JSON, REPORT_HTML, "names.json"}


@dataclass(frozen=True)
class Child:
    path: Path
    name: str


@dataclass(frozen=True)
class Skipped:
    """An item of the fleet report's `skipped`."""

    path: str
    reason: str


def _is_one_job(entries: list[Path]) -> bool:
    """Whether these are the files of a recording, or the reports that were kept of one."""
    names = {entry.name for entry in entries}
    if UNRECORDED in names or any(name.endswith(".vapro") for name in names):
        # A stray file of a recording does not make a folder of jobs into one job.
        return not any(entry.is_dir() for entry in entries)
    return REPORT_JSON in names and names <= KEPT_FILES


def _is_one_of(entry: Path, own_files: Collection[Path]) -> bool:
    name = entry.name.removesuffix("-journal")
    return any(
        name == each.name and entry.parent.resolve() == each.parent.resolve() for each in own_files
    )


def find_children(paths: list[Path], own_files: Collection[Path]) -> list[Child | Skipped]:
    """`own_files` are the database and the outputs, which may lie among the jobs."""
    found: list[Child | Skipped] = []
    for path in paths:
        try:
            entries = list(path.iterdir())
        except NotADirectoryError:
            found.append(Child(path, str(path)))
            continue
        except FileNotFoundError:
            raise InputError(f"{path}: no such file or folder; check the path") from None
        except OSError as error:
            found.append(Skipped(str(path), f"cannot read it ({error.strerror})"))
            continue
        entries = [each for each in entries if not each.name.startswith(".")]
        entries = [each for each in entries if not _is_one_of(each, own_files)]
        if _is_one_job(entries):
            found.append(Child(path, str(path)))
            continue
        for entry in sorted(entries, key=lambda each: natural_order(each.name)):
            found.append(Child(entry, str(entry) if paths[1:] else entry.name))
    return found


def _looks_like_a_report(path: Path) -> bool:
    """Other tools' traces are JSON too, and may be huge."""
    with path.open("rb") as file:
        head = file.read(SNIFFED_BYTES)
        file.seek(max(path.stat().st_size - SNIFFED_BYTES, 0))
        ends = (head + file.read()).replace(b"\0", b"")  # as in UTF-16
    is_object = ends.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{")
    return is_object and b'"verdict"' in ends and b'"schema"' in ends


def _read_report(path: Path) -> Summary:
    try:
        return summary_of(json.loads(path.read_bytes()))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the report is damaged or cut short ({error})") from None


def _analyze(path: Path) -> Summary:
    from ..report import analyze

    return summary_of(analyze(path).to_dict())


def _of_folder(folder: Path) -> Summary:
    """A saved report spares the analysis, if it is complete and newer than the recording."""
    path, saved = folder / REPORT_JSON, None
    names = set(os.listdir(folder))
    if not path.is_file():
        if not names:
            raise InputError("the job recorded nothing")
        return _analyze(folder)
    if names <= KEPT_FILES:
        return _read_report(path)
    with contextlib.suppress(InputError):
        saved = _read_report(path)
    changed = max((each.stat().st_mtime for each in folder.rglob("*.vapro")), default=0)
    if saved and saved.job and changed <= path.stat().st_mtime:
        return saved
    try:
        return _analyze(folder)
    except InputError:
        if saved is None:
            raise
        return saved


def read_child(child: Child) -> Summary | Skipped:
    path = child.path
    try:
        if path.is_dir():
            return _of_folder(path)
        if path.is_file() and (path.name == REPORT_JSON or _looks_like_a_report(path)):
            return _read_report(path)
        return _analyze(path)
    except InputError as error:
        return Skipped(child.name, str(error).removeprefix(f"{path}: "))
    except OSError as error:
        return Skipped(child.name, f"cannot read it ({error.strerror or error})")
    except Exception as error:  # one job's files must not cost the ranking of all the others
        return Skipped(child.name, f"its analysis failed ({type(error).__name__}: {error})")


def _read_alone(child: Child) -> Summary | Skipped:
    """In a worker, which must not start a pool of its own."""
    context = Context()
    context.run(limit_processes, 1)
    return context.run(read_child, child)


def read_children(children: list[Child]) -> Iterator[Summary | Skipped]:
    """A few jobs are each shared among the workers. Many go to a worker each."""
    if len(children) < MANY_JOBS:
        return map(read_child, children)
    return spread(_read_alone, children, "Reading jobs")
