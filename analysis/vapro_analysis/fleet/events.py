"""Finds the times at which many jobs suffered the same fault, such as a slow file system."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..model.columns import Array
from .blame import is_jobs_own
from .history import History

MIN_JOBS = 3
FALSE_ALARM = 0.01
# However quiet the past was, jobs are taken to spend this share of their time in a fault.
MIN_RATE = 0.02
# Servers and switches fail for some of the jobs. A fault of hosts is shared only if most have it.
OF_SERVERS = ("storage", "network")
# Faults with shorter pauses between them are one event, since jobs do not write all the time.
PAUSE_S = 600.0


@dataclass
class Event:
    """An item of the fleet report's `events`."""

    cause: str
    start_unix: float
    end_unix: float
    jobs: list[str]
    lost_node_hours: float


def _candidates(history: History) -> pd.DataFrame:
    faults = history.faults
    jobs = history.jobs.iloc[faults.job].set_index(faults.index)
    # A loader that stalls in many jobs at once is waiting for the file system.
    is_stall = (faults.cause == "data_loading") & (faults.kind != "waste")
    table = faults.assign(
        cause=faults.cause.mask(is_stall, "storage"),
        start=jobs.start_unix + faults.start_s,
        end=jobs.start_unix + faults.end_s,
        lost_node_s=faults.lost_s.fillna(0) * jobs.host_count.clip(lower=1),
    )
    return table[(is_stall | ~is_jobs_own(faults)) & (table.end > table.start)]


def _in_progress(spans: pd.DataFrame, times: Array) -> Array:
    begun = np.searchsorted(np.sort(spans.start), times, "right")
    return np.asarray(begun - np.searchsorted(np.sort(spans.end), times, "right"))


def _joined(spans: pd.DataFrame, group: Array, pause_s: float = 0.0) -> pd.DataFrame:
    """The union of each group's spans."""
    spans = spans[["start", "end"]].assign(group=group).sort_values(["group", "start"])
    reached = spans.groupby("group").end.cummax().groupby(spans.group).shift()
    number = (~(spans.start <= reached + pause_s)).cumsum()
    return spans.groupby(number).agg(start=("start", "min"), end=("end", "max"))


def _crowded_times(faults: pd.DataFrame, jobs: pd.DataFrame, least_share: float) -> pd.DataFrame:
    """The spans in which more of the running jobs had the fault than chance allows."""
    spans = _joined(faults, faults.job.to_numpy())
    edges = np.unique(spans[["start", "end"]])
    times, seconds = edges[:-1], np.diff(edges)
    struck = _in_progress(spans, times)
    running = np.maximum(_in_progress(jobs, times), struck)

    def is_unlikely(rate: float) -> Array:
        chance = bdtrc(np.maximum(struck - 1, 0), running, np.clip(rate, MIN_RATE, 1))
        is_many = (struck >= MIN_JOBS) & (struck >= least_share * running)
        return np.asarray(is_many & (chance * len(spans) < FALSE_ALARM))

    # The usual rate is taken without the worst moment's faults, or a large event would hide itself.
    peak = times[struck.argmax()]
    is_elsewhere = (spans.start > peak) | (spans.end <= peak)
    struck_s = (spans.end - spans.start) * is_elsewhere
    running_s = (jobs.end - jobs.start).sum() - ((spans.end - spans.start) * ~is_elsewhere).sum()
    is_crowded = is_unlikely(struck_s.sum() / max(running_s, 1e-9))
    crowded = pd.DataFrame({"start": times, "end": times + seconds})[is_crowded]
    return _joined(crowded, np.zeros(len(crowded)), PAUSE_S)


def _is_of_few_hosts(members: pd.DataFrame, named: pd.DataFrame) -> bool:
    """Whether one or two hosts explain the faults. Then it is those hosts that are bad."""
    named = named[named.fault.isin(members.index)]
    commonest = named.groupby("host").job.nunique().nlargest(MIN_JOBS - 1).index
    return named.job[named.host.isin(commonest)].nunique() == members.job.nunique()


def shared_events(history: History, blames: pd.DataFrame) -> tuple[list[Event], Array]:
    """The events in order of time, and the rows of the faults that belong to one.

    `blames` are those that would count against their hosts.
    """
    jobs = history.jobs.dropna(subset="start_unix")
    jobs = pd.DataFrame({"start": jobs.start_unix, "end": jobs.start_unix + jobs.wall_s})
    named = blames[["fault", "run"]].join(history.runs, on="run")
    events, shared = [], [np.zeros(0, np.int64)]
    for cause, faults in _candidates(history).groupby("cause"):
        if len(faults) < MIN_JOBS:
            continue
        crowded = _crowded_times(faults, jobs, 0.0 if cause in OF_SERVERS else 0.5)
        for start, end in crowded.itertuples(index=False):
            members = faults[(faults.start < end) & (faults.end > start)]
            if members.job.nunique() < MIN_JOBS or _is_of_few_hosts(members, named):
                continue
            faults = faults.drop(members.index)
            names = history.jobs.name.iloc[members.job.unique()].tolist()
            hours = float(members.lost_node_s.sum()) / 3600
            events.append(Event(str(cause), float(start), float(end), names, hours))
            shared.append(members.index.to_numpy())
    return sorted(events, key=lambda event: event.start_unix), np.concatenate(shared)
