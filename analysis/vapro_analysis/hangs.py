"""Finds who holds up the collectives that were still open when a job's state was saved."""

from __future__ import annotations

from collections import Counter, defaultdict

from .findings import Finding
from .job import Issued, Job

ADVICE = {
    "absent": "Dump the culprits' stacks (py-spy dump --native), and read their last output.",
    "silent": "Look for a crash or a kill in the culprits' output and their hosts' logs.",
    "mismatch": "Make every rank of the group call the same collectives, in the same order.",
}


def _finding(
    why: str, ranks: set[int], waits: list[Issued], evidence: str, origin: float, end: float
) -> Finding:
    first = min(waits, key=lambda call: call.time)
    return Finding(
        kind="hang",
        category="compute" if why in ("absent", "silent") else "communication",
        cause={"absent": "blocked"}.get(why, "unknown"),
        confidence={"silent": "medium"}.get(why, "high"),
        ranks=sorted(ranks),
        start_s=first.time - origin,
        end_s=end - origin,
        site=f"{first.operation} at {first.site}" if first.site else first.operation,
        evidence=[evidence],
        advice=ADVICE[why],
    )


def _mismatch(calls: list[Issued]) -> tuple[set[int], str] | None:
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
    return odd, f"{where} is {other} on {next_most} of its ranks, and {usual} on {most}"


def find_hang(job: Job) -> list[Finding]:
    waits = [call for call in job.issued if call.is_open]
    if not waits:
        return []
    times = min(call.time for call in job.issued), max(call.time for call in job.issued)
    meetings: dict[tuple[str, int], list[Issued]] = defaultdict(list)
    reached: dict[tuple[str, int], int] = defaultdict(int)
    for call in job.issued:
        if call.number is not None:
            meetings[call.group, call.number].append(call)
            reached[call.group, call.rank] = max(reached[call.group, call.rank], call.number)
    for calls in sorted(meetings.values(), key=lambda calls: calls[0].time):
        if any(call.is_open for call in calls) and (odd := _mismatch(calls)):
            return [_finding("mismatch", odd[0], calls, odd[1], *times)]

    awaited: dict[int, list[Issued]] = defaultdict(list)
    for call in waits:
        members = job.groups.get(call.group, []) if call.number is not None else []
        late = [rank for rank in members if reached[call.group, rank] < (call.number or 0)]
        for rank in late if call.peer is None else [call.peer]:
            awaited[rank].append(call)
    # A rank that is itself waiting only passes the delay on.
    waiting, missing = {call.rank for call in waits}, set(job.missing_ranks)
    options = (
        ("absent", set(awaited) - waiting - missing, "never began"),
        ("silent", set(awaited) & missing, "left no dump, and are not known to have begun"),
        ("mismatch", set(awaited), "wait elsewhere, in a circle, and never began"),
    )
    for why, culprits, verb in options:
        # With only a few of the dumps at hand, the rest are no suspects.
        if culprits and not (why != "absent" and len(missing) > len(waiting)):
            held = [call for rank in culprits for call in awaited[rank]]
            first = min(held, key=lambda call: call.time)
            what = f"{first.operation} {first.number or ''}".strip()
            evidence = (
                f"they {verb} {what} of group {first.group}; {len(waiting)} ranks are waiting"
            )
            return [_finding(why, culprits, held, evidence, *times)]
    return []
