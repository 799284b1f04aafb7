"""Tells from how each rank's recording stops whether the job stood still, and in which calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_sum, label
from ..model.job import Ending, Events, Issued, Job, Kind, Pattern, Rank, RankState
from ..model.sightings import Stack
from ..settings import HANG_S, MIN_REPEATS
from ..waiting.wrong_clocks import clock_leads

# A wait is a hang once it is longer than this many iterations, and than any before it at that
# place, whose lengths vary by about this factor.
HANG_ITERATIONS = 10
LONGER_THAN_BEFORE = 1.2
# Launchers wake a stopped job to end it, and let it run for up to this long.
WOKEN_S = 3.0
SENSOR_OPERATIONS = ("sensor_begin", "sensor_end")

# Of a rank's last links, as many as tell where it is.
RECENT_LINKS = 64

# By rank: when it was last found standing still, and where.
Stacks = dict[int, tuple[float, Stack]]


@dataclass
class Standing:
    """Where a rank's main thread last came to rest."""

    rank: Rank
    ending: Ending
    own: Array  # that thread's events
    last: int  # the last event that got anywhere
    until: float
    is_over: bool  # it went on for a moment, as when a launcher wakes a job to end it
    site: int | None = None  # of the call that it is in
    kind: int = Kind.WORK
    began: float = 0.0

    @property
    def since(self) -> float:
        return float(self.rank.events.end[self.last])

    @property
    def is_frozen(self) -> bool:
        gap = self.ending.frozen
        inside = min(gap[1], self.until) - max(gap[0], self.since) if gap else 0
        return inside > max(self.until - self.since, 0) / 2

    @property
    def wait(self) -> float:
        return 0.0 if self.site is None or self.is_frozen else self.until - self.began


def iteration_marks(site: Array, length: Array) -> Array:
    """The events that end repeats of the fragment with the most time, given each one's length."""
    state = label(np.roll(site, 1), site)
    repeats = np.bincount(state) >= MIN_REPEATS
    if not repeats.any():
        return np.zeros(0, np.int64)
    # One long stall must not make its fragment the main loop.
    total = group_sum(state, np.minimum(length, length.sum() / 20))
    return np.flatnonzero(state == np.argmax(total * repeats))


def _moves(events: Events, own: Array) -> Array:
    return np.asarray(own[events.kind[own] != Kind.POLL])


def _standing(rank: Rank, ending: Ending, is_sensor: Array) -> Standing | None:
    """`is_sensor` is by site. A loop that never ends may well go on passing sensors."""
    events = rank.events
    says = np.isin(events.kind, (Kind.POLL, Kind.HOLE, Kind.FILE), invert=True)
    threads = rank.drivers or [int(group_sum(events.thread, says).argmax())]
    own = np.flatnonzero(events.thread == threads[0])
    moves = _moves(events, own)
    moves = moves[~is_sensor[events.site[moves]] | (moves == own[0])]
    if not ending.has_gaps:  # a sample keeps the last move, so later holes held only polls
        moves = moves[moves <= moves[events.kind[moves] != Kind.HOLE].max(initial=-1)]
    if not len(moves):
        return None
    marks, at = np.append(events.end[moves], ending.time), len(moves) - 1
    long = np.diff(marks) > HANG_S / 2
    long[:-1] &= events.kind[moves[1:]] != Kind.HOLE
    long[:-1] &= marks[-2] - marks[1:-1] <= WOKEN_S
    if long.any() and marks[-1] - marks[-2] <= HANG_S:
        at = int(np.argmax(np.diff(marks) * long))
    found = Standing(rank, ending, own, int(moves[at]), float(marks[at + 1]), at < len(moves) - 1)
    after = found.last + 1
    goes_on = ending.time - events.end[own[-1]] < HANG_S / 2
    if after <= own[-1] and (found.is_over or (goes_on and events.kind[after] == Kind.POLL)):
        found.site, found.kind = int(events.site[after]), int(events.kind[after])
        found.began = float(events.start[after])
    if not found.is_over and (call := ending.calls.get(threads[0])):
        found.site, found.kind, found.began = call.site, call.kind, call.start
        if events.kind[found.last] == Kind.HOLE and call.start < found.since:
            found.last = int(moves[max(at - 1, 0)])
    if found.kind not in (Kind.BLOCKING, Kind.LOCAL, Kind.POLL, Kind.FILE, Kind.FINISH):
        found.site = None
    return found


def _usual_limit(standing: Standing) -> float:
    """How long this rank may wait where it is, going by its past."""
    events = standing.rank.events
    past = standing.own[standing.own <= standing.last]
    moves = _moves(events, past)
    length = np.diff(events.end[moves], prepend=events.start[moves[0]])
    length *= events.kind[moves] != Kind.HOLE
    steps = moves[~np.isnan(events.step[moves])]
    marks = steps[np.flatnonzero(np.diff(events.step[steps]))]
    if len(marks) < MIN_REPEATS:
        marks = moves[iteration_marks(events.site[moves], length)]
    iteration = np.median(np.diff(events.end[marks])) if len(marks) else 0.0
    there = past[events.site[past] == standing.site]
    polls = there[(events.kind[there] == Kind.POLL) & (there < moves[-1])]
    waits = np.append((events.end - events.start)[there], length[np.searchsorted(moves, polls)])
    longest = LONGER_THAN_BEFORE * waits.max(initial=0)
    return float(max(HANG_S, HANG_ITERATIONS * iteration, longest))


def _shifts(ranks: list[Rank]) -> list[float]:
    """What to add to each rank's times, to put them on the first rank's clock."""
    begins = (float(rank.events.end[np.argmax(rank.events.kind == Kind.START)]) for rank in ranks)
    return [-float(lead) for lead in clock_leads(ranks, dict(enumerate(begins)))]


def _message(pattern: int, partner: int | None, tag: int) -> str:
    """`tag` is as in the links: 0 for any, else one more than the program's."""
    which = f"with tag {tag - 1}" if tag else "with any tag"
    if pattern == Pattern.SEND:
        return "" if partner is None else f"for rank {partner} to receive a message {which}"
    return f"for a message from {'any rank' if partner is None else f'rank {partner}'} {which}"


class _Lister:
    """Lists what the ranks had begun, in the form in which other tools dump it."""

    def __init__(self, job: Job, standings: list[Standing], idle: list[int]) -> None:
        """`idle` are the ranks that do not wait."""
        self.job = job
        self.members: dict[int, dict[int, int]] = {}
        sizes: dict[int, int] = {}
        for each in standings:
            for group, (me, size) in each.ending.groups.items():
                sizes[group] = size
                self.members.setdefault(group, {})[me] = each.rank.number
        self.names = {group: str(n) for n, group in enumerate(self.members)}
        job.groups = {self.names[g]: sorted(ranks.values()) for g, ranks in self.members.items()}
        job.groups[""] = [each.rank.number for each in standings] + job.missing_ranks
        # A member that never used its group, or left no file, has not said that it is one.
        for group in (g for g, ranks in self.members.items() if len(ranks) < sizes[g]):
            known = self.members[group].values()
            job.groups[self.names[group]] = sorted({*known, *idle, *job.missing_ranks})

    def add(self, each: Standing, site: int, time: float, link: tuple[int, ...] = ()) -> Issued:
        place = self.job.sites[site]
        name = place.with_line if place.function or place.location else ""
        call = Issued(each.rank.number, "", None, place.operation, "", time, False, None, name)
        if link and link[1] in self.members:
            pattern, group, peer, tag, *source = link
            call.group = self.names[group]
            if pattern >= Pattern.ALL:
                call.number = tag
            else:
                call.peer = self.members[group].get(peer)
                partner = self.members[group].get(source[0]) if source else call.peer
                if place.operation.startswith("MPI_"):  # torch's tags mean nothing to its users
                    call.message = _message(pattern, partner, tag)
        self.job.issued.append(call)
        return call

    def add_rank(self, each: Standing, state: RankState, shift: float) -> Issued:
        """Returns the entry for the rank's last known place."""
        events, links = each.rank.events, each.rank.links
        waits = state == RankState.WAITING
        stop = each.last + (2 if waits and each.is_over else 1)
        begun = np.flatnonzero((links.post < stop) | (events.end[links.post] <= each.since))
        collective = begun[links.pattern[begun] >= Pattern.ALL][::-1]
        newest = collective[np.unique(links.group[collective], return_index=True)[1]]
        open_call = None if each.is_over else each.ending.calls.get(int(events.thread[each.last]))
        own_link = open_call.link if waits and open_call else ()
        pending = ((links.done < 0) | (links.done > each.last)) & (waits and not own_link)
        found = False
        for row in np.union1d(begun[-RECENT_LINKS:], newest).tolist():
            columns = links.pattern, links.group, links.peer, links.tag
            if pending[row] or links.pattern[row] >= Pattern.ALL:
                post = links.post[row]
                time = each.began if pending[row] else float(events.start[post])
                link = tuple(int(column[row]) for column in columns)
                call = self.add(each, int(events.site[post]), time + shift, link)
                call.is_open = bool(pending[row])
                found |= call.is_open
        if waits and not found and each.site is not None:
            self.add(each, each.site, each.began + shift, own_link).is_open = True
        inside = each.site is not None and state != RankState.STOPPED
        site = each.site if each.site is not None and inside else int(events.site[each.last])
        place = self.add(each, site, (each.began if inside else each.since) + shift)
        place.state, place.until = state, each.until + shift
        return place


def _state(each: Standing, middle: float, end: float, least_wait: float) -> RankState:
    """`middle` and `end` are those of the longest wait, on this rank's clock."""
    if each.wait >= least_wait:
        return {Kind.FILE: RankState.IO, Kind.FINISH: RankState.ENDED}.get(
            Kind(each.kind), RankState.WAITING
        )
    if each.since > middle:
        return RankState.MOVING
    if each.ending.is_complete and each.ending.time < end:
        return RankState.ENDED
    if each.is_frozen or each.ending.time < (middle + end) / 2:
        return RankState.STOPPED
    in_call = each.site is not None and each.kind in (Kind.BLOCKING, Kind.POLL)
    return RankState.WAITING if in_call else RankState.COMPUTING


def list_last_calls(job: Job, read_stacks: Callable[[], Stacks] = dict) -> None:
    """Fill in `job.issued` if a wait is still open that is too long to be healthy."""
    pairs = [(rank, rank.ending) for rank in job.ranks if rank.ending]
    if all(ending.is_complete for _, ending in pairs):
        return
    is_sensor = np.array([site.operation in SENSOR_OPERATIONS for site in job.sites])
    standings = [found for pair in pairs if (found := _standing(*pair, is_sensor))]
    if not standings:
        return
    waits = [each.wait * (each.kind != Kind.FINISH) for each in standings]
    longest = standings[index := int(np.argmax(waits))]
    if waits[index] <= HANG_S:
        return
    alike = (each for each in standings if each.site == longest.site)
    if longest.wait <= max(map(_usual_limit, alike)):
        return
    shifts = _shifts([each.rank for each in standings])
    middle, end = longest.began + longest.wait / 2 + shifts[index], longest.until + shifts[index]
    states = [
        _state(each, middle - shift, end - shift, longest.wait / 2)
        for each, shift in zip(standings, shifts, strict=True)
    ]
    # A wait that ended because its partner came was only slow, unless that one had to be woken.
    if longest.is_over and all(
        state == RankState.MOVING or (each.is_over and state != RankState.STOPPED)
        for each, state in zip(standings, states, strict=True)
    ):
        return
    idle = [
        e.rank.number
        for e, state in zip(standings, states, strict=True)
        if state != RankState.WAITING
    ]
    lister, stacks = _Lister(job, standings, idle), read_stacks()
    for each, state, shift in zip(standings, states, shifts, strict=True):
        place = lister.add_rank(each, state, shift + (job.epoch or 0))
        time, stack = stacks.get(each.rank.number, (0.0, ()))
        place.stack = stack if each.since < time <= each.until + WOKEN_S else ()
