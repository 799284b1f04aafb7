"""Reads vapro's own recordings: a folder of files, one for each rank."""

from __future__ import annotations

from functools import partial
from itertools import chain
from pathlib import Path

from vapro_analysis.model.job import Job

from ...errors import InputError
from ...folders import UNRECORDED
from ...workers import spread
from ..catalog import Catalog, Entry
from ..large import sizes
from .assembly import Reading, RecordedJob, assemble
from .bulk import scan
from .chunks import is_rank_file, read_rank_file, reading
from .large.cuts import operation_counts
from .large.job import FileSummary, read_windowed
from .large.tasks import in_tasks
from .launches import Launch, Process, find_launches, process_of
from .symbols import Namer
from .ticks import Clock


def _rank_files(path: Path, warnings: list[str]) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder; give the folder that `vapro run` made")
    if not path.is_dir():
        if path.is_file() and is_rank_file(path):
            return [path]
        problem = "not a vapro recording" if path.stat().st_size else "empty"
        raise InputError(f"{path}: {problem}; give the folder that `vapro run` made")
    files = []
    for each in sorted(path.rglob("*.vapro")):
        if each.is_file() and is_rank_file(each):
            files.append(each)
        elif each.is_file():
            warnings.append(f"{each.name} is empty or not a recording, and was left out.")
    return files


def _identify(paths: list[Path]) -> list[tuple[Process, FileSummary] | None]:
    found: list[tuple[Process, FileSummary] | None] = []
    for path in paths:
        with reading(path):
            file, _ = scan(path)
            if "world_rank" not in file.facts:
                found.append(None)
                continue
            counts = operation_counts(file.heartbeat, file.facts["operations"])
            summary = FileSummary(file.length, bool(file.heartbeat.get("complete")), counts)
            found.append((process_of(file), summary))
    return found


def _processes(
    files: list[Path], warnings: list[str]
) -> tuple[list[Process], dict[Path, FileSummary]]:
    tasks = in_tasks(files, [file.stat().st_size for file in files])
    processes, summaries = [], {}
    identified = chain.from_iterable(spread(_identify, tasks, "Opening"))
    for path, found in zip(files, identified, strict=True):
        if found:
            processes.append(found[0])
            summaries[path] = found[1]
        else:
            warnings.append(
                f"{path.name} ends before its rank number was written, and was left out."
            )
    return processes, summaries


def _read_processes(starts: list[tuple[Path, float]]) -> list[tuple[Path, Reading]]:
    readings = []
    for path, start in starts:
        with reading(path):
            file = read_rank_file(path)
            readings.append((path, Reading.of(file, Clock(file, start), None)))
    return readings


def _read_launch(
    launch: Launch, summaries: dict[Path, FileSummary], namer: Namer, whole: bool
) -> Job:
    if not whole and sizes.is_large(sum(process.rows for process in launch.processes.values())):
        return read_windowed(launch, summaries, namer)
    job, starts = RecordedJob(epoch=launch.first.start_ns / 1e9), launch.starts()
    tasks = in_tasks(starts, [summaries[path].length for path, _ in starts])
    readings = chain.from_iterable(spread(_read_processes, tasks, "Reading"))
    assemble(readings, launch.first.size, namer, job)
    return job


def open_recording(paths: list[Path], *, whole: bool = False) -> Catalog:
    """A long launch is cut into windows, unless it is wanted `whole`."""
    if not paths:
        raise InputError("no path was given; name the folder that `vapro run` made")
    warnings: list[str] = []
    files = [file for path in paths for file in _rank_files(path, warnings)]
    processes, summaries = _processes(files, warnings)
    for note in (path / UNRECORDED for path in paths):
        if note.is_file():
            reason = note.read_text(errors="replace")[:1000].strip()
            warnings.append(
                f"{'A program' if processes else 'The job'} was not recorded: {reason}."
            )
            if not processes:
                return Catalog.of(Job(warnings=warnings))
    if not processes:
        problem = warnings[0].split(", and was")[0] if warnings else "the folder holds no recording"
        raise InputError(f"{paths[0]}: {problem}; record a job with `vapro run -o DIR -- COMMAND`")
    namer = Namer({file.parent for file in files})
    entries = [
        Entry(
            title=str(launch),
            size=launch.seconds * len(launch.processes),
            read=partial(_read_launch, launch, summaries, namer, whole),
        )
        for launch in find_launches(processes)
    ]
    return Catalog(entries, warnings)
