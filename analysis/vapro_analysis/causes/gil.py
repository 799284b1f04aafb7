"""Another of the rank's threads held Python's interpreter lock."""

from __future__ import annotations

from collections import defaultdict

from ..model.channels import Channel
from ..model.finding import Competitor
from ..model.sightings import Seen, Task
from .code import MIN_SAMPLES, tally
from .evidence import CAUSE_SHARE, Diagnosis, Evidence

ADVICE = (
    "Only one Python thread runs at a time. Move that thread's work to another process, or make it "
    "do less."
)


def _extra_s(evidence: Evidence, seen: Seen) -> tuple[float, int]:
    """Seconds in that state beyond those of the controls, and the samples that show them."""
    inside = tally(evidence, evidence.inside, [seen])
    controls = [tally(evidence, each, [seen]) for each in evidence.controls]
    rates = [sum(each.seconds.values()) / each.expected_s for each in controls if each.expected_s]
    return sum(inside.seconds.values()) - max(rates, default=0) * inside.expected_s, inside.count


def _holders(evidence: Evidence) -> list[Competitor]:
    held: dict[Task, float] = defaultdict(float)
    for rank, sightings, bins in evidence.sightings_in(evidence.inside, evidence.ledger.busy):
        profile = sightings.profile
        own = profile.take(evidence.lies_in(rank, bins, profile.time) & (profile.holder >= 0))
        for holder, seconds in zip(own.holder.tolist(), own.seconds.tolist(), strict=True):
            held[sightings.tasks[holder]] += seconds
    found = [Competitor(t.name, t.pid, t.user, True, seconds) for t, seconds in held.items()]
    return sorted(found, key=lambda each: -each.cpu_s)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.BLOCKED:
        return None
    awaited_s, samples = _extra_s(evidence, Seen.AWAITING_INTERPRETER)
    if samples < MIN_SAMPLES or not (holders := _holders(evidence)):
        return None
    asleep_s, _ = _extra_s(evidence, Seen.ASLEEP)
    if awaited_s <= max(asleep_s, CAUSE_SHARE * evidence.fault.per_rank):
        return None
    line = f"the main thread waited while the thread {holders[0].name} held the interpreter lock"
    return Diagnosis("gil", "high", [line], ADVICE, competitors=holders)
