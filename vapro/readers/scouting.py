"""Plans the sample of a long recording on one rank, and finds the same stretches on the others.

A rank that waits for the rest keeps the whole job's pace. Windows begin and end at collectives,
so they hold the same calls on every rank, whatever its clock says.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Sample
from vapro_analysis.sampling import iteration_marks, plan_sample

from .chunks import Piece, RankFile
from .ticks import Clock, added_up, after_loss
from .windows import Windows

CHUNKS_AT_ONCE = 128
COLUMNS = ("site", "gap", "duration", "object", "tag")


def _batches(file: RankFile, thread: int | None) -> Iterator[tuple[list[Piece], dict[str, Array]]]:
    pieces = [piece for piece in file.pieces.get(0, []) if thread in (None, piece.thread)]
    for at in range(0, len(pieces), CHUNKS_AT_ONCE):
        batch = pieces[at : at + CHUNKS_AT_ONCE]
        rows = file.columns(0, batch, COLUMNS)
        rows["length"] = rows["gap"] + rows["duration"]
        rows["end"] = added_up(batch, rows["length"])
        yield batch, rows


def _sites(file: RankFile, field: int, value: str) -> list[int]:
    operations = file.facts["operations"]
    return [n for n, note in file.sites.items() if operations[note["op"]][field] == value]


def _meetings(file: RankFile) -> tuple[dict[str, tuple[Array, Array]], set[int]]:
    """The numbers and ticks of the collectives in each group of all ranks, and the chunks that
    set up persistent requests."""
    size = file.facts["world_size"]
    groups = {n: o["group"] for n, o in file.objects.items() if o.get("size") == size}
    meets, persistent = _sites(file, 1, "all"), _sites(file, 2, "persistent")
    found: dict[str, list[Array]] = {}
    pinned = set()
    for batch, rows in _batches(file, None):
        meeting = np.flatnonzero(np.isin(rows["site"], meets))
        for number in groups.keys() & set(np.unique(rows["object"][meeting]).tolist()):
            own = meeting[rows["object"][meeting] == number]
            found.setdefault(groups[number], []).append(
                np.stack([rows["tag"][own], rows["end"][own]])
            )
        if persistent:
            ends = np.cumsum([piece.rows for piece in batch])
            setting_up = np.flatnonzero(np.isin(rows["site"], persistent))
            pinned |= {id(batch[n]) for n in np.searchsorted(ends, setting_up, "right")}
    joined = {group: np.concatenate(parts, axis=1) for group, parts in found.items()}
    ordered = {group: both[:, np.argsort(both[0])] for group, both in joined.items()}
    return {group: (tags, ticks) for group, (tags, ticks) in ordered.items()}, pinned


def _iterations(file: RankFile, clock: Clock) -> tuple[Array, Array, Array]:
    """When each of the main thread's iterations ends, its recorded seconds, and its rows."""
    threads: Counter[int] = Counter()
    for piece in file.pieces[0]:
        threads[piece.thread] += piece.rows
    ends, seconds, rows_in = [], [], []
    time, count, before = 0.0, 0, None
    for batch, rows in _batches(file, threads.most_common(1)[0][0]):
        end = clock.seconds(rows["end"])
        length = np.diff(end, prepend=end[0] if before is None else before) * ~after_loss(batch)
        marks = iteration_marks(rows["site"], length)
        # Phases that lack the main loop's fragment are cut evenly.
        usual = max(int(np.median(np.diff(marks))), 1) if len(marks) else 256
        edges = np.concatenate([[-1], marks, [len(end)]])
        far = np.flatnonzero(np.diff(edges) > 4 * usual)
        cuts = (np.arange(edges[n] + usual, edges[n + 1] - usual, usual) for n in far)
        marks = np.sort(np.concatenate([marks, *cuts]))
        total = time + np.cumsum(length)
        ends.append(end[marks])
        seconds.append(total[marks])
        rows_in.append(count + marks + 1)
        time, count, before = total[-1], count + len(end), end[-1]
    return (
        np.concatenate([*ends, [np.inf]]),
        np.diff(np.concatenate([*seconds, [time]]), prepend=0),
        np.diff(np.concatenate([*rows_in, [count]]), prepend=0),
    )


@dataclass
class Route:
    """The windows' edges, each some seconds after one of a group's collectives."""

    sample: Sample
    weight: Array
    time: Array  # on the scout's clock, for a rank that lacks the collective
    group: str
    tag: Array
    delay: Array

    def on(self, file: RankFile, clock: Clock) -> tuple[Windows, set[int]]:
        """One rank's windows, and the chunks that it needs besides."""
        (meetings, pinned), time = _meetings(file), self.time
        if self.group in meetings:
            tags, ticks = meetings[self.group]
            at = np.searchsorted(tags, self.tag).clip(max=len(tags) - 1)
            time = np.where(tags[at] == self.tag, clock.seconds(ticks[at]) + self.delay, time)
        time = np.maximum.accumulate(time)
        return Windows(time[0::2], time[1::2], self.weight), pinned


def plan_route(file: RankFile, clock: Clock, share: float) -> Route:
    """For that share of the job's rows."""
    ends, seconds, rows = _iterations(file, clock)
    plan = plan_sample(seconds, rows, share * rows.sum())
    time = np.append(-np.inf, ends)[np.column_stack([plan.first, plan.stop]).ravel()]
    # What the collector dropped is taken to have been like the rest.
    dropped = file.heartbeat.get("dropped_rows", 0) / sum(p.rows for p in file.pieces[0])
    nothing = np.zeros(len(time), np.int64)
    route = Route(plan.sample, plan.weight * (1 + dropped), time, "", nothing, nothing)
    if meetings := _meetings(file)[0]:
        route.group = max(meetings, key=lambda group: len(meetings[group][0]))
        tags, ticks = meetings[route.group]
        met = clock.seconds(ticks)
        at = np.searchsorted(met, time).clip(max=len(met) - 1)
        # An edge moves on to the next collective, unless that is more than an iteration away.
        following = np.append(ends, [np.inf])[np.searchsorted(ends, time, "right")]
        near = np.isfinite(time) & (met[at] >= time) & (met[at] < following)
        route.tag, route.delay = tags[at], np.where(near, 0, time - met[at])
    return route
