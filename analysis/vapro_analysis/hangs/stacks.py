"""Adds to a hang where each rank is in its code, and which messages are awaited."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby

from ..model.finding import CodeLine, Finding, StackGroup
from ..model.job import Issued, Job, RankState
from ..model.sightings import Frame, Owner, Stack
from ..model.wording import counted, rank_list
from .blame import ABSENT

MAX_LINES = 3
MAX_NAMED_FRAMES = 6
IN_ITS_CODE = (
    "Look at the innermost function in the stack of the rank that caused the hang. It loops or "
    "waits there."
)


def _stack_of(place: Issued) -> Stack:
    stack = tuple(Frame(*frame) for frame in place.stack)
    if place.state != RankState.COMPUTING:
        return stack
    # A rank that runs in a loop is found in a different helper of the runtime each time.
    return stack[next((n for n, each in enumerate(stack) if each.owner != Owner.RUNTIME), 0) :]


def _groups(job: Job, culprits: set[int]) -> list[tuple[list[int], Stack]]:
    """The culprits' first. Ranks that differ only in their innermost line are one group."""
    ranks: dict[tuple[object, ...], list[int]] = defaultdict(list)
    stacks: dict[tuple[object, ...], Stack] = {}
    for place in job.issued:
        if stack := _stack_of(place):
            line = None if place.state == RankState.COMPUTING else stack[0].line
            key = stack[0].function, line, stack[1:]
            ranks[key].append(place.rank)
            stacks.setdefault(key, stack)
    groups = [(sorted(ranks[key]), stack) for key, stack in stacks.items()]
    return sorted(groups, key=lambda group: (culprits.isdisjoint(group[0]), len(group[0])))


def _path(stack: Stack) -> str:
    """From the outside in, by the frames that the program's author would know."""
    best = min(frame.owner for frame in stack)
    own = (frame for frame in stack if frame.owner == best)
    # Recursion, and code without symbols, repeat one name.
    known = [next(equal) for _, equal in groupby(own, lambda frame: frame.function)]
    known = known[:MAX_NAMED_FRAMES]
    file, line = (known[0].file or "").rpartition("/")[2], known[0].line
    return " > ".join(frame.function for frame in known[::-1]) + f" ({file}:{line})" * bool(line)


def _awaited_messages(job: Job, culprits: set[int]) -> list[str]:
    calls = {call.rank: call for call in job.issued if call.is_open and call.message}
    first = sorted(calls.values(), key=lambda call: (call.rank not in culprits, call.rank))
    lines = [f"rank {call.rank} waits {call.message}" for call in first[:MAX_LINES]]
    if unlisted := first[MAX_LINES:]:
        lines.append(f"messages are also awaited on {counted(len(unlisted), 'more rank')}")
    return lines


def add_stacks(hang: Finding, job: Job) -> None:
    culprits = set(hang.ranks)
    groups = _groups(job, culprits)
    hang.stacks = [
        StackGroup(ranks, [CodeLine(each.function, each.file, each.line) for each in stack])
        for ranks, stack in groups
    ]
    hang.evidence += _awaited_messages(job, culprits)
    hang.evidence += [
        f"the call stack of {rank_list(ranks)} is {_path(stack)}"
        for ranks, stack in groups[:MAX_LINES]
    ]
    if unlisted := groups[MAX_LINES:]:
        hang.evidence.append(f"the full report has {counted(len(unlisted), 'more stack')}")
    if groups and hang.advice == ABSENT.advice and not culprits.isdisjoint(groups[0][0]):
        hang.advice = IN_ITS_CODE
