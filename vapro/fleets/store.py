"""Keeps the jobs' summaries in an SQLite file.

Each write is one transaction, so a kill loses nothing that was there. The file uses SQLite's plain
journal: a write-ahead log needs shared memory, which hosts on one file system do not have.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from ..folders import FILE_MODE
from .summary import Summary

VERSION = 1
APPLICATION_ID = int.from_bytes(b"vapr", "big")
SCHEMA = Path(__file__).with_name("schema.sql")
# Many epilogs may queue behind a ranking that reads the whole file.
PATIENCE_S = 120.0


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    # A writer takes its lock at once. Two that began as readers would wait for each other.
    database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with database:
        yield


def _is_new(database: sqlite3.Connection, name: object) -> bool:
    (application,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if not application and not database.execute("SELECT 1 FROM sqlite_master").fetchall():
        return True
    if application != APPLICATION_ID:
        raise InputError(f"{name}: it is another program's database; choose another file")
    if version > VERSION:
        raise InputError(f"{name}: it has version {version} of the schema; use a newer vapro")
    return False


def _prepare(database: sqlite3.Connection, name: object) -> None:
    database.execute("PRAGMA foreign_keys = ON")
    with transaction(database, writes=False):
        if not _is_new(database, name):
            return
    with transaction(database, writes=True):
        if _is_new(database, name):  # another process may have come first
            # `executescript` would end the transaction.
            for statement in SCHEMA.read_text().split(";\n"):
                database.execute(statement)
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {VERSION}")


def _explained(error: sqlite3.Error) -> str:
    text = str(error)
    if "locked" in text:
        return f"another process has held it for {PATIENCE_S:.0f} s; try again"
    if "not a database" in text:
        return "it is not a database; choose another file"
    if "malformed" in text:
        return "the database is damaged; restore a copy, or add the jobs to a new file"
    return f"cannot use the database ({text}); check its permissions, its folder's, and the disk"


@contextlib.contextmanager
def open_store(path: Path | None) -> Iterator[sqlite3.Connection]:
    """Without a path, the store is in memory."""
    try:
        if path is not None and not path.exists():
            # It names users and their programs, so it is as private as a recording.
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, FILE_MODE))
    except OSError as error:
        raise InputError(f"{path}: cannot write ({error.strerror}); choose another file") from None
    target = ":memory:" if path is None else path.absolute()
    try:
        with contextlib.closing(sqlite3.connect(target, PATIENCE_S)) as database:
            database.isolation_level = None
            _prepare(database, path)
            yield database
    except sqlite3.Error as error:
        raise InputError(f"{path or 'the jobs'}: {_explained(error)}") from None


def _insert(database: sqlite3.Connection, table: str, **values: object) -> int | None:
    names, marks = ", ".join(values), ", ".join("?" * len(values))
    statement = f"INSERT INTO {table} ({names}) VALUES ({marks})"
    return database.execute(statement, tuple(values.values())).lastrowid


def _insert_faults(
    database: sqlite3.Connection, job: int | None, summary: Summary, runs: dict[str, int | None]
) -> None:
    for finding in summary.findings:
        hosts = dict.fromkeys(finding.hosts)
        fault = _insert(
            database,
            "faults",
            job=job,
            kind=finding.kind,
            cause=finding.cause,
            start_s=finding.start_s or 0.0,
            end_s=finding.end_s or summary.wall_s or 0.0,
            lost_s=finding.lost_s,
            slowdown=finding.slowdown,
            host_count=len(hosts),
            is_first_rank=finding.ranks == [0],
            rival=finding.rival,
        )
        for host in hosts:
            where = {"place": finding.place_on(host), "process": finding.process}
            _insert(database, "blames", fault=fault, run=runs[host], **where)


def _add(database: sqlite3.Connection, name: str, summary: Summary) -> None:
    identity, wall_s, facts = summary.identity, summary.wall_s or 0.0, summary.facts
    query = "SELECT job, wall_s FROM jobs WHERE identity = ?"
    for stored, stored_wall_s in database.execute(query, [identity]).fetchall():
        if stored_wall_s >= wall_s:
            return
        # It was still running when it was first added.
        database.execute("DELETE FROM jobs WHERE job = ?", [stored])
    host_count = summary.host_count
    job = _insert(
        database,
        "jobs",
        identity=identity,
        name=str(facts.id or name).encode(errors="replace").decode(),
        user=facts.user,
        program=facts.program,
        start_unix=summary.start_unix,
        wall_s=wall_s,
        host_count=host_count,
        lists_hosts=summary.job is not None,
        is_judged=summary.verdict != "insufficient_data",
    )
    runs = {
        host: _insert(database, "runs", job=job, host=host, role=summary.role_of(ranks, host_count))
        for host, ranks in summary.hosts.items()
    }
    paces = [
        (runs[pace.host], int(pace.workload, 16), pace.repeat_s, pace.total_s)
        for pace in summary.paces
        if pace.host in runs and pace.repeat_s > 0
    ]
    database.executemany("INSERT OR IGNORE INTO paces VALUES (?, ?, ?, ?)", paces)
    _insert_faults(database, job, summary, runs)


def add_jobs(database: sqlite3.Connection, jobs: Iterable[tuple[str, Summary]]) -> None:
    """Each job comes with a name for it. All are added or none, and none twice."""
    with transaction(database, writes=True):
        for name, summary in jobs:
            _add(database, name, summary)
