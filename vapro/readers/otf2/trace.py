"""Reads OTF2 traces, as Score-P and EZTrace write them.

MPI and IO calls cut the time as they do in a recording. In a trace without any, the innermost
regions are the fragments.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vapro_analysis.model.job import Events, Job, Kind, Links, Pattern, Rank, Site
from vapro_analysis.settings import MIN_REPEATS

from ...errors import InputError
from ...words import rank_list
from ..missing import note_missing
from ..tables.links import pattern_of
from .files import Definitions, read_events

COUNTERS = {
    "PAPI_TOT_INS": "instructions",
    "PAPI_TOT_CYC": "cycles",
    "PAPI_L3_TCM": "cache_misses",
    "PAPI_L2_TCM": "l2_misses",
    "PAPI_L1_DCM": "l1_misses",
    "PAPI_TLB_DM": "tlb_misses",
    "PAPI_BR_MSP": "branch_misses",
}
# The first that matches a region's name decides. Other MPI calls are too brief to cut the time.
KINDS = (
    (r"MPI_Init(_thread)?$", Kind.START),
    (r"MPI_Finalize$", Kind.FINISH),
    (r"MPI_File_|(p?(read|write)v?(64)?|f?(open|close|sync)(64)?|f(read|write))$", Kind.FILE),
    (r"MPI_(Test|Im?probe)", Kind.POLL),
    (r"MPI_(I[bsr]?send|Im?recv|I(all|bar|bcast|ex|gath|neigh|red|sca)|Start)", Kind.LOCAL),
    (
        r"MPI_([BSR]?[sS]end|M?[rR]ecv|Wait|M?[pP]robe|All|Bar|Bcast|Ex|Gath|Neigh|Red|Sca)",
        Kind.BLOCKING,
    ),
    (
        r"MPI_(Comm_(split|dup|create)|Cart_(create|sub)|Win_(fence|wait|flush|unlock))",
        Kind.BLOCKING,
    ),
)


Row = tuple[float, float, int, int, float]  # start, end, site, kind, bytes


class Catalogue:
    """What all locations share."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.sites: dict[Site, int] = {}
        self.calls: Counter[str] = Counter()
        self._groups: dict[tuple[int, ...], int] = {}
        self.region, self.group = functools.cache(self._region), functools.cache(self._group)

    def site(self, name: str, caller: str = "") -> int:
        return self.sites.setdefault(Site(name, caller), len(self.sites))

    def _region(self, reference: int) -> tuple[str, Kind | None]:
        name = self.definitions.name("Region", reference)
        if name.lower().startswith("mpi_"):  # Fortran's mpi_send_ is MPI_Send
            name = "MPI_" + name[4:].rstrip("_").capitalize()
        kind = next((kind for words, kind in KINDS if re.match(words, name)), None)
        return name, None if name.endswith("_init") else kind

    def _group(self, communicator: int, rank: int) -> tuple[int, int, int]:
        """Its identity, its size, and the rank's number in it."""
        # EZTrace defines a communicator once for each member, so only the members tell.
        members = self.definitions.members(communicator) or (rank,)
        identity = self._groups.setdefault(members, len(self._groups))
        return identity, len(members), members.index(rank) if rank in members else rank


class Thread:
    """One location's events. Its methods are called with each event's ticks and fields."""

    def __init__(self, rank: int, catalogue: Catalogue) -> None:
        self.rank, self.catalogue = rank, catalogue
        self.calls: list[Row] = []
        self.leaves: list[Row] = []
        self.links: list[list[float]] = []  # as the columns of Links
        self.counted: dict[float, dict[str, float]] = defaultdict(dict)
        self.open_requests = 0
        self._stack: list[tuple[str, Kind | None, float]] = []
        self._call: int | None = None  # the depth of the open call
        self._moved, self._linked, self._is_leaf = 0, False, False
        self._posted: dict[int, int] = {}
        self._sent: dict[int, list[float]] = {}

    def _seconds(self, ticks: int) -> float:
        clock = self.catalogue.definitions
        return float((ticks - clock.origin) / clock.ticks_a_second)

    def enter(self, ticks: int, region: int) -> None:
        name, kind = self.catalogue.region(region)
        if self._call is None and (kind is not None or name.startswith("MPI_")):
            self.catalogue.calls[name] += 1
            if kind is not None:
                self._call, self._moved, self._linked = len(self._stack), 0, False
        self._stack.append((name, kind, self._seconds(ticks)))
        self._is_leaf = True

    def leave(self, ticks: int, region: int) -> None:
        if not self._stack:
            return
        (name, kind, start), end = self._stack.pop(), self._seconds(ticks)
        if self._call == len(self._stack) and kind is not None:
            site = self.catalogue.site(name, self._stack[-1][0] if self._stack else "")
            kind = Kind.BLOCKING if kind == Kind.POLL and self._linked else kind
            self.calls.append((start, end, site, kind, self._moved))
            self._call = None
        elif self._is_leaf and not self.calls:
            self.leaves.append((start, end, self.catalogue.site(name), Kind.WORK, 0))
        self._is_leaf = False

    def _link(self, pattern: int, request: int | None, communicator: int, *rest: int) -> None:
        """`rest` is the peer, the tag and the bytes."""
        if self._call is not None:
            here, group = len(self.calls), self.catalogue.group(communicator, self.rank)
            self.open_requests -= request in self._posted
            post = here if request is None else self._posted.pop(request, here)
            self.links.append([pattern, post, here, *group, *rest])
            self._moved, self._linked = self._moved + rest[-1], True

    def send(self, _: int, peer: int, group: int, tag: int, size: int, *request: int) -> None:
        self._link(Pattern.SEND, None, group, peer, tag, size)
        if request and self._call is not None:
            self._sent[request[0]], self.links[-1][2] = self.links[-1], -1

    def sent(self, _: int, request: int) -> None:
        if link := self._sent.pop(request, None):
            link[2], self._linked = len(self.calls), True

    def post(self, _: int, request: int) -> None:
        self._posted[request] = len(self.calls)
        self.open_requests += 1

    def receive(
        self, _: int, peer: int, group: int, tag: int, size: int, request: int | None = None
    ) -> None:
        self._link(Pattern.RECV, request, group, peer, tag, size)

    def collective(
        self, _: int, operation: Any, group: int, root: int, size: int, *rest: int
    ) -> None:
        name = str(operation).rpartition(".")[2]
        pattern = Pattern.SOME if re.search("SCAN|HANDLE|ALLOCATE", name) else pattern_of(name)
        self._link(
            pattern, rest[1] if rest[1:] else None, group, root if root < 1 << 31 else -1, 0, size
        )

    def transferred(self, _: int, handle: int, size: int, *rest: int) -> None:
        self._moved += size if size < 1 << 62 else 0

    def metric(self, ticks: int, metric: int, types: Any, values: Any) -> None:
        for name, value in zip(self.catalogue.definitions.counters(metric), values, strict=False):
            if name in COUNTERS:
                self.counted[self._seconds(ticks)][COUNTERS[name]] = float(value.unsigned_int)

    def handlers(self) -> dict[str, Callable[..., None]]:
        return {
            "Enter": self.enter,
            "Leave": self.leave,
            "Metric": self.metric,
            "IoOperationComplete": self.transferred,
            "MpiIsendComplete": self.sent,
            **dict.fromkeys(("MpiSend", "MpiIsend"), self.send),
            **dict.fromkeys(("MpiRecv", "MpiIrecv"), self.receive),
            **dict.fromkeys(("MpiIrecvRequest", "NonBlockingCollectiveRequest"), self.post),
            **dict.fromkeys(("MpiCollectiveEnd", "NonBlockingCollectiveComplete"), self.collective),
        }


def _samples(threads: list[Thread]) -> dict[str, Any]:
    parts = defaultdict(list)
    for number, thread in enumerate(threads):
        times = [time for time, values in thread.counted.items() if values]
        if len(times) > 1:
            for name in thread.counted[times[0]]:
                parts[name].append(
                    np.diff([thread.counted[t].get(name, 0) for t in times]).clip(min=0)
                )
            parts["time"].append(np.array(times[1:]))
            parts["elapsed_s"].append(np.diff(times))
            parts["thread"].append(np.full(len(times) - 1, number))
    return {
        name: np.concatenate(each)
        for name, each in parts.items()
        if len(each) == len(parts["time"])
    }


def _rank(number: int, host: str | None, threads: list[Thread], use_calls: bool) -> Rank:
    rows = [
        np.array(thread.calls if use_calls else thread.leaves, float).reshape(-1, 5)
        for thread in threads
    ]
    sizes, links = [len(each) for each in rows], []
    for thread, first, size in zip(threads, np.cumsum(sizes) - sizes, sizes, strict=True):
        own = np.array(thread.links, float).reshape(-1, 9)
        own = own[own[:, 1] < size]
        own[:, 1] += first
        own[:, 2] = np.where((own[:, 2] < 0) | (own[:, 2] >= size), -1, own[:, 2] + first)
        links.append(own)
    start, end, site, kind, work = np.concatenate(rows).T
    count = len(start)
    events = Events(
        np.repeat(np.arange(len(threads)), sizes),
        start,
        np.maximum(end, start),
        site.astype(np.int32),
        kind.astype(np.int8),
        work,
        np.ones(count, np.int64),
        np.full(count, -1),
        np.full(count, np.nan),
        np.zeros(count, np.uint32),
        np.zeros(count, np.float32),
    )
    tied = Links(*np.concatenate(links).astype(np.int64).T)
    # Writers correct clocks only roughly, and EZTrace starts one for each process.
    return Rank(number, host, f"rank {number}", events, tied, _samples(threads))


def read(path: Path) -> Job:
    job, definitions = Job(), Definitions(path)
    catalogue, threads = Catalogue(definitions), definitions.threads()
    if len(definitions.processes()) > 1 and any(rank is None for rank, _ in threads.values()):
        raise InputError(
            f"{path}: the names of its processes do not give their ranks; record the job with MPI "
            "tracing turned on"
        )
    if contexts := definitions.gpu_contexts():
        job.warnings.append(
            f"The trace has {definitions.event_count():,} events. Only those of the CPU threads "
            f"are judged, and not those of its {len(contexts):,} GPU contexts."
        )
    by_rank: dict[int, list[Thread]] = defaultdict(list)
    damaged, hosts = set(), {rank or 0: host for rank, host in threads.values()}
    for location, (rank, _) in threads.items():
        by_rank[rank or 0].append(thread := Thread(rank or 0, catalogue))
        if not read_events(path, location, thread.handlers()):
            damaged.add(thread.rank)
    use_calls = any(thread.calls for own in by_rank.values() for thread in own)
    ranks = (_rank(number, hosts[number], by_rank[number], use_calls) for number in sorted(by_rank))
    job.ranks = [rank for rank in ranks if len(rank.events)]
    if any(thread.open_requests >= MIN_REPEATS for own in by_rank.values() for thread in own):
        # With some receives unknown, the others would be paired with the wrong sends.
        for each in job.ranks:
            each.links.peer[each.links.pattern <= Pattern.RECV] = -1
        job.warnings.append(
            "The trace does not say which message each non-blocking receive got, so messages are "
            "not judged."
        )
    job.sites, job.calls = list(catalogue.sites), dict(catalogue.calls)
    note_missing(job, max(by_rank, default=-1) + 1)
    if damaged := damaged - set(job.missing_ranks):
        job.warnings.append(f"The events of {rank_list(sorted(damaged))} are cut short or damaged.")
    return job
