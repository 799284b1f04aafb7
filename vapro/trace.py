"""A job's events, before analysis."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import CATEGORIES, CATEGORY_OF_KIND, Events, Job

from .errors import InputError
from .preparing.jobs import open_jobs, prepared
from .readers.catalog import Catalog
from .readers.tables.columns import Cells
from .readers.tables.parts import frame_parts
from .readers.tables.reader import read_tables
from .words import counted

PathLike = str | os.PathLike[str]
EVENT_COLUMNS = ["rank", "host", "thread", "start", "end", "duration", "name", "kind", "work"]
EVENT_COLUMNS += ["count", "step", "function", "location", "path"]


def _all_events(job: Job) -> tuple[Events, Array]:
    """By rank, thread and time, and for each its place in the job's ranks."""
    everyone = np.arange(len(job.ranks))
    if not job.windows:
        owner = np.repeat(everyone, [len(rank.events) for rank in job.ranks])
        return Events.join([rank.events for rank in job.ranks]), owner
    parts, owners = [], []
    for source in job.windows:
        window = source.read()
        parts.append(window.events)
        owners.append(np.repeat(everyone, np.diff(window.rank_bounds)))
    events, owner = Events.join(parts), np.concatenate(owners)
    order = np.lexsort((events.thread, owner))
    return events.take(order), owner[order]


class Trace:
    """What `load` returns: one launch's events, and the way to the others."""

    def __init__(self, catalog: Catalog, launch: int | None = None) -> None:
        self._catalog = catalog
        self._is_picked = launch is not None
        self._launch = catalog.choose(launch)
        self._job = catalog.read(self._launch)

    def __repr__(self) -> str:
        ranks = counted(len(self._job.ranks), "rank")
        if self._job.windows:
            return f"<vapro.Trace: {ranks}, in {counted(len(self._job.windows), 'window')}>"
        events = sum(len(rank.events) for rank in self._job.ranks)
        return f"<vapro.Trace: {ranks}, {counted(events, 'event')}>"

    @property
    def calls(self) -> dict[str, int]:
        """The program's calls by name, summed over ranks."""
        return dict(self._job.calls)

    @property
    def warnings(self) -> list[str]:
        notes = [] if self._is_picked else self._catalog.notes(self._launch)
        return notes + self._job.warnings

    @property
    def events(self) -> pd.DataFrame:
        """One row for each call or mark. Times are seconds, before clocks are aligned."""
        job = self._job
        if not job.ranks:
            return pd.DataFrame(columns=EVENT_COLUMNS)
        events, owner = _all_events(job)
        origin = events.start.min(initial=np.inf)
        columns = (
            np.array([rank.number for rank in job.ranks])[owner],
            np.array([rank.host for rank in job.ranks], object)[owner],
            events.thread,
            events.start - origin,
            events.end - origin,
            events.end - events.start,
            np.array([site.operation for site in job.sites], object)[events.site],
            np.array(CATEGORIES, object)[CATEGORY_OF_KIND[events.kind]],
            events.work,
            events.count,
            events.step,
            np.array([site.function for site in job.sites], object)[events.site],
            np.array([site.location for site in job.sites], object)[events.site],
            np.array([*job.paths, None], object)[events.path],
        )
        table = pd.DataFrame(dict(zip(EVENT_COLUMNS, columns, strict=True)))
        return table.iloc[np.flatnonzero(events.count > 0)].reset_index(drop=True)


Source = PathLike | Iterable[PathLike] | pd.DataFrame | Trace


def load(
    source: Source,
    /,
    *more: PathLike,
    launch: int | None = None,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Trace:
    """Read one job: a recording, another tool's traces or log, or a table of events.

    If the job started its ranks more than once, `launch` picks one start, counting from 1. The
    default is the longest. `pattern` is a regular expression with named groups, for a text log.
    `columns` gives a table's own header for each of vapro's names: {"duration_ms": "Latency"}.
    """
    if isinstance(source, Trace | pd.DataFrame):
        if more or launch is not None or pattern is not None:
            raise InputError(
                "further paths, `launch` and `pattern` apply only to files; leave them out for a "
                "Trace or a DataFrame"
            )
        if isinstance(source, Trace):
            if columns:
                raise InputError(
                    "this Trace has already been read, so `columns` has no effect; pass `columns` "
                    "to `load`"
                )
            return source
        parts = frame_parts(source, Cells("the table", "row"))
        job = read_tables([parts], [Path()], columns or {}, whole=False)
        return Trace(prepared(Catalog.of(job)))
    try:
        several = [source] if isinstance(source, str | os.PathLike) else list(source)
        paths = [Path(path) for path in (*several, *more)]
    except TypeError:
        kind = type(source).__name__
        raise InputError(f"cannot read a {kind}; pass paths, a Trace or a DataFrame") from None
    return Trace(open_jobs(paths, launch, pattern, columns or {}), launch)
