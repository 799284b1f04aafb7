"""Refuses event tables that come from different jobs.

One job's files may be split by rank, by thread, by the kind of row or by time. So files are
compared only where they share a rank, and by that rank's first rows.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from .columns import TIMES, meaning, tidy
from .exported import is_exported
from .files import file_ranks
from .parts import Part

# The columns that say which code a row timed.
CODE = ("thread", "kind", "name")
FIRST_ROWS = 5000
# A job that resumes from a checkpoint repeats some steps, but not most.
MOST = 0.5
# No job pauses for longer than this, and than it runs before and after.
LONGEST_PAUSE_S = 600
# How tools name the pieces of one table.
PIECE = re.compile(r"(?<![a-z])(part|chunk|shard)[-_.=]?\d", re.IGNORECASE)
JOB_NUMBER = re.compile(r"(?<![a-z])(?:job|run|trial|attempt|seed)(?:_?id)?[-_.=]?(\d+)", re.I)


class Sign(NamedTuple):
    """Why two files are not of one job."""

    one: Path
    other: Path
    reason: str


@dataclass
class Excerpt:
    """A file's first rows of one rank."""

    path: Path
    parts: list[Part]
    columns: Mapping[str, str]
    rank: int
    rows: pd.DataFrame

    def keys(self, *more: str) -> set[tuple[object, ...]]:
        """The distinct pieces of code, each with its values in `more` columns."""
        table = self.rows.reindex(columns=[*CODE, *more]).dropna(subset=list(more))
        return set(table.astype(object).fillna("").itertuples(index=False, name=None))

    @property
    def first_s(self) -> float:
        return float(_seconds(self.rows).min())

    def last_s(self) -> float:
        """Reads the file's end."""
        *_, batch = self.parts[-1].batches(self.columns, ("rank", "step", *CODE, *TIMES))
        rows = tidy(batch, deepcopy(self.parts[-1].cells))
        rows = rows[rows["rank"] == self.rank] if "rank" in rows else rows
        rows = rows if len(rows) else self.rows
        return float((_seconds(rows) + rows.duration).max())


def _seconds(rows: pd.DataFrame) -> pd.Series[float]:
    is_date = rows.start.dtype.kind == "M"
    return rows.start.astype(np.int64) / 1e9 if is_date else rows.start


def _excerpt(
    path: Path, parts: list[Part], columns: Mapping[str, str], rank: int
) -> Excerpt | None:
    batch = next(parts[0].batches(columns, ("rank", "step", *CODE, *TIMES)), None)
    if batch is None:
        return None
    rows = tidy(batch, deepcopy(parts[0].cells))
    rows = (rows[rows["rank"] == rank] if "rank" in rows else rows).iloc[:FIRST_ROWS]
    return Excerpt(path, parts, columns, rank, rows) if len(rows) else None


def _first_ranks(parts: list[Part], columns: Mapping[str, str]) -> set[int]:
    for batch in itertools.islice(parts[0].batches(columns, ("rank",)), 1):
        for header, column in batch.items():
            if meaning(header) == ("rank", 1.0):
                ranks = pd.to_numeric(column.drop_duplicates(), errors="coerce")
                return set(ranks[np.isfinite(ranks)].astype(int))
    return set()


def _repeats(excerpts: list[Excerpt], *more: str) -> Iterator[tuple[Path, Path]]:
    """Pairs of files, of which the second mostly has keys that came before."""
    owners: dict[tuple[object, ...], Path] = {}
    for excerpt in excerpts:
        keys = excerpt.keys(*more)
        earlier = [owners[key] for key in keys if key in owners]
        if len(earlier) > MOST * min(len(keys), len(owners)):
            yield min(earlier), excerpt.path
        owners |= dict.fromkeys(keys, excerpt.path)


def _collisions(excerpts: list[Excerpt]) -> Iterator[tuple[Path, Path]]:
    """Pairs of files by which a thread mostly computed two things at once."""
    tables = [
        each.rows.reindex(columns=[*CODE, "duration"]).assign(
            start=_seconds(each.rows), file=number
        )
        for number, each in enumerate(excerpts)
    ]
    rows = pd.concat([each.astype(dict.fromkeys(CODE, object)) for each in tables])
    rows = rows.fillna(dict.fromkeys(CODE, "")).astype(dict.fromkeys(CODE, str))
    rows = rows[rows.kind.str.lower().isin(("", "compute", "computation"))]
    rows = rows.assign(end=rows.start + rows.duration)
    rows = rows.sort_values(["thread", "start", "end"], ascending=[True, True, False])
    rows = rows.reset_index(drop=True)
    before = rows.shift()
    # Rounded times overlap a little, and a row may enclose those of other code.
    overlap = np.minimum(before.end, rows.end) - rows.start
    overlaps = overlap > np.minimum(before.duration, rows.duration) / 4
    is_enclosed = (before.name != rows.name) & (rows.end - before.end < rows.duration / 4)
    collides = overlaps & ~is_enclosed & (before.thread == rows.thread) & (before.file != rows.file)
    if collides.sum() > max(MOST * rows.file.value_counts().min() / 2, 1):
        at = collides.idxmax()
        yield excerpts[int(before.file[at])].path, excerpts[int(rows.file[at])].path


def _pauses(excerpts: list[Excerpt]) -> Iterator[tuple[Path, Path, float]]:
    """Pairs of files with a long pause between them, and its seconds."""
    earliest, *rest = sorted(excerpts, key=lambda each: each.first_s)
    latest, reached_s = earliest, earliest.last_s()
    for excerpt in rest:
        pause_s, last_s = excerpt.first_s - reached_s, excerpt.last_s()
        if pause_s > max(LONGEST_PAUSE_S, reached_s - latest.first_s, last_s - excerpt.first_s):
            yield latest.path, excerpt.path, pause_s
        if last_s > reached_s:
            latest, reached_s = excerpt, last_s


def _steps_follow(excerpts: list[Excerpt]) -> bool:
    spans = sorted((each.rows.step.min(), each.rows.step.max()) for each in excerpts)
    return all(one[0] < other[0] and one[1] < other[1] for one, other in itertools.pairwise(spans))


def _signs_in_rows(excerpts: list[Excerpt]) -> Iterator[Sign]:
    rank = excerpts[0].rank
    has_steps = all("step" in each.rows for each in excerpts)
    if has_steps:
        for pair in _repeats(excerpts, "step"):
            yield Sign(*pair, f"both hold the same steps of rank {rank}")
        if _steps_follow(excerpts):
            return
    if all("start" in each.rows for each in excerpts):
        for pair in _collisions(excerpts):
            yield Sign(*pair, f"rank {rank} would be computing two things at once")
        for one, other, pause_s in _pauses(excerpts):
            yield Sign(one, other, f"rank {rank} pauses for {pause_s / 3600:.1f} h between them")
    elif not has_steps:
        for pair in _repeats(excerpts):
            yield Sign(
                *pair,
                f"both hold rank {rank}, and have no `step` or `start` column to put them in order",
            )


def _signs_in_names(paths: list[Path], ranks: list[int | None]) -> Iterator[Sign]:
    """The number that would be taken for each file's rank is called a job's."""
    named = [path for path, rank in zip(paths, ranks, strict=True) if rank is not None]
    numbers = [[int(n) for n in JOB_NUMBER.findall("/".join(p.parts[-2:]))] for p in named]
    taken = [rank for rank in ranks if rank is not None]
    if len(set(taken)) > 1 and all(rank in own for rank, own in zip(taken, numbers, strict=True)):
        yield Sign(named[0], named[1], "their names hold job numbers, and no column gives a rank")


def _signs(
    files: list[list[Part]], paths: list[Path], has_rank: list[bool], columns: Mapping[str, str]
) -> Iterator[Sign]:
    for number, parts in enumerate(files):
        if is_exported(parts[0].headers):
            yield Sign(paths[number], paths[number - 1], "the first is the export of a whole job")
    ranks = file_ranks(paths, has_rank)
    yield from _signs_in_names(paths, ranks)
    holders: dict[int, list[int]] = defaultdict(list)
    for number, (parts, named) in enumerate(zip(files, ranks, strict=True)):
        for rank in _first_ranks(parts, columns) if named is None else {named}:
            holders[rank].append(number)
    # Each set of files that share ranks is compared once, by the lowest of those.
    shared = {tuple(holders[rank]): rank for rank in sorted(holders, reverse=True)}
    for numbers, rank in reversed(shared.items()):
        are_pieces = all(PIECE.search(paths[number].name) for number in numbers)
        if len(numbers) < 2 or (are_pieces and len({paths[n].parent for n in numbers}) == 1):
            continue
        found = (_excerpt(paths[number], files[number], columns, rank) for number in numbers)
        if len(excerpts := list(filter(None, found))) > 1:
            yield from _signs_in_rows(excerpts)


def refuse_different_jobs(
    files: list[list[Part]], paths: list[Path], has_rank: list[bool], columns: Mapping[str, str]
) -> None:
    """`files` has each path's parts, and `has_rank` says which have a column for the rank."""
    if len(files) > 1 and (sign := next(_signs(files, paths, has_rank, columns), None)):
        raise InputError(
            f"{sign.one} and {sign.other} are tables of different jobs ({sign.reason}); analyse "
            "each job on its own, or give them to `vapro compare`"
        )
