"""What every view of a fleet shows, and the sentences that they share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import pandas as pd

from vapro_analysis.fleet.events import Event
from vapro_analysis.fleet.history import History
from vapro_analysis.fleet.ranking import Host, Ranking

from .. import words
from ..sorting import natural_order
from ..words import counted as counted
from .children import Skipped

# Slurm would take anything else for several hosts, and a shell might act on it.
PLAIN_HOST = re.compile(r"\w[\w.-]*", re.ASCII)
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
EVENT_NAMES = {"storage": "Slow storage", "network": "A slow network"}


def moment(unix: float) -> str:
    return (EPOCH + timedelta(seconds=unix)).strftime("%Y-%m-%d %H:%M")


def node_hours(hours: float) -> str:
    return "under 0.01" if 0 < hours < 0.005 else f"{hours:,.2f}"


def cause_name(cause: str) -> str:
    return words.CAUSES.get(cause, cause.replace("_", " "))


def _recurring(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({counted(n, 'job')})" for name, n in counts.items() if n > 1)


@dataclass
class Overview:
    job_count: int
    span: tuple[float, float] | None  # of the jobs that have a date
    hosts: list[Host]
    events: list[Event]
    runs: pd.DataFrame
    skipped: list[Skipped]
    warnings: list[str]

    @classmethod
    def of(
        cls, history: History, ranking: Ranking, skipped: list[Skipped], warnings: list[str]
    ) -> Overview:
        dated = history.jobs.dropna(subset="start_unix")
        span = None
        if len(dated):
            span = float(dated.start_unix.min()), float((dated.start_unix + dated.wall_s).max())
        odd = [h.host for h in ranking.hosts if h.suspect and not PLAIN_HOST.fullmatch(h.host)]
        notes = [
            f"The host {name} is left out of the commands, because its name has special characters."
            for name in odd
        ]
        parts = ranking.hosts, ranking.events, ranking.runs
        return cls(len(history.jobs), span, *parts, skipped, warnings + notes)

    @property
    def suspects(self) -> list[Host]:
        return [host for host in self.hosts if host.suspect]

    @property
    def exclude(self) -> str:
        """The suspects that have not recovered, as a list for Slurm."""
        names = (host.host for host in self.suspects if not host.recovered)
        return ",".join(sorted(filter(PLAIN_HOST.fullmatch, names), key=natural_order))

    @property
    def commands(self) -> list[str]:
        if not self.exclude:
            return []
        drain = ["scontrol", "update", f"NodeName={self.exclude}", "State=DRAIN", "Reason=slow"]
        return [shlex.join(["sbatch", f"--exclude={self.exclude}"]), shlex.join(drain)]

    @property
    def verdict(self) -> str:
        if not self.hosts:
            return "No hosts to rank"
        count, among = len(self.suspects), f"among {counted(len(self.hosts), 'host')}"
        return f"{counted(count, 'suspect') if count else 'No suspect'} {among}"

    @property
    def scope(self) -> str:
        jobs = counted(self.job_count, "job")
        if self.span is None:
            return jobs
        return f"{jobs}, from {moment(self.span[0])} to {moment(self.span[1])} UTC"

    def about(self, host: Host) -> Iterator[str]:
        """The sentences that describe a suspect."""
        jobs = counted(host.used, "job")
        if host.blamed:
            yield f"Findings blamed it in {host.blamed:,} of its {jobs}."
        if host.slow:
            yield f"The same work ran faster on other hosts in {host.slow:,} of its {jobs}."
        slower = f"It was typically {words.factor(host.slowdown or 1)}x slower. "
        yield f"{slower * bool(host.slowdown)}Lost node-hours: {node_hours(host.lost_node_hours)}."
        if host.first_unix is not None and host.last_unix is not None:
            first, last = moment(host.first_unix), moment(host.last_unix)
            if host.recovered:
                yield f"It was bad from {first} to {last}, and has recovered."
            else:
                yield f"It has been bad since {first}, most recently at {last}."
        elif host.recovered:
            yield "It has recovered."
        if host.causes:
            causes = (f"{cause_name(c)} ({counted(n, 'job')})" for c, n in host.causes.items())
            yield f"Causes: {', '.join(causes)}."
        if places := _recurring(host.places):
            yield f"Where: {places}."
        if processes := _recurring(host.processes):
            yield f"Competing process: {processes}."
        if host.slow > host.blamed:
            yield from self._about_slowness(host)

    def _about_slowness(self, host: Host) -> Iterator[str]:
        yield "Check its clock speed, cooling, memory and firmware settings."
        slow = self.runs[(self.runs.host == host.host) & self.runs.is_slow]
        if slow.workload.nunique() == 1:
            yield "Only one workload showed this, so first check that its input was the same."


def event_sentence(event: Event) -> str:
    name = EVENT_NAMES.get(event.cause, f"The same fault ({cause_name(event.cause)})")
    return (
        f"{name} affected {counted(len(event.jobs), 'job')} from {moment(event.start_unix)} to "
        f"{moment(event.end_unix)}. Lost node-hours: {node_hours(event.lost_node_hours)}."
    )
