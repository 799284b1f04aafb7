"""Prices faults, and describes those that cost enough to matter."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from . import thresholds
from .advice import advise
from .excess import Channel
from .faults import Fault
from .model.columns import Array, group_sum, label
from .model.job import CATEGORIES, IO, Rank, Site
from .pricing import Pricer
from .regions import Region
from .timeline import Timeline
from .witness import Witness

WHERE_IT_WENT = {
    Channel.QUEUED: "waiting for a CPU",
    Channel.STOLEN: "off the CPU",
    Channel.BLOCKED: "off the CPU",
    Channel.PAGING: "in the kernel",
    Channel.PAUSED: "in the garbage collector",
    Channel.RUNNING: "on the CPU",
}
# Each takes a replay, and a reader acts on the first few.
MAX_FINDINGS = 20


@dataclass(kw_only=True)
class Finding:
    kind: str
    category: str
    cause: str
    confidence: str
    ranks: list[int]
    hosts: list[str] = field(default_factory=list)
    devices: list[str] = field(default_factory=list)
    start_s: float
    end_s: float
    start_step: int | None = None
    end_step: int | None = None
    slowdown: float | None = None
    lost_s: float | None = None
    period_s: float | None = None
    period_steps: float | None = None
    site: str
    evidence: list[str]
    advice: str


def site_name(timeline: Timeline, piece: int) -> str:
    sites, event = timeline.job.sites, piece // 2
    site: Site = sites[timeline.events.site[event]]

    def name(each: Site) -> str:
        # A compiled function's name places it, but a phase of a script needs its line.
        return each.with_line if site.scripted else each.name

    if piece % 2:
        plain = site.operation in (site.name, "phase_end")
        return name(site) if plain else f"{site.operation} in {name(site)}"
    before = sites[timeline.events.site[max(event - 1, 0)]]
    if before.name != site.name or not site.function:
        # An address says nothing without the call that it makes.
        ends = (f"{s.operation} in {s.name}" if s.is_bare else name(s) for s in (before, site))
        return " > ".join(dict.fromkeys(ends))
    if before.location != site.location:
        return f"{site.name} ({before.location} > {site.location})"
    return site.with_line


def _culprits(fault: Fault, pricer: Pricer, saved: Array) -> list[int]:
    """Indices of ranks. Both ends of a slow message see it, so look for the end they all share."""
    timeline = pricer.timeline
    ranks = sorted({int(timeline.lane_rank[lane]) for lane in fault.lanes})
    if fault.channel.category == IO and fault.kind == "degradation":
        # A call that is normally instant looks many times slower for a trifle.
        excess = group_sum(
            np.array([r.series.lane for r in fault.regions]),
            np.array([r.excess for r in fault.regions]),
        )
        major = np.flatnonzero(excess >= thresholds.MINOR_SHARE * excess.max())
        return sorted(set(timeline.lane_rank[major].tolist()))
    if fault.diagnosis.cause != "network":
        return ranks
    cost, peer = saved[1::2], pricer.waiting.peer
    calls = np.flatnonzero((cost > 0) & (peer >= 0))
    if cost[calls].sum() < cost.sum() / 2:
        return ranks
    ends = timeline.lane_rank[np.append(timeline.lane[calls], peer[calls])]
    share = group_sum(ends, np.tile(cost[calls], 2)) / cost[calls].sum()
    # A manager has a part in every message, slow or not.
    every = np.flatnonzero(peer >= 0)
    usual = np.bincount(timeline.lane_rank[np.append(timeline.lane[every], peer[every])])
    common = share >= thresholds.COMMON_END
    is_hub = usual[: len(share)] >= thresholds.COMMON_END * len(every)
    if np.any(common & ~is_hub):
        return list(np.flatnonzero(common & ~is_hub).tolist())
    if common.any():
        return list(np.flatnonzero(share > 0).tolist())
    # All that enters or leaves one host points at its network card.
    host = label(np.array([str(rank.host) for rank in timeline.job.ranks], object))
    near, far = host[ends].reshape(2, -1)
    touching = group_sum(np.append(near, far), np.append(cost[calls], cost[calls] * (near != far)))
    hosts = np.flatnonzero(touching >= thresholds.COMMON_END * cost[calls].sum())
    on_them = [rank for rank in ranks if host[rank] in hosts]
    return on_them or ranks


def _steps(
    fault: Fault, timeline: Timeline, saved: Array
) -> tuple[int | None, int | None, float | None]:
    def steps_of(region: Region) -> Array:
        pieces = region.pieces
        # A block's edges need not be a step's, so look at where the time was lost.
        step, loss = timeline.events.step[pieces // 2], saved[pieces]
        known = ~np.isnan(step)
        steps, index = np.unique(step[known], return_inverse=True)
        loss = group_sum(index, loss[known])
        return np.asarray(steps[loss >= 0.2 * loss.mean()]) if len(steps) else steps

    covered = [steps_of(region) for region in fault.regions]
    if not all(map(len, covered)):
        return None, None, None
    firsts, lasts = [each.min() for each in covered], [each.max() for each in covered]
    if fault.kind != "jitter":
        return int(np.median(firsts)), int(np.median(lasts)), None
    first, last, period = int(min(firsts)), int(max(lasts)), fault.period
    if period is None:
        return first, last, None
    bounds = timeline.lane_bounds[fault.regions[0].series.lane :][:2]
    events = timeline.events.take(np.arange(*bounds))
    events = events.take(~np.isnan(events.step))
    if fault.sample:
        steps = period * np.ptp(events.step) / np.ptp(events.start)
        return first, last, round(float(steps), 1) or None
    times = fault.episodes[:2000]
    starts = np.interp(times, events.start, events.step)
    if len(times) < 2:
        return first, last, None
    # Each spike's successor in its own train is the one nearest to a period later.
    apart = np.abs(starts[:, None] + period * np.ptp(starts) / np.ptp(times) - starts)
    gaps = (starts[apart.argmin(axis=1)] - starts)[:-1]
    usual = gaps[np.abs(gaps - np.median(gaps)) <= max(1, 0.1 * np.median(gaps))]
    return first, last, round(float(usual.mean() if len(usual) else np.median(gaps)), 1) or None


def _spread(fault: Fault, timeline: Timeline, ranks: list[Rank], hosts: list[str]) -> list[str]:
    """How the fault lies over time and over the ranks."""
    found, everyone = [], timeline.job.ranks
    if drifting := [region for region in fault.regions if region.drifts]:
        final = np.median([np.median(r.series.size[r.blocks[-5:]]) for r in drifting])
        found.append(f"it grew gradually, to {1 + final:.2f} times the baseline")
    spikes = sum(len(region.first) for region in fault.regions)
    if fault.kind == "jitter" and len(ranks) > 1 and spikes < 1.5 * len(fault.episodes):
        found.append("the culprit changed from one spike to the next")
    elif 1 < len(ranks) < len(everyone) and len(ranks) == sum(r.host in hosts for r in everyone):
        found.append(f"it struck every rank of {'that host' if len(hosts) == 1 else 'those hosts'}")
    return found


def _describe(fault: Fault, pricer: Pricer, witness: Witness, saved: Array, lost: float) -> Finding:
    timeline, excess, diagnosis = pricer.timeline, pricer.excess, fault.diagnosis
    ranks = [timeline.job.ranks[index] for index in _culprits(fault, pricer, saved)]
    hosts = sorted({rank.host for rank in ranks if rank.host})
    devices = [f"{rank.device} of {rank.host}" for rank in ranks if rank.device]
    pieces = np.concatenate([region.pieces for region in fault.regions])

    # The states that hold the loss are the affected ones; the others would dilute the slowdown.
    state = label(timeline.state[pieces])
    loss, expected = group_sum(state, saved[pieces]), excess.expected(fault.channel, pieces)
    usual = group_sum(state, expected)
    affected = (loss * usual.sum() >= 0.25 * loss.sum() * usual)[state]
    if fault.kind == "jitter":
        affected &= saved[pieces] >= 0.25 * np.average(saved[pieces], weights=saved[pieces] + 1e-30)
    slowdown = 1 + saved[pieces][affected].sum() / max(expected[affected].sum(), 1e-12)
    # A pause or a lost core has nothing to do with the code that it interrupts.
    off_core = fault.channel in (Channel.QUEUED, Channel.STOLEN) and fault.kind == "degradation"
    if off_core or fault.channel == Channel.PAUSED:
        slowdown = 1 + fault.size
    worst = pieces[np.argmax(np.where(state == np.argmax(loss), saved[pieces], -1))]

    evidence = list(diagnosis.evidence)
    lane = fault.regions[0].series.lane
    on_device = fault.channel == Channel.RUNNING and timeline.on_device[lane]
    if fault.channel in WHERE_IT_WENT and witness.absence.samples[lane] and not on_device:
        share = min(fault.excess / max(excess.of_compute(pieces, timeline.piece_lane), 1e-12), 1)
        evidence.insert(0, f"{share:.0%} of the excess was spent {WHERE_IT_WENT[fault.channel]}")
    path = timeline.events.path[pieces // 2]
    if fault.channel.category == IO and np.any(path >= 0):
        on_file = group_sum(path + 1, saved[pieces])[1:]
        share, name = on_file.max() / saved[pieces].sum(), timeline.job.paths[np.argmax(on_file)]
        evidence.append(f"{share:.0%} of the loss was on {name}")
    evidence += _spread(fault, timeline, ranks, hosts)
    start, end = fault.window
    if fault.kind == "jitter":
        count, each = len(fault.episodes), fault.excess / sum(len(r.first) for r in fault.regions)
        if fault.sample:
            share_of = saved[pieces] / max(saved[pieces].sum(), 1e-12)
            count = round(count * timeline.weight[pieces // 2] @ share_of)
        span = float(f"{end - start:.3g}")
        rate = f"{count:,} spikes in {span:,g} s" if count > 1 else "one stall"
        evidence.insert(0, f"{rate}, of {each * 1e3:,.1f} ms{' each' * (count > 1)}")
    alone = fault.kind == "jitter" and len(timeline.job.ranks) == 1 and diagnosis.cause == "unknown"
    first_step, last_step, period_steps = _steps(fault, timeline, saved)
    return Finding(
        kind=fault.kind,
        category=CATEGORIES[fault.channel.category],
        cause=diagnosis.cause,
        confidence="low" if alone else diagnosis.confidence,
        ranks=[rank.number for rank in ranks],
        hosts=hosts,
        devices=devices,
        start_s=start,
        end_s=end,
        start_step=first_step,
        end_step=last_step,
        slowdown=float(slowdown),
        lost_s=lost,
        period_s=fault.period,
        period_steps=period_steps,
        site=site_name(timeline, int(worst)),
        evidence=evidence,
        advice=advise(diagnosis, timeline.job, ranks, witness.cores(fault.regions), devices),
    )


def price_faults(
    faults: list[Fault], pricer: Pricer, witness: Witness, seconds: float
) -> list[Finding]:
    """The faults that cost enough, the costliest first."""
    timeline = pricer.timeline
    findings: list[Finding] = []
    scale = timeline.weight.max()
    for fault in sorted(faults, key=lambda fault: -fault.excess / np.sqrt(len(fault.lanes))):
        least = thresholds.MIN_COST * seconds
        if fault.channel.is_absence:
            least = max(least, thresholds.MIN_ABSENCE_S)
        # One series cannot show that its periodic spikes are the program's, so it says they exist.
        least *= not (fault.period and len(timeline.job.ranks) == 1)
        if (
            2 * sum(r.excess for r in fault.regions + fault.side_effects) * scale < least
            or len(findings) == MAX_FINDINGS
        ):
            continue
        saved = pricer.savings(fault.regions + fault.side_effects)
        lost, masked = pricer.gain(saved), False
        if lost < least <= fault.excess and len(faults) > 1:
            # Two faults at once can each hide the other's cost.
            others = pricer.savings([r for f in faults if f is not fault for r in f.regions])
            lost = pricer.gain(others + saved) - pricer.gain(others)
            masked = True
        if lost >= least:
            findings.append(_describe(fault, pricer, witness, saved, lost))
            if masked:
                findings[-1].evidence.append("another slowdown hid it: this is its cost alone")
    return sorted(findings, key=lambda finding: -(finding.lost_s or 0))
