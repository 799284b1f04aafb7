"""How fast each host of one job computed, in terms that other jobs can be compared with.

A pace is the undisturbed time of one repeat, so passing faults and the job's own are not in it.
Its `workload` is a digest of all that decides this time, apart from the health of the host.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model.columns import bucket
from ..model.job import Job, Rank
from ..model.result import Result
from ..settings import Selection
from ..workloads.splitting import WORK_STEP

# A few fragments hold most of a program's time, and more would only make reports longer.
MAX_FRAGMENTS = 3
MIN_SHARE = 0.1
THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS")


@dataclass
class Pace:
    """An item of the JSON report's `paces`."""

    host: str
    workload: str
    repeat_s: float  # scaled to the least work of its workload, where work is declared
    total_s: float  # in all repeats, on a mean rank of the host


def _core_count(affinity: object) -> int:
    spans = re.findall(r"(\d+)(?:-(\d+))?", str(affinity or ""))
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _usual_shape(rank: Rank) -> int:
    shapes, counts = np.unique(rank.events.shape[rank.events.shape != 0], return_counts=True)
    return int(shapes[counts.argmax()]) if len(shapes) else 0


def _setting(ranks: list[Rank]) -> list[object]:
    """A host's hardware, and its part in the job."""
    first = ranks[0]
    variables = first.details.get("environment")
    return [
        first.details.get("cpu"),
        sorted({re.sub(r"^GPU \S+ ", "", rank.device) for rank in ranks if rank.device}),
        # Other ranks of the same job may have other work.
        [int(rank.number) for rank in ranks],
        _core_count(first.details.get("affinity")),
        [variables.get(name) for name in THREAD_COUNTS] if isinstance(variables, dict) else [],
        _usual_shape(first),
    ]


def _message_size(clusters: pd.DataFrame) -> int:
    """The class of the messages that carry most bytes. It follows the size of the input."""
    calls = clusters[(clusters.category == "communication") & (clusters.work > 0)]
    if calls.empty:
        return 0
    sums = calls.assign(work=calls.work * calls["count"]).groupby("site")[["work", "count"]].sum()
    largest = sums.iloc[int(sums.work.argmax())]
    return int(bucket(np.array(largest["work"] / largest["count"]), WORK_STEP))


def _heaviest_fragments(job: Job, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each of a host's main sites, with its `count`, `seconds` and `work`."""
    fragments = tables["fragments"]
    fragments = fragments[(fragments.category == "compute") & (fragments.baseline_s > 0)]
    work = tables["clusters"].set_index("cluster").work.fillna(0)
    fragments = fragments.assign(
        host=fragments["rank"].map({rank.number: rank.host or None for rank in job.ranks}),
        seconds=fragments.baseline_s * fragments["count"],
        work=fragments.cluster.map(work) * fragments["count"],
    )
    sums = fragments.groupby(["host", "site"], as_index=False)[["count", "seconds", "work"]].sum()
    sums = sums[sums.seconds >= MIN_SHARE * sums.groupby("host").seconds.transform("sum")]
    by_time = sums.sort_values(["host", "seconds"], ascending=[True, False])
    return by_time.groupby("host").head(MAX_FRAGMENTS)


def measure_paces(job: Job, result: Result, user: str | None) -> list[Pace]:
    """Empty for a report that was narrowed to some ranks or times."""
    views = result.views
    if views is None or views.selection != Selection():
        return []
    ranks_of: dict[str, list[Rank]] = defaultdict(list)
    for rank in job.ranks:
        if rank.host:
            ranks_of[rank.host].append(rank)
    if not ranks_of:
        return []
    settings = {host: _setting(ranks) for host, ranks in ranks_of.items()}
    program = job.ranks[0].details.get("program") or sorted(job.calls)
    common = [program, job.rank_count, job.needs_summaries, _message_size(views.tables["clusters"])]

    paces = []
    fragments = _heaviest_fragments(job, views.tables)[["host", "site", "count", "seconds", "work"]]
    for host, site, count, seconds, work in fragments.itertuples(index=False):
        repeat_s = seconds / count
        if work > 0:
            exact = np.log(work / count) / np.log(WORK_STEP)
            repeat_s /= WORK_STEP ** (exact - np.floor(exact))
            amount: list[object] = ["work", int(np.floor(exact))]
        else:
            # Nothing shows the size of the input, and two users seldom have the same.
            amount = ["user", user]
        text = json.dumps([common, settings[host], site, amount], default=str)
        workload = hashlib.blake2b(text.encode(), digest_size=7).hexdigest()
        paces.append(Pace(host, workload, float(repeat_s), float(seconds / len(ranks_of[host]))))
    return paces
