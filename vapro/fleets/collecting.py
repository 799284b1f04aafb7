"""Adds the jobs under some paths to a store. Saved reports need neither numpy nor pandas."""

from __future__ import annotations

import sqlite3
import time

from .children import Child, Skipped, read_children
from .store import add_jobs
from .summary import Summary

# Jobs are written this often. Others wait only for the writing, and a kill loses little work.
BATCH_S = 1.0


def collect(database: sqlite3.Connection, found: list[Child | Skipped]) -> list[Skipped]:
    """Returns those that could not be added."""
    skipped = [each for each in found if isinstance(each, Skipped)]
    children = [each for each in found if isinstance(each, Child)]
    batch: list[tuple[str, Summary]] = []
    due = time.monotonic() + BATCH_S
    for child, outcome in zip(children, read_children(children), strict=True):
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
        else:
            batch.append((child.name, outcome))
        if batch and time.monotonic() >= due:
            add_jobs(database, batch)
            batch, due = [], time.monotonic() + BATCH_S
    if batch:
        add_jobs(database, batch)
    return skipped
