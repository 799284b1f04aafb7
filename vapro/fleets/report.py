"""`vapro.fleet`, and the object that it returns."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from dataclasses import asdict, fields
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

import pandas as pd

from vapro_analysis.fleet.events import Event
from vapro_analysis.fleet.history import History
from vapro_analysis.fleet.ranking import Host, rank_hosts

from ..errors import InputError
from ..files import write_text
from ..workers import using
from . import text
from .children import Skipped, find_children
from .collecting import collect
from .loading import load_history
from .overview import Overview
from .store import open_store

SCHEMA = 1
PathLike = str | os.PathLike[str]


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return {name: round(v, 9) if isinstance(v, float) else v for name, v in row.items()}


class Fleet:
    """What `fleet` returns."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview

    def __repr__(self) -> str:
        return "\n".join(line for line, _ in text.summary(self._overview))

    def _repr_html_(self) -> str:
        from .page import notebook_view

        return notebook_view(self._overview)

    @property
    def hosts(self) -> pd.DataFrame:
        """One row for each host, with the JSON's fields. Suspects come first."""
        rows = [asdict(host) for host in self._overview.hosts]
        return pd.DataFrame(rows, columns=[field.name for field in fields(Host)])

    @property
    def events(self) -> pd.DataFrame:
        """One row for each fault that many jobs shared."""
        rows = [asdict(event) for event in self._overview.events]
        return pd.DataFrame(rows, columns=[field.name for field in fields(Event)])

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        overview = self._overview
        return {
            "schema": SCHEMA,
            "jobs": overview.job_count,
            "skipped": [asdict(each) for each in overview.skipped],
            "hosts": [_rounded(asdict(host)) for host in overview.hosts],
            "exclude": overview.exclude,
            "events": [_rounded(asdict(event)) for event in overview.events],
            "warnings": list(overview.warnings),
        }

    def to_html(self, path: PathLike | None = None) -> str:
        """The page, which is also written to `path`."""
        from .page import page

        html = page(self._overview)
        if path is not None:
            write_text(html, Path(path))
        return html


def _unix_time(since: str | date) -> float:
    if isinstance(since, datetime):
        moment = since
    else:
        try:
            moment = datetime.fromisoformat(str(since).strip().replace("Z", "+00:00"))
        except ValueError:
            raise InputError(
                f"{since!s} is not a date; write it like 2026-03-31 or 2026-03-31T14:00+02:00"
            ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()


def _warnings(history: History, undated: int) -> list[str]:
    jobs = history.jobs
    counts = {
        "Jobs that were left out because they have no date: {}.": undated,
        "Jobs that cannot help the ranking because they name no host: {}.": (
            jobs.lists_hosts & (jobs.host_count == 0)
        ).sum(),
        "Reports from an older vapro: {}. They name only the hosts that they blame, so the "
        "number of jobs per host is too low. Give their recordings instead, if you have them.": (
            ~jobs.lists_hosts
        ).sum(),
    }
    return [sentence.format(f"{count:,}") for sentence, count in counts.items() if count]


def make_fleet(
    paths: list[Path], db: Path | None, since: str | date | None, outputs: Collection[Path] = ()
) -> Fleet:
    """The `outputs` are no jobs, even if they lie under the paths."""
    if not paths and db is None:
        raise InputError("there are no jobs to rank; give a folder of jobs, or a database")
    if not paths and db is not None and not db.exists():
        raise InputError(f"{db}: no such database; check the path, or give jobs to add")
    start = None if since is None else _unix_time(since)
    found = find_children(paths, [*outputs, *filter(None, [db])])
    with open_store(db) as database:
        skipped: list[Skipped] = collect(database, found)
        history, undated = load_history(database, start)
    ranking = rank_hosts(history)
    return Fleet(Overview.of(history, ranking, skipped, _warnings(history, undated)))


def fleet(
    *paths: PathLike | Iterable[PathLike],
    db: PathLike | None = None,
    since: str | date | None = None,
    executor: Executor | None = None,
) -> Fleet:
    """Rank hosts by how many different jobs ran on them.

    Each child of a path is one job: a recording, a `report.json`, or anything that `analyze` reads.
    With `db`, they are added to that SQLite file, and all of its jobs are ranked. `since` leaves
    out the jobs that ended earlier. Jobs are analysed on the `executor`, by default a pool.
    """
    try:
        groups = ([each] if isinstance(each, str | os.PathLike) else each for each in paths)
        all_paths = [Path(path) for group in groups for path in group]
    except TypeError:
        raise InputError("a fleet is read from files; pass the paths of folders of jobs") from None
    with using(executor):
        return make_fleet(all_paths, None if db is None else Path(db), since)
