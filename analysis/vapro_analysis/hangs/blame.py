"""Finds who holds up the calls that were still open when a job's state was saved."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ..model.finding import Finding
from ..model.job import Doing, Issued, Job


@dataclass(frozen=True)
class Reason:
    category: str
    cause: str
    confidence: str
    advice: str


ABSENT = Reason(
    "compute",
    "blocked",
    "high",
    "Dump the culprits' stacks (py-spy dump --native, or gdb -p), and read their last output.",
)
SILENT = Reason(
    "compute",
    "unknown",
    "medium",
    "Look for a crash or a kill in the culprits' output and their hosts' logs.",
)
STOPPED = Reason(
    "compute",
    "blocked",
    "high",
    "Look for a stop signal, a debugger, a kill or a crash in the culprits' output and their "
    "hosts' logs.",
)
LEFT = Reason(
    "compute",
    "unknown",
    "high",
    "Read the culprits' last output: they left after an error, or after fewer calls than the rest.",
)
MISMATCH = Reason(
    "communication",
    "deadlock",
    "high",
    "Make every rank of the group call the same collectives, in the same order.",
)
CIRCLE = Reason(
    "communication",
    "deadlock",
    "high",
    "This is a deadlock. Make the ranks' sends, receives and collectives match, in the same order.",
)
STORAGE = Reason(
    "io", "storage", "high", "Check that the culprits' file system answers, and their hosts' logs."
)
STUCK = Reason(
    "communication",
    "network",
    "medium",
    "Check that all ranks pass the same sizes, and then the links between their hosts.",
)
BEHIND = Reason(
    "compute",
    "unknown",
    "high",
    "Look for a CUDA error in the culprits' output, and for Xid errors in their hosts' logs.",
)
UNSEEN = Reason(
    "communication",
    "unknown",
    "medium",
    "Read the other ranks' logs: the culprit is a rank that did not time out in this call.",
)
# No member can complete one of these before every member has begun it.
NEEDS_ALL = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
BY_DOING = {Doing.STOPPED: STOPPED, Doing.IO: STORAGE, Doing.ENDED: LEFT}
LAST_SEEN = {
    Doing.STOPPED: "was stopped or died after",
    Doing.IO: "is still in",
    Doing.ENDED: "ended with",
    Doing.COMPUTING: "is alive, and has made no call since",
    Doing.WAITING: "waits in",
}
PLAIN_WORDS = {"phase_begin": "the start of", "phase_end": "the end of", "wait": "the call at"}
Blame = tuple[Reason, set[int], list[Issued], str]


def _place(call: Issued) -> str:
    what = PLAIN_WORDS.get(call.operation, f"{call.operation} at")
    return f"{what} {call.site}" if call.site else call.operation


def _mismatch(calls: list[Issued]) -> Blame | None:
    ways = Counter(f"{call.operation} {call.arguments}".strip() for call in calls)
    if len(ways) < 2:
        return None
    (usual, most), (other, next_most) = ways.most_common(2)
    odd = {
        c.rank
        for c in calls
        if most == next_most or f"{c.operation} {c.arguments}".strip() != usual
    }
    where = f"collective {calls[0].number} of group {calls[0].group}"
    evidence = f"{where} is {other} on {next_most} of its ranks, and {usual} on {most}"
    return MISMATCH, odd, calls, evidence


def _awaited(job: Job, waits: list[Issued], idle: set[int]) -> dict[int, Issued]:
    """The ranks that a call waits for, each with the first such call."""
    reached: dict[tuple[str, int], int] = defaultdict(int)
    for call in job.issued:
        reached[call.group, call.rank] = max(reached[call.group, call.rank], call.number or 0)
    awaited: dict[int, Issued] = {}
    first = {(call.group, call.number, call.peer): call for call in waits[::-1]}
    for call in sorted(first.values(), key=lambda call: call.time):
        members = job.groups.get(call.group, [])
        if call.peer is not None:
            late = [call.peer]
        elif call.number is None:  # its partner is unknown, and may be anyone who does not wait
            late = [rank for rank in members if rank in idle]
        else:
            late = [rank for rank in members if reached[call.group, rank] < call.number]
        for rank in late:
            awaited.setdefault(rank, call)
    return awaited


def _left_behind(job: Job, waits: list[Issued]) -> Blame | None:
    """The ranks on which a collective is still open, though another member has completed it."""
    completed: dict[str, int] = defaultdict(int)
    for call in job.issued:
        if call.number and not call.is_open:
            completed[call.group] = max(completed[call.group], call.number)
    stale = [
        call
        for call in waits
        if call.operation in NEEDS_ALL and call.number and call.number <= completed[call.group]
    ]
    culprits = {call.rank for call in stale}
    others = {call.rank for call in waits} - culprits
    # A healthy job's ranks are dumped one after another, so most are behind the last of them.
    # Such dumps are taken for their timings, and then nobody else waits.
    if not stale or len(culprits) > job.rank_count / 2 or (job.ranks and not others):
        return None
    first = stale[0]
    evidence = (
        f"{first.operation} {first.number} of group {first.group} is still open on rank "
        f"{first.rank}, and has completed on its peers"
    )
    if not others:
        return replace(BEHIND, confidence="low"), culprits, stale, evidence
    waiting = f"{len(others):,} other ranks are" if len(others) > 1 else "one other rank is"
    return BEHIND, culprits, stale, f"{evidence}; {waiting} waiting"


def _blame(job: Job, places: dict[int, Issued]) -> Blame | None:
    waits = sorted((call for call in job.issued if call.is_open), key=lambda call: call.time)
    meetings: dict[tuple[str, int], list[Issued]] = defaultdict(list)
    for call in job.issued:
        if call.number is not None and call.operation:
            meetings[call.group, call.number].append(call)
    for calls in sorted(meetings.values(), key=lambda calls: calls[0].time):
        if any(call.is_open for call in calls) and (odd := _mismatch(calls)):
            return odd
    # Where the ranks' places are known, those say more.
    if not places and (behind := _left_behind(job, waits)):
        return behind

    # A rank that is itself waiting only passes the delay on.
    waiting, missing = {call.rank for call in waits}, set(job.missing_ranks)
    awaited = _awaited(job, waits, set(places) - waiting)
    moving = {rank for rank, place in places.items() if place.doing == Doing.MOVING}
    absent = set(awaited) - waiting - missing - moving
    if not absent and moving & set(awaited):
        return None
    options = (
        (ABSENT, absent, "never began"),
        (SILENT, set(awaited) & missing, "left no record, and may never have begun"),
        (CIRCLE, set(awaited), "waited elsewhere, in a circle, and never began"),
    )
    for reason, culprits, verb in options:
        # With only a few of the ranks at hand, the rest are no suspects.
        if culprits and (reason is ABSENT or len(missing) <= len(waiting)):
            held = [awaited[rank] for rank in culprits]
            first = min(held, key=lambda call: call.time)
            what = f"{first.operation} {first.number} of group {first.group}"
            what = what if first.number else f"the other side of {first.operation}"
            who = "they" if len(culprits) > 1 else "it"
            others = f"{len(waiting):,} ranks are" if len(waiting) > 1 else "one rank is"
            if reason is ABSENT and min(culprits) in places:
                reason = BY_DOING.get(places[min(culprits)].doing, ABSENT)
            return reason, culprits, held, f"{who} {verb} {what}; {others} waiting"
    if in_io := [place for place in places.values() if place.doing == Doing.IO]:
        return STORAGE, {place.rank for place in in_io}, in_io, "a file call has not returned"
    if stuck := [call for call in waits if call.number and len(places) == job.rank_count]:
        culprits = {call.rank for call in stuck}
        return STUCK, culprits, stuck, "every member has arrived, and the call does not end"
    # Exchanges and receives from any rank name nobody, but here nobody is left to send.
    if waits and waiting == set(places) and len(places) == job.rank_count:
        return CIRCLE, waiting, waits, "every rank waits for a message that no other rank sends"
    if places and waits and missing and len(job.ranks) <= 1 and job.epoch is None:  # a log
        return UNSEEN, set(), waits, "the call timed out, and most ranks left no record"
    return None


def _whereabouts(places: dict[int, Issued], culprits: set[int]) -> list[str]:
    alike: dict[tuple[bool, str], list[int]] = defaultdict(list)
    for rank, place in sorted(places.items()):
        if rank in culprits or place.doing == Doing.WAITING:
            what = f"{LAST_SEEN.get(place.doing, 'was last in')} {_place(place)}"
            alike[rank not in culprits, what].append(rank)
    return [
        f"rank {ranks[0]}{f', like {len(ranks) - 1:,} more,' * bool(ranks[1:])} {what}"
        for (_, what), ranks in sorted(alike.items(), key=lambda item: item[0][0])[:4]
    ]


def find_hang(job: Job, origin: float) -> Finding | None:
    """`origin` is the Unix time of the job's first event."""
    places = {call.rank: call for call in job.issued if call.doing}
    if not (blame := _blame(job, places)):
        return None
    reason, culprits, held, evidence = blame
    first = min((call for call in held if call.is_open or call.doing), key=lambda call: call.time)
    until = [place.until for place in places.values() if place.doing in (Doing.WAITING, Doing.IO)]
    end = max(until or [call.time for call in job.issued])
    return Finding(
        kind="hang",
        category=reason.category,
        cause=reason.cause,
        confidence=reason.confidence,
        ranks=sorted(culprits),
        hosts=sorted({rank.host for rank in job.ranks if rank.host and rank.number in culprits}),
        start_s=first.time - origin,
        end_s=end - origin,
        lost_s=end - first.time if until else None,
        site=_place(first),
        evidence=[evidence, *_whereabouts(places, culprits)],
        advice=reason.advice,
    )
