"""Reads an event table: any tool's timings, one row for each thing that a rank did."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array, each_group, label, latest, run_starts
from vapro_analysis.model.job import (
    UNRECORDED_SITE,
    Events,
    Job,
    Kind,
    Links,
    Rank,
    Site,
)
from vapro_analysis.settings import MIN_REPEATS

from ..errors import InputError
from .missing import note_missing
from .overlaps import in_sequence, lay_out
from .table_columns import COUNTS, SPENT
from .table_evidence import add_evidence
from .table_links import table_links

# What ranks that are in step do between one step's rows and the next's.
STEP_WAIT = "(end of step)"
LONGEST_S = 1e10
KINDS = {"compute": Kind.WORK, "communication": Kind.BLOCKING, "io": Kind.FILE, "input": Kind.INPUT}
KIND_ALIASES = {"": "compute", "computation": "compute", "comm": "communication", "i/o": "io"}


@dataclass
class Excerpt:
    """For a table whose `window` column says which stretch of a longer one each row is from."""

    weight: Array
    skipped_s: Array  # before each window


def texts(table: pd.DataFrame, name: str, default: str) -> tuple[Array, list[str]]:
    """A column as codes into its distinct values."""
    if name not in table:
        return np.zeros(len(table), np.int64), [default]
    column = table[name]
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    codes, values = pd.factorize(column.cat.codes.to_numpy() if is_coded else column)
    if is_coded:
        values = np.append(column.cat.categories.to_numpy(object), "")[values]
    again, names = pd.factorize(
        np.array([*(str(each) or default for each in values), default], object)
    )
    return again[codes], list(names)


def kinds(table: pd.DataFrame, source: str) -> Array:
    codes, names = texts(table, "kind", "compute")
    names = [KIND_ALIASES.get(name.lower(), name.lower()) for name in names]
    if unknown := set(names) - set(KINDS):
        raise InputError(f"{source}: kind {min(unknown)!r} is not one of {', '.join(KINDS)}")
    return np.array([KINDS[name] for name in names], np.int8)[codes]


def _with_step_waits(table: pd.DataFrame) -> pd.DataFrame:
    """Ranks that begin each step together have waited for each other, though no row says so."""
    if not {"start", "step"} <= set(table):
        return table
    steps = table.assign(end=table.start + table.duration).groupby(["step", "rank"])
    begin, end = steps.start.min().unstack(), steps.end.max().unstack()
    if len(begin) < MIN_REPEATS or begin.isna().any(axis=None):
        return table
    begins, ends = begin.to_numpy(), end.to_numpy()
    period, busy = np.diff(begins, axis=0), (ends - begins)[:-1]
    idle = begins[1:] - ends[:-1]
    if idle.min() < -1e-6 or period.std(axis=1).mean() >= busy.std(axis=1).mean() / 2:
        return table
    if "window" in table:  # what was passed over between two windows is no wait
        window = table.groupby("step").window.first().to_numpy()
        least, inside = idle.min(axis=1, keepdims=True), np.diff(window) == 0
        idle = idle - least * ~inside[:, None]
    step, rank = np.meshgrid(begin.index[:-1], begin.columns, indexing="ij")
    waits = {"step": step, "rank": rank, "start": ends[:-1], "duration": idle.clip(min=0)}
    added = pd.DataFrame({name: column.ravel() for name, column in waits.items()})
    for name in {"thread", "host", "role"} & set(table):
        added[name] = added["rank"].map(table.groupby("rank")[name].first())
    if "window" in table:
        added["window"] = np.repeat(window[:-1], len(begin.columns))
    return pd.concat([table, added.assign(name=STEP_WAIT, kind="communication")], ignore_index=True)


def _in_order(table: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """The rows by rank, thread and time, and each row's lane."""
    lane = table["rank"].to_numpy(np.int64) << 32 | texts(table, "thread", "")[0]
    if "start" in table:
        if "step" in table and not table.step.isna().any():
            table = table.assign(start=table.start + _set_backs(table, lane))
        duration = table.duration.to_numpy()
        order = np.lexsort((np.where(duration > 0, -duration, -np.inf), table.start, lane))
    elif "step" in table and not table.step.isna().any() and _is_shuffled(table.step, lane):
        order = np.lexsort((table.step, lane))
    else:
        order = np.argsort(lane, kind="stable")
    return table.iloc[order], np.cumsum(run_starts(lane[order]))


def _set_backs(table: pd.DataFrame, lane: Array) -> Array:
    """What to add to each row's start where its clock was set back, so that steps would overlap."""
    order = np.lexsort((table.start, table.step, lane))
    lane, step, start = lane[order], table.step.to_numpy()[order], table.start.to_numpy()[order]
    first = np.flatnonzero(run_starts(lane) | run_starts(step))
    begin, end = start[first], np.maximum.reduceat(start + table.duration.to_numpy()[order], first)
    opens, usual = run_starts(lane[first]), np.median(end - begin)
    back = np.where(opens | (np.roll(begin, 1) - begin <= usual), 0, np.roll(end, 1) - begin)
    shift = np.zeros(len(order))
    # Steps that begin again with each epoch overlap all the time.
    if back.any() and np.mean(end - begin > 10 * usual) < 0.1 and np.mean(back > 0) < 0.05:
        total = np.cumsum(back)
        shift[order] = np.repeat(total - total[latest(opens)], np.diff(first, append=len(order)))
    return shift


def _is_shuffled(step: pd.Series[float], lane: Array) -> bool:
    """Steps that begin again with each epoch are still in order."""
    change = step.groupby(lane).diff()
    return bool((change < 0).sum() > (change > 0).sum() / 4)


def _numbers(table: pd.DataFrame, name: str, default: float) -> Array:
    values = table[name].to_numpy(float) if name in table else np.full(len(table), np.nan)
    return np.where(np.isnan(values), default, values.clip(-(2.0**62), 2.0**62))


def _with_holes(
    table: pd.DataFrame, lane: Array, kind: Array, excerpt: Excerpt
) -> tuple[pd.DataFrame, Array, Array]:
    """Add a row wherever a lane's rows were passed over."""
    window = table.window.to_numpy()
    follows = run_starts(window) & ~run_starts(lane)
    follows &= (excerpt.skipped_s[window] > 0) | (window != np.roll(window, 1) + 1)
    rows = np.repeat(np.arange(len(lane)), 1 + follows)
    hole = np.flatnonzero(np.append(rows[1:] == rows[:-1], False))
    table, kind = table.iloc[rows], kind[rows]
    duration, kind[hole] = table.duration.to_numpy().copy(), Kind.HOLE
    # Steps that begin again with each epoch come to a window several times.
    visits = np.bincount(window[run_starts(window) | run_starts(lane)]) / lane[-1]
    duration[hole] = excerpt.skipped_s[window[follows]] / visits[window[follows]].clip(min=1)
    if "start" in table:
        start = table.start.to_numpy().copy()
        start[hole] = np.minimum(start[hole - 1] + duration[hole - 1], start[hole + 1])
        duration[hole] = start[hole + 1] - start[hole]
        table = table.assign(start=start)
    return table.assign(duration=duration), lane[rows], kind


def _events(table: pd.DataFrame, lane: Array, kind: Array, job: Job) -> Events:
    """One for each row, which may still overlap."""
    if "start" in table:
        start, end = table.start.to_numpy(), (table.start + table.duration).to_numpy()
    else:
        start, end = in_sequence(lane, table.duration.to_numpy())
    name, names = texts(table, "name", "step")
    name, names = np.where(kind == Kind.HOLE, len(names), name), [*names, UNRECORDED_SITE]
    site = label(name, kind)
    examples = np.flatnonzero(site > np.append(-1, np.maximum.accumulate(site)[:-1]))
    job.sites = [Site(names[each]) for each in name[examples]]
    path, job.paths = texts(table, "path", "")
    return Events(
        texts(table, "thread", "")[0],
        start,
        end,
        site,
        kind.copy(),
        _numbers(table, "work", 0).clip(min=0),
        _numbers(table, "count", 1).clip(min=1).astype(np.int64) * (kind != Kind.HOLE),
        np.where(path == job.paths.index(""), -1, path),
        _numbers(table, "step", np.nan),
        np.zeros(len(table), np.uint32),
        np.zeros(len(table), np.float32),
    )


def _links(table: pd.DataFrame, events: Events) -> Links:
    (op, ops), (name, names) = texts(table, "op", ""), texts(table, "name", "step")
    request, requests = texts(table, "request", "")
    columns = {
        key: _numbers(table, key, -1).astype(np.int64)
        for key in ("rank", "peer", "root", "group_size")
    }
    columns |= {key: texts(table, key, "")[0] for key in ("group", "tag")}
    columns["request"] = np.where(request == requests.index(""), -1, request)
    columns["op"] = np.where(op == ops.index(""), name + len(ops), op)
    return table_links(events, columns, ops + names)


def _add_ranks(table: pd.DataFrame, row: Array, events: Events, links: Links, job: Job) -> None:
    """`row` is each event's row."""
    (host, hosts), (role, roles) = texts(table, "host", ""), texts(table, "role", "")
    rank = table["rank"].to_numpy(np.int64)[row]
    evidence = {name: table[name].to_numpy() for name in (*SPENT, *COUNTS) if name in table}
    by_rank = dict(each_group(rank[links.post]))
    for number, own in each_group(rank):
        own_links = links.take(by_rank.get(number, own[:0]))
        own_links.post -= own[0]
        own_links.done -= own[0]
        where, part = hosts[host[row[own[0]]]] or None, roles[role[row[own[0]]]]
        # Without a start, or without a host, every rank keeps its own time.
        clock = where if where and "start" in table else f"rank {number}"
        job.ranks.append(Rank(number, where, clock, events.take(own), own_links, role=part))
        add_evidence(job.ranks[-1], {name: each[row[own]] for name, each in evidence.items()})


def _weigh(job: Job, weight: Array) -> None:
    """`weight` has a value for each event of each rank."""
    stops = np.cumsum([len(rank.events) for rank in job.ranks])
    for rank, own in zip(job.ranks, np.split(weight, stops[:-1]), strict=True):
        order = np.argsort(rank.events.end, kind="stable")
        first = np.flatnonzero(run_starts(own[order]))
        rank.weights = rank.events.end[order[first[1:] - 1]], own[order[first]]


def read_table(
    table: pd.DataFrame,
    source: str,
    *,
    nested: bool = True,
    size: int | None = 0,
    excerpt: Excerpt | None = None,
) -> Job:
    """The table is one that `tidy` gave. `size` is the number of ranks, if it is known, and
    None where a rank may rightly have no rows."""
    if table.empty:
        raise InputError(f"{source}: it has no rows; add one for each timed piece of code")
    job, table = Job(), table if "rank" in table else table.assign(rank=0)
    if "start" in table and table.start.dtype.kind == "M":
        job.epoch = table.start.min().timestamp()
        table = table.assign(start=(table.start - table.start.min()) / pd.Timedelta(seconds=1))
    span = np.ptp(table.start) if "start" in table else 0
    if not max(table.duration.max(), span) < LONGEST_S:
        raise InputError(f"{source}: its times span centuries; check them and their unit")
    if table["rank"].nunique() > 1 and not np.any(kinds(table, source) == Kind.BLOCKING):
        table, job.gaps_are_waits = _with_step_waits(table), True
    table, lane = _in_order(table)
    kind = kinds(table, source)
    if excerpt:
        table, lane, kind = _with_holes(table, lane, kind, excerpt)
    rows = _events(table, lane, kind, job)
    links = _links(table, rows)
    for site, total in zip(
        job.sites,
        np.bincount(rows.site, rows.count * np.isin(kind, (Kind.BLOCKING, Kind.FILE))),
        strict=True,
    ):
        if total and site.operation != STEP_WAIT:
            job.calls[site.operation] = job.calls.get(site.operation, 0) + int(total)

    layout = lay_out(lane, rows.start, rows.end, kind == Kind.BLOCKING, nested, kind == Kind.HOLE)
    if outer := int(np.sum(layout.post < 0)):
        job.warnings.append(f"{outer:,} rows enclose others, and were left out in their favour.")
    events = replace(rows.take(layout.row), start=layout.start, end=layout.end)
    events.kind[layout.is_post] = Kind.LOCAL
    links = replace(links, post=layout.post[links.post], done=layout.done[links.done])
    if table["rank"].nunique() > 1 and not outer:
        # A source that times its computation has more likely left out waiting than work.
        gaps = (events.start - np.roll(events.end, 1))[~run_starts(lane[layout.row])]
        timed = (events.end - events.start) @ (events.kind == Kind.WORK)
        job.gaps_are_waits |= bool(gaps.sum() < timed)
    _add_ranks(table, layout.row, events, links, job)
    if size is not None:
        note_missing(job, max(size, min(job.ranks[-1].number, 1 << 20)))
    if excerpt:
        _weigh(job, excerpt.weight[table.window.to_numpy()[layout.row]])
    return job
