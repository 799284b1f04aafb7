"""Reads a store into the tables that the engine ranks."""

from __future__ import annotations

import sqlite3

import pandas as pd

from vapro_analysis.fleet.history import History

from .store import transaction

ROWS_AT_ONCE = 50_000
COLUMNS = {
    "jobs": {
        "job": int,
        "name": object,
        "user": object,
        "program": object,
        "start_unix": float,
        "wall_s": float,
        "host_count": int,
        "lists_hosts": bool,
        "is_judged": bool,
    },
    "runs": {"run": int, "job": int, "host": object, "role": int},
    "paces": {"run": int, "workload": int, "repeat_s": float, "total_s": float},
    "faults": {
        "fault": int,
        "job": int,
        "kind": object,
        "cause": object,
        "start_s": float,
        "end_s": float,
        "lost_s": float,
        "slowdown": float,
        "host_count": int,
        "is_first_rank": bool,
        "rival": object,
    },
    "blames": {"fault": int, "run": int, "place": object, "process": object},
}
# The table whose rows each of these columns numbers.
OWNERS = {"job": "jobs", "run": "runs", "fault": "faults"}
OF_RECENT_JOBS = "job IN (SELECT job FROM jobs WHERE start_unix + wall_s >= :since)"
OF_RECENT_RUNS = f"run IN (SELECT run FROM runs WHERE {OF_RECENT_JOBS})"


def _table(database: sqlite3.Connection, name: str, since: float | None) -> pd.DataFrame:
    types = COLUMNS[name]
    query = f"SELECT {', '.join(types)} FROM {name}"
    if since is not None:
        query += " WHERE " + (OF_RECENT_JOBS if "job" in types else OF_RECENT_RUNS)
    parts = pd.read_sql_query(query, database, params={"since": since}, chunksize=ROWS_AT_ONCE)
    return pd.concat([part.astype(types) for part in parts], ignore_index=True)


def load_history(database: sqlite3.Connection, since: float | None) -> tuple[History, int]:
    """The jobs that ended at or after `since`, and the number left out for having no date."""
    with transaction(database, writes=False):
        tables = {name: _table(database, name, since) for name in COLUMNS}
        (undated,) = database.execute("SELECT count(*) - count(start_unix) FROM jobs").fetchone()
    for column, owner in OWNERS.items():
        numbers = pd.Index(tables[owner].pop(column))
        for name, table in tables.items():
            if column in table:
                table[column] = numbers.get_indexer(pd.Index(table[column]))
                # Rows stay behind if somebody deletes jobs without SQLite's foreign keys.
                tables[name] = table[table[column] >= 0].reset_index(drop=True)
    return History(**tables), 0 if since is None else undated
