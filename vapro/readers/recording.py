"""Reads vapro's own recordings: a folder of files, one for each rank."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from vapro_analysis.job import Job
from vapro_analysis.sampling import row_budget

from ..errors import InputError
from ..folders import UNRECORDED
from ..words import sampling_note
from ..workers import spread
from .assembly import Reading, assemble
from .catalog import Catalog, Entry
from .chunks import is_rank_file, read_rank_file, reading
from .launches import Launch, Process, find_launches, process_of
from .rank import LOGS
from .scouting import Route, plan_route
from .symbols import Namer
from .ticks import Clock
from .windows import thinned

# Less than this is read before other processes would have started.
LARGE_BYTES, MANY_FILES = 50 << 20, 200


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


def _is_large(files: list[Path]) -> bool:
    return len(files) > MANY_FILES or sum(file.stat().st_size for file in files) > LARGE_BYTES


def _identify(path: Path) -> Process | None:
    with reading(path):
        file = read_rank_file(path)
        return process_of(file) if "world_rank" in file.facts else None


def _processes(files: list[Path], warnings: list[str]) -> list[Process]:
    found = list(spread(_identify, files, is_large=_is_large(files)))
    for path, process in zip(files, found, strict=True):
        if not process:
            warnings.append(f"{path.name} ends before it names its rank, and was left out.")
    return list(filter(None, found))


def _route(launch: Launch, starts: dict[Path, float]) -> Route | None:
    processes = sorted((p for p in launch.processes.values() if p.rows), key=lambda p: p.rows)
    rows = sum(process.rows for process in processes)
    if not (budget := row_budget(len(processes), rows)):
        return None
    # The scout is a typical rank, and one that saw the whole run.
    least_ns = 0.9e9 * launch.seconds
    lasting = [p for p in processes if p.end_ns - p.start_ns > least_ns]
    scout = (lasting or processes)[len(lasting or processes) // 2].path
    with reading(scout):
        file = read_rank_file(scout)
        return plan_route(file, Clock(file, starts[scout]), budget / rows)


def _read_process(route: Route | None, task: tuple[Path, float]) -> tuple[Path, Reading]:
    path, start = task
    with reading(path):
        file = read_rank_file(path)
        clock, windows = Clock(file, start), None
        if route:
            windows, pinned = route.on(file, clock)
            file = thinned(file, clock, windows, ("clock", *LOGS), pinned)
        return path, Reading.of(file, clock, windows)


def _read_launch(launch: Launch, namer: Namer, whole: bool) -> Job:
    job = Job()
    starts = launch.starts()
    route = None if whole else _route(launch, dict(starts))
    job.epoch, job.sample = launch.first.start_ns / 1e9, route.sample if route else None
    is_large = _is_large([path for path, _ in starts])
    readings = spread(partial(_read_process, route), starts, is_large=is_large)
    assemble(readings, launch.first.size, namer, job)
    if route:
        rows = sum(process.rows for process in launch.processes.values())
        job.warnings.insert(0, sampling_note(job, rows, len(route.weight)))
    return job


def open_recording(paths: list[Path], *, whole: bool = False) -> Catalog:
    """A very long launch is sampled, unless it is wanted `whole`."""
    if not paths:
        raise InputError("no path was given; name the folder that `vapro run` made")
    warnings: list[str] = []
    files = [file for path in paths for file in _rank_files(path, warnings)]
    processes = _processes(files, warnings)
    for note in (path / UNRECORDED for path in paths):
        if note.is_file():
            reason = note.read_text(errors="replace")[:1000].strip()
            warnings.append(
                f"{'A program' if processes else 'The job'} was not recorded: {reason}."
            )
            if not processes:
                return Catalog.of(Job(warnings=warnings))
    if not processes:
        problem = warnings[0].split(", and was")[0] if warnings else "no recording in it"
        raise InputError(f"{paths[0]}: {problem}; record a job with `vapro run -o DIR -- COMMAND`")
    namer = Namer({file.parent for file in files})
    entries = [
        Entry(
            title=str(launch),
            size=launch.seconds * len(launch.processes),
            read=partial(_read_launch, launch, namer, whole),
        )
        for launch in find_launches(processes)
    ]
    return Catalog(entries, warnings)


def read_recording(paths: list[Path]) -> Job:
    """The largest launch."""
    return open_recording(paths).read_one(None)
