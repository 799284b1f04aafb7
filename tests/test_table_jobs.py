"""Several tables are read as one job only if they are one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vapro
from vapro.exports.table import write_parquet

DAY_S = 86400


def job(seed=0, *, ranks=3, first_step=0, start_s=0.0, name="solve"):
    """60 steps of a second each, in which a rank computes and then sums."""
    rng, rows = np.random.default_rng(seed), []
    for step in range(60):
        for rank in range(ranks):
            begin, computing = start_s + step, rng.uniform(0.8, 0.9)
            rows.append((rank, first_step + step, name, "compute", begin, computing))
            rows.append((rank, first_step + step, "sum", "comm", begin + computing, 1 - computing))
    return pd.DataFrame(rows, columns=["rank", "step", "name", "kind", "start", "duration"])


def without(table, *columns):
    return table.drop(columns=list(columns))


def dated(table):
    return table.assign(start=pd.Timestamp("2026-03-01") + pd.to_timedelta(table.start, "s"))


def by(column, table, name):
    return {name.format(value): rows for value, rows in table.groupby(column)}


def by_rank(table, name):
    return {path: without(rows, "rank") for path, rows in by("rank", table, name).items()}


def two(one, other, *dropped):
    return {"a.csv": without(one, *dropped), "b.parquet": without(other, *dropped)}


def saved(tables):
    for name, table in tables.items():
        path = Path("tables", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
    return "tables"


A, B = job(0), job(1)
DIFFERENT = {
    "same steps": (two(A, B), "the same steps of rank 0"),
    "same steps, days apart": (two(A, job(1, start_s=DAY_S)), "the same steps"),
    "no times": (two(A, B, "start"), "the same steps"),
    "other sizes": (two(A, job(1, ranks=5)), "the same steps"),
    "no steps": (two(A, B, "step"), "two things at once"),
    "other programs": (two(A, job(1, name="train", start_s=0.4)), "two things at once"),
    "dates": (two(dated(A), dated(job(1, start_s=DAY_S)), "step"), "pauses for 24.0 h"),
    "durations alone": (two(A, B, "step", "start"), "no `step` or `start`"),
    "a folder each": (by_rank(A, "a/rank{}.csv") | by_rank(B, "b/rank{}.csv"), "the same steps"),
    "split by kind": (by("kind", A, "a-{}.csv") | by("kind", B, "b-{}.csv"), "the same steps"),
    "pieces of each": ({"a/part-0.csv": A, "b/part-0.csv": B}, "the same steps"),
    "numbered runs": (by_rank(A, "run{}.csv"), "their names hold job numbers"),
}
LATER = job(1, first_step=60, start_s=60)
WHOLE_STEPS = A[A.name == "sum"].assign(name="step", kind="compute", start=A.step, duration=1.0)
ONE = {
    "by rank": by("rank", A, "{}.csv"),
    "by rank, in the names": by_rank(A, "run1.rank{}.csv"),
    "by kind": by("kind", A, "{}.csv"),
    "by kind, without times": by("kind", without(A, "start", "step"), "{}.csv"),
    "by thread": two(A.assign(thread=1), B.assign(thread=2)),
    "by time": two(A, LATER),
    "by time, without steps": two(dated(A), dated(LATER), "step"),
    "by step, without times": two(A, LATER, "start"),
    "resumed the next day": two(A, job(1, first_step=50, start_s=DAY_S)),
    "steps and their phases": two(A, WHOLE_STEPS),
    "a tool's pieces": {f"part-{n}.csv": without(t, "step", "start") for n, t in enumerate((A, B))},
    "an empty file": two(A, B.iloc[:0]),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_different_jobs_are_refused(case):
    tables, reason = DIFFERENT[case]
    with pytest.raises(vapro.InputError, match=f"^tables/.* and .* different jobs.*{reason}"):
        vapro.load(saved(tables))


@pytest.mark.parametrize("case", ONE)
def test_one_job_may_be_split(case):
    events = vapro.load(saved(ONE[case])).events
    assert set(events["rank"]) == {0, 1, 2} and len(events) >= len(A)


def test_exports_are_whole_jobs():
    for name, table in {"a": A, "b": LATER}.items():
        write_parquet(vapro.load(table)._job, Path(name))
    with pytest.raises(vapro.InputError, match="the export of a whole job"):
        vapro.load("a", "b")
