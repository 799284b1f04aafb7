"""Finds who holds up the calls that were still open when a job's state was saved."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ..model.finding import Finding
from ..model.job import Issued, Job, RankState
from ..model.wording import counted, rank_list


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
    "Dump the stack of each rank that caused the hang (py-spy dump --native, or gdb -p), and read "
    "its last output.",
)
SILENT = Reason(
    "compute",
    "unknown",
    "medium",
    "A rank that left no record may have crashed or been killed. Read its output and the system "
    "log of its host.",
)
STOPPED = Reason(
    "compute",
    "blocked",
    "high",
    "Find out whether a signal, a debugger or a crash stopped each rank that caused the hang. Read "
    "its output and the system log of its host.",
)
LEFT = Reason(
    "compute",
    "unknown",
    "high",
    "Read the last output of each rank that ended early. It met an error, or made fewer calls than "
    "the other ranks.",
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
    "io",
    "storage",
    "high",
    "Check that the file system responds on the hosts of these ranks, and read their system logs.",
)
STUCK = Reason(
    "communication",
    "network",
    "medium",
    "Check that all ranks pass the same sizes. Then check the network between their hosts.",
)
BEHIND = Reason(
    "compute",
    "unknown",
    "high",
    "Look for a CUDA error in the output of each rank that caused the hang, and for Xid errors in "
    "the system log of its host.",
)
UNSEEN = Reason(
    "communication",
    "unknown",
    "medium",
    "Read the other ranks' logs. A rank that did not time out in this call caused the hang.",
)
# No member can complete one of these before every member has begun it.
NEEDS_ALL = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
BY_STATE = {RankState.STOPPED: STOPPED, RankState.IO: STORAGE, RankState.ENDED: LEFT}
# For one rank, and for several.
LAST_SEEN = {
    RankState.STOPPED: ("was stopped or died after", "were stopped or died after"),
    RankState.IO: ("is still in", "are still in"),
    RankState.ENDED: ("ended with", "ended with"),
    RankState.COMPUTING: (
        "is alive, and has made no call since",
        "are alive, and have made no call since",
    ),
    RankState.WAITING: ("waits in", "wait in"),
}
ELSE_SEEN = ("was last in", "were last in")
MAX_PLACES = 4
PLAIN_WORDS = {"phase_begin": "the start of", "phase_end": "the end of", "wait": "the call at"}
Blame = tuple[Reason, set[int], list[Issued], str]


def _place(call: Issued) -> str:
    what = PLAIN_WORDS.get(call.operation, f"{call.operation} at")
    return f"{what} {call.site}" if call.site else call.operation


def _name(call: Issued) -> str:
    if call.number:
        return f"{call.operation} {call.number} of group {call.group}"
    return _place(call)


def _are_waiting(count: int, noun: str = "rank") -> str:
    return f"{counted(count, noun)} {'are' if count > 1 else 'is'} waiting"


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
    evidence = (
        f"the calls do not match: {where} is {other} on {counted(next_most, 'rank')}, and "
        f"{usual} on {counted(most, 'rank')}"
    )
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
        f"rank {first.rank} has not finished {_name(first)}, though other ranks have finished it"
    )
    if not others:
        return replace(BEHIND, confidence="low"), culprits, stale, evidence
    return BEHIND, culprits, stale, f"{evidence}; {_are_waiting(len(others), 'other rank')}"


def _what_is_missing(reason: Reason, awaited: dict[int, Issued], waits: list[Issued]) -> str:
    """Of the oldest call that the culprits hold up. `awaited` has the call that waits for each."""
    first = min(awaited.values(), key=lambda call: call.time)
    # Another culprit may hold up a different call, and may itself be waiting in this one.
    late = sorted(rank for rank, call in awaited.items() if call is first)
    if reason is CIRCLE:
        own = next(call for call in waits if call.rank == late[0])
        chain = (
            f"rank {first.rank} waits in {_name(first)} for rank {late[0]}, which is itself "
            f"waiting in {_name(own)}"
        )
        return f"the ranks wait for each other in a circle: {chain}" if len(awaited) > 1 else chain
    verb = "left no record, and may never have begun" if reason is SILENT else "never began"
    if first.number:
        return f"{rank_list(late)} {verb} {_name(first)}"
    return f"{rank_list(late)} {verb} the transfer that rank {first.rank} waits for"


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
    moving = {rank for rank, place in places.items() if place.state == RankState.MOVING}
    absent = set(awaited) - waiting - missing - moving
    if not absent and moving & set(awaited):
        return None
    options = (ABSENT, absent), (SILENT, set(awaited) & missing), (CIRCLE, set(awaited) & waiting)
    for reason, culprits in options:
        # With only a few of the ranks at hand, the rest are no suspects.
        if culprits and (reason is ABSENT or len(missing) <= len(waiting)):
            held = {rank: awaited[rank] for rank in culprits}
            evidence = f"{_what_is_missing(reason, held, waits)}; {_are_waiting(len(waiting))}"
            if reason is ABSENT and min(culprits) in places:
                reason = BY_STATE.get(places[min(culprits)].state, ABSENT)
            return reason, culprits, list(held.values()), evidence
    if in_io := [place for place in places.values() if place.state == RankState.IO]:
        return STORAGE, {place.rank for place in in_io}, in_io, "a file call has not returned"
    if stuck := [call for call in waits if call.number and len(places) == job.rank_count]:
        culprits = {call.rank for call in stuck}
        return STUCK, culprits, stuck, "every member of the group began the call, but it never ends"
    # Exchanges and receives from any rank name nobody, but here nobody is left to send.
    if waits and waiting == set(places) and len(places) == job.rank_count:
        return CIRCLE, waiting, waits, "every rank waits for a message that no other rank sends"
    if places and waits and missing and len(job.ranks) <= 1 and job.epoch is None:  # a log
        return UNSEEN, set(), waits, "the call timed out, and most ranks left no record"
    return None


def _whereabouts(places: dict[int, Issued], culprits: set[int]) -> list[str]:
    """Where the culprits were last, and then where the other ranks wait."""
    alike: dict[tuple[bool, RankState, str], list[int]] = defaultdict(list)
    for rank, place in sorted(places.items()):
        if rank in culprits or place.state == RankState.WAITING:
            alike[rank not in culprits, place.state, _place(place)].append(rank)
    groups = sorted(alike.items(), key=lambda item: item[0][0])
    lines = [
        f"{rank_list(ranks)} {LAST_SEEN.get(state, ELSE_SEEN)[len(ranks) > 1]} {where}"
        for (_, state, where), ranks in groups[:MAX_PLACES]
    ]
    if unlisted := sum(len(ranks) for _, ranks in groups[MAX_PLACES:]):
        lines.append(f"this list leaves out {counted(unlisted, 'rank')} in other places")
    return lines


def find_hang(job: Job, origin: float) -> Finding | None:
    """`origin` is the Unix time of the job's first event."""
    places = {call.rank: call for call in job.issued if call.state}
    if not (blame := _blame(job, places)):
        return None
    reason, culprits, held, evidence = blame
    first = min((call for call in held if call.is_open or call.state), key=lambda call: call.time)
    until = [
        place.until for place in places.values() if place.state in (RankState.WAITING, RankState.IO)
    ]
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
