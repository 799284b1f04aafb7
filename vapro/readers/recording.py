"""Reads vapro's own recordings: a folder of files, one for each rank."""

from __future__ import annotations

import json
import math
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vapro_analysis.columns import Array
from vapro_analysis.job import Job, Kind, Rank

from ..errors import InputError
from ..launch.run import UNRECORDED
from ..reports.words import rank_list
from .chunks import RankFile, is_rank_file, read_rank_file
from .launches import Launch, Process, choose_launch, find_launches
from .rank import Catalogue, Clock, clock_name, read_rank
from .symbols import Namer
from .table_columns import MAX_RANKS

# The engine holds a job in memory, at about 500 bytes a row. Longer ones are sampled.
MAX_ROWS = 4_000_000
SAMPLED_WINDOWS = 200
# Folded polls are too brief to time in the job. benchmarks/overhead.py finds about this on a
# quiet core.
FOLDED_POLL_NS = 8
# The Python collector does not time itself. benchmarks/pytorch.py finds about these with warm
# caches, so they are a lower bound. Each collective has one wait.
PYTHON_NS = {"wait": 20_000, "phase_end": 30_000}
POLLS = re.compile(r"MPI_(Test\w*|Im?probe|Win_test|Parrived|Request_get_status)")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check that it can be read") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error) as e:
        raise InputError(f"{path}: malformed ({e!r}); move it away to analyse the rest") from None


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


def _process(file: RankFile) -> Process:
    facts, clock = file.facts, Clock(file)
    rank, size = int(facts["world_rank"]), int(facts["world_size"])
    if not 0 <= rank < size <= MAX_RANKS:
        raise ValueError(f"rank {rank} of {size}")
    launch = dict(facts["launch"])
    restart = launch.pop("TORCHELASTIC_RESTART_COUNT", None)
    return Process(
        file.path,
        rank,
        size,
        (clock_name(file), int(facts["process"]), clock.start_ns),
        json.dumps([launch, facts["environment"].get("SLURM_JOB_ID")]),
        str(restart),
        str(facts["program"]),
        clock_name(file),
        clock.unix_lead_ns,
        clock.start_ns + clock.unix_lead_ns,
        clock.end_ns + clock.unix_lead_ns,
        sum(piece.rows for piece in file.pieces.get(0, [])),
    )


def _processes(files: list[Path], warnings: list[str]) -> Iterator[Process]:
    for path in files:
        with _reading(path):
            file = read_rank_file(path)
            if "world_rank" in file.facts:
                yield _process(file)
            else:
                warnings.append(f"{path.name} ends before it names its rank, and was left out.")


def _sampler(launch: Launch, warnings: list[str]) -> Callable[[Array], Array] | None:
    rows = sum(process.rows for process in launch.processes.values())
    if rows <= MAX_ROWS:
        return None
    every = math.ceil(rows / MAX_ROWS)
    period = launch.seconds / SAMPLED_WINDOWS
    warnings.append(
        f"Of {rows:,} events, the first 1/{every} of every {period:.3g} s was analysed, to bound "
        "memory. Costs are scaled up from that, and counts are exact."
    )
    return lambda time: np.asarray(time % period < period / every)


def _counts(file: RankFile, rank: Rank, catalogue: Catalogue) -> Counter[str]:
    """The heartbeat's counts include what the timeline dropped, but may trail it by a moment."""
    operations, events = file.facts["operations"], rank.events
    counts = Counter({str(operations[op][0]): int(n) for op, n in file.heartbeat.get("counts", [])})
    # A run of polls may mix operations, so only the heartbeat can count those.
    exact = (events.kind != Kind.POLL) | (not file.heartbeat)
    totals = np.bincount(events.site[exact], events.count[exact], len(catalogue.sites))
    seen: Counter[str] = Counter()
    for site, total in zip(catalogue.sites, totals, strict=True):
        seen[site.operation] += int(total)
    counts |= seen
    if "workers" in rank.logs:
        counts += Counter(read=int(rank.logs["workers"]["reads"].sum()))
    ours = {"wait", *(name for name, role, _ in operations if role in ("mark", "phase"))}
    return Counter({name: n for name, n in counts.items() if name not in ours})


def _overhead(file: RankFile, rows: int) -> float:
    beat, operations = file.heartbeat, file.facts["operations"]
    calls = sum(n for _, n in beat.get("counts", []))
    polls = sum(n for op, n in beat.get("counts", []) if POLLS.fullmatch(operations[op][0]))
    folded = min(polls, max(calls - rows - beat.get("dropped_rows", 0), 0))
    per_call = (calls - folded) * beat.get("call_ns", 0) + folded * FOLDED_POLL_NS
    per_call += sum(n * PYTHON_NS.get(operations[op][0], 0) for op, n in beat.get("counts", []))
    return float(per_call + beat.get("upkeep_ns", 0) + beat.get("writer_ns", 0)) / 1e9


def _troubles(file: RankFile) -> Iterator[str]:
    beat = file.heartbeat
    if "error" in beat:
        yield f"the timeline ends early because writing failed ({beat['error']}); counts are exact"
    elif not beat or file.length < beat["length"]:
        yield "the file is cut short or damaged, and was read as far as it goes"
    elif not beat["complete"]:
        yield "the process was killed or is still running, so its last moment may be missing"
    if beat.get("dropped_rows") and beat["over_budget"]:
        yield (
            "near the disk budget, parts of the timeline were dropped (VAPRO_BUDGET_MB raises "
            "it); counts are exact"
        )
    elif beat.get("dropped_rows"):
        yield "the disk could not keep up, so parts of the timeline were dropped; counts are exact"
    for part, reason in file.facts.get("unrecorded", {}).items():
        yield f"{part} are not fully recorded with this torch ({reason})"
    if beat.get("untimed_threads"):
        yield "more than 64 threads made calls at once; the rest were counted but not timed"


def _read_launch(launch: Launch, namer: Namer, job: Job) -> None:
    catalogue, keep = Catalogue(namer.describe), _sampler(launch, job.warnings)
    epoch_ns = launch.first.start_ns
    leads: dict[str, int] = {}
    calls: Counter[str] = Counter()
    troubles = defaultdict(list)
    for number, process in sorted(launch.processes.items()):
        # Ranks on one clock must share one offset, or rounding would reorder their calls.
        lead = leads.setdefault(process.clock, process.unix_lead_ns)
        start = (process.start_ns - process.unix_lead_ns + lead - epoch_ns) / 1e9
        with _reading(process.path):
            file = read_rank_file(process.path)
            namer.learn(file.sites.values())
            rank = read_rank(file, start, catalogue, keep)
            counts = _counts(file, rank, catalogue)
            job.overhead_s = max(job.overhead_s or 0, _overhead(file, process.rows))
            for trouble in _troubles(file):
                troubles[trouble].append(number)
        calls += counts
        if len(rank.events):
            job.ranks.append(rank)
    job.sites, job.paths, job.calls = list(catalogue.sites), list(catalogue.paths), dict(calls)
    job.epoch = epoch_ns / 1e9
    job.phases = {name: total / len(job.ranks) for name, total in catalogue.phases.items()}
    job.missing_ranks = sorted(set(range(launch.first.size)) - {r.number for r in job.ranks})
    job.warnings += [f"On {rank_list(ranks)}, {trouble}." for trouble, ranks in troubles.items()]
    if job.missing_ranks:
        job.warnings.append(
            f"No events from {rank_list(job.missing_ranks)}, so waiting for them cannot be "
            "explained. Gather node-local folders, or start each rank with `vapro exec`."
        )


def read_recording(
    paths: list[Path], launch: int | None = None, *, keep_names: bool = False
) -> Job:
    job = Job()
    if not paths:
        raise InputError("no path was given; name the folder that `vapro run` made")
    if keep_names:
        save_names(paths[0])
    files = [file for path in paths for file in _rank_files(path, job.warnings)]
    processes = list(_processes(files, job.warnings))
    for note in (path / UNRECORDED for path in paths):
        if note.is_file():
            reason = note.read_text(errors="replace")[:1000].strip()
            job.warnings.append(
                f"{'A program' if processes else 'The job'} was not recorded: {reason}."
            )
            if not processes:
                return job
    if not processes:
        problem = job.warnings[0].split(", and was")[0] if job.warnings else "no recording in it"
        raise InputError(f"{paths[0]}: {problem}; record a job with `vapro run -o DIR -- COMMAND`")
    namer = Namer({file.parent for file in files})
    _read_launch(choose_launch(find_launches(processes), launch, job.warnings), namer, job)
    return job


def save_names(folder: Path) -> None:
    """Keep the sites' names with a recording, for when its binaries are rebuilt or out of reach."""
    namer = Namer([folder])
    for path in _rank_files(folder, []):
        with _reading(path):
            namer.learn(read_rank_file(path).sites.values())
    namer.save(folder)
