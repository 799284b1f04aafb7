"""Where in the program a fault's excess went: the culprits' profile, less that of the controls."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array
from ..model.finding import CodeShare
from ..model.sightings import Frame, Owner, Seen, Stack
from .evidence import Evidence

# The samples that can show a channel's excess. A rank that lost its core lost it anywhere.
SEEN_ON = {
    Channel.RUNNING: (Seen.ON_CPU,),
    Channel.SURPLUS: (Seen.ON_CPU,),
    Channel.BLOCKED: (Seen.ASLEEP, Seen.AWAITING_INTERPRETER),
    Channel.PAGING: (Seen.AT_PAGE_FAULT,),
    Channel.TRANSFER: (Seen.IN_A_CALL,),
    Channel.STORAGE: (Seen.IN_A_CALL,),
}
MIN_SAMPLES = 3
# A function's excess must be this many standard deviations of its count of samples.
MIN_DEVIATIONS = 2
MAX_LISTED = 10
MAX_CALLERS = 3
# Healthy repeats hardly run a function if they give it less than this part of its share in a fault.
RARE_PART = 0.1
# Chance leaves out this many samples of a function about once in fifty times.
MIN_MISSED = 4
# Naming a line of the program that holds more than this share of a normal profile tells nothing.
ENCLOSING_SHARE = 0.5
MIN_CALLER_SAMPLES = 10
# A function that holds less than this share of the computation is only a helper.
HELPER_SHARE = 0.25
OUTERMOST = ("main", "MAIN", "<module>")

Function = tuple[str, str | None]  # its name and file


@dataclass
class Tally:
    """A profile of some cells of the ledger."""

    expected_s: float = 0.0  # of those cells
    samples: Counter[Stack] = field(default_factory=Counter)
    seconds: dict[Stack, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def count(self) -> int:
        return self.samples.total()


@dataclass
class FunctionExcess:
    frame: Frame  # at the line with most of the excess
    callers: Stack
    seconds: float
    is_new: bool  # healthy repeats hardly ever run it


def tally(evidence: Evidence, cells: Array, seen: Iterable[Seen]) -> Tally:
    found = Tally()
    for rank, sightings, bins in evidence.sightings_in(cells, evidence.ledger.busy):
        profile = sightings.profile
        is_inside = evidence.lies_in(rank, bins, profile.time)
        if not is_inside.any():
            continue
        # The rate of samples varies, and some stretches have none.
        length = (evidence.ledger.end - evidence.ledger.start)[rank, bins].sum()
        scale = length / max(profile.seconds[is_inside].sum(), length / 4, 1e-9)
        found.expected_s += float(evidence.ledger.busy[rank, bins].sum())
        rows = np.flatnonzero(is_inside & np.isin(profile.seen, list(seen)))
        is_fault = profile.seen[rows] == Seen.AT_PAGE_FAULT
        weights = np.where(is_fault, 1, profile.seconds[rows] * scale)
        for number, seconds in zip(profile.stack[rows].tolist(), weights.tolist(), strict=True):
            if stack := sightings.stacks[number]:
                found.samples[stack] += 1
                found.seconds[stack] += seconds
    return found


def _enclosing_frames(tallies: list[Tally]) -> set[Frame]:
    counts: Counter[Frame] = Counter()
    for each in tallies:
        for stack, samples in each.samples.items():
            counts.update(dict.fromkeys(stack, samples))
    total = sum(each.count for each in tallies)
    return {frame for frame, count in counts.items() if count > ENCLOSING_SHARE * total}


def _known_part(stack: Stack, enclosing: set[Frame]) -> Stack:
    """From the innermost frame that the program's author would know, and can learn from."""
    own = next((n for n, frame in enumerate(stack) if frame.owner == Owner.PROGRAM), None)
    if own is not None and stack[own] not in enclosing:
        return stack[own:]
    return stack[next((n for n, frame in enumerate(stack) if frame.owner != Owner.RUNTIME), 0) :]


def _by_function(profile: Tally, enclosing: set[Frame]) -> dict[Function, Tally]:
    functions: dict[Function, Tally] = defaultdict(Tally)
    for stack, samples in profile.samples.items():
        known = _known_part(stack, enclosing)
        own = functions[known[0].function, known[0].file]
        own.samples[known] += samples
        own.seconds[known] += profile.seconds[stack]
    return functions


def _heaviest(own: Tally, controls: list[tuple[Tally, float]]) -> Stack:
    """The commonest stack of the line with most excess. Each control comes with its scale."""
    lines: dict[Frame, float] = defaultdict(float)
    for part, scale in [(own, 1.0), *((each, -scale / len(controls)) for each, scale in controls)]:
        for stack, seconds in part.seconds.items():
            lines[stack[0]] += scale * seconds
    return max(own.samples, key=lambda stack: (lines[stack[0]], own.samples[stack]))


def excess_by_function(evidence: Evidence) -> tuple[list[FunctionExcess], float]:
    """The functions with more excess than chance gives, the largest first, and that of all."""
    seen = SEEN_ON.get(evidence.channel, ())
    inside = tally(evidence, evidence.inside, seen) if seen else Tally()
    # Where page faults were not sampled, their time shows in the code that follows them.
    if seen == (Seen.AT_PAGE_FAULT,) and inside.count < MIN_SAMPLES:
        inside = tally(evidence, evidence.inside, seen := (Seen.ON_CPU,))
    if inside.count < MIN_SAMPLES:
        return [], 0.0
    # Page faults have an ideal of zero, and need no control.
    masks = [] if seen == (Seen.AT_PAGE_FAULT,) else evidence.controls
    controls = [tally(evidence, each, seen) for each in masks]
    controls = [each for each in controls if each.expected_s]
    if not controls and seen != (Seen.AT_PAGE_FAULT,):
        return [], 0.0
    enclosing = _enclosing_frames(controls)
    usual = [(_by_function(c, enclosing), inside.expected_s / c.expected_s) for c in controls]
    found, total = [], 0.0
    for function, own in _by_function(inside, enclosing).items():
        seconds = sum(own.seconds.values())
        normal = [(each[function], scale) for each, scale in usual]
        normal_s = max((scale * sum(c.seconds.values()) for c, scale in normal), default=0.0)
        total += max(seconds - normal_s, 0)
        variance = seconds**2 / own.count
        variance += max((normal_s**2 / c.count for c, _ in normal if c.count), default=0)
        is_certain = seconds - normal_s >= min(MIN_DEVIATIONS * math.sqrt(variance), seconds)
        if own.count >= MIN_SAMPLES and is_certain:
            stack = _heaviest(own, normal)
            counts = [
                (part.count, whole.count) for (part, _), whole in zip(normal, controls, strict=True)
            ]
            is_new = _is_rare(own.count / inside.count, counts)
            found.append(FunctionExcess(stack[0], stack[1:], seconds - normal_s, is_new))
    return sorted(found, key=lambda each: -each.seconds), total


def _is_rare(share: float, controls: list[tuple[int, int]]) -> bool:
    """Whether the controls would have shown a function that has this share of a fault's samples.

    Each control is the function's samples in it, and all its samples.
    """
    is_absent = all(own <= RARE_PART * share * whole for own, whole in controls)
    return is_absent and share * sum(whole for _, whole in controls) >= MIN_MISSED


def place_of(frame: Frame) -> str:
    file = (frame.file or "").rpartition("/")[2]
    where = f"{file}:{frame.line}" if frame.line else file
    return f"{frame.function} ({where})" if where else frame.function


def with_callers(frame: Frame, callers: Stack) -> str:
    names = [each.function for each in callers if each.owner != Owner.RUNTIME]
    path = [name for name in dict.fromkeys(names) if name not in (frame.function, "<module>")]
    return ", called from ".join([place_of(frame), *path[:MAX_CALLERS]])


def known_caller(evidence: Evidence, site: str) -> str | None:
    """The function that the culprits worked in, if their site names only helpers that make calls.

    That is the innermost function that holds most of their samples.
    """
    inside = tally(evidence, evidence.inside, (Seen.ON_CPU, Seen.ASLEEP, Seen.IN_A_CALL))
    working = tally(evidence, evidence.inside, (Seen.ON_CPU, Seen.ASLEEP))
    named = set(re.findall(r"[\w:]+", site))
    in_named = sum(
        n for stack, n in working.samples.items() if any(f.function in named for f in stack)
    )
    if inside.count < MIN_CALLER_SAMPLES or in_named > HELPER_SHARE * working.count:
        return None
    paths: Counter[tuple[str, ...]] = Counter()
    for stack, samples in (inside if evidence.channel.category else working).samples.items():
        path = tuple(f.function for f in stack[::-1] if f.owner != Owner.RUNTIME)
        paths.update({path[:depth]: samples for depth in range(1, len(path) + 1)})
    most = ENCLOSING_SHARE * max(paths.values(), default=0)
    path = max((each for each in paths if paths[each] > most), key=len, default=())
    known = [name for name in takewhile(lambda name: name not in named, path) if name[0] != "("]
    return known[-1] if known and known[-1] not in OUTERMOST else None


def describe_code(functions: list[FunctionExcess], total: float) -> tuple[list[CodeShare], str]:
    """With a line of evidence. There must be a function."""
    shares = [
        CodeShare(each.frame.function, each.frame.file, each.frame.line, each.seconds / total)
        for each in functions[:MAX_LISTED]
    ]
    place = with_callers(functions[0].frame, functions[0].callers)
    return shares, f"stack samples put {shares[0].share:.0%} of the extra time in {place}"
