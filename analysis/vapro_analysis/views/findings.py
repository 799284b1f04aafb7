"""Describes a fault that was diagnosed and priced."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

import numpy as np

from ..causes.evidence import Diagnosis
from ..model.channels import Channel
from ..model.columns import Array, ratio
from ..model.fault import Fault
from ..model.finding import Finding, Spike
from ..model.job import CATEGORIES, COMPUTE, Job, Rank
from ..model.ledger import Ledger
from ..model.wording import duration, listed, times_as_long
from .details import Details
from .spike_runs import SpikeRuns

WHERE_IT_WENT = {
    Channel.QUEUED: "waiting for a CPU",
    Channel.STOLEN: "off the CPU",
    Channel.BLOCKED: "off the CPU",
    Channel.PAGING: "in the kernel",
    Channel.GC: "in the garbage collector",
    Channel.RUNNING: "on the CPU",
}
MAX_SPIKES = 100
# Up to this many spikes are named one by one.
FEW_SPIKES = 6
MAX_NAMED = 4
# Any machine's speed wobbles by up to this much, so a slowdown on the CPU below it proves little.
WOBBLE = 0.1


@dataclass
class Priced:
    fault: Fault
    diagnosis: Diagnosis
    details: Details  # in the window with the most of it
    spikes: SpikeRuns | None  # of the whole run
    lost_s: float
    is_hidden: bool  # `lost_s` is its cost alone
    caller: str | None = None  # the function that the culprits were in, if the site is a helper


def _breakdown(fault: Fault) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for part in fault.with_side_effects():
        name = part.channel.name.lower()
        seconds[name] = seconds.get(name, 0.0) + part.cells.total
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def _cores(fault: Fault, ledger: Ledger) -> list[int]:
    if "core" not in ledger.evidence:
        return []
    cells = fault.cells.rank, fault.cells.bin
    core = ratio(ledger.evidence["core"][cells], ledger.evidence["core.rows"][cells], np.nan)
    cores, counts = np.unique(core[~np.isnan(core)], return_counts=True)
    return [int(each) for each in cores[counts >= 0.2 * counts.sum()]]


def _core_at_fault(
    diagnosis: Diagnosis, fault: Fault, ledger: Ledger, hosts: list[str]
) -> int | None:
    """If the cause lies in a core, and the culprits were on only one."""
    if "{cores}" not in diagnosis.advice or len(hosts) > 1:
        return None
    cores = _cores(fault, ledger) if diagnosis.core is None else [diagnosis.core]
    return cores[0] if len(cores) == 1 else None


def _advice(
    diagnosis: Diagnosis, job: Job, hosts: list[str], core: int | None, devices: list[str]
) -> str:
    named = listed(hosts, MAX_NAMED) or "the hosts involved"
    where = f"the cores of {named}" if core is None else f"core {core} of {named}"
    advice = diagnosis.advice.format(hosts=named, cores=where, devices=listed(devices, MAX_NAMED))
    if diagnosis.blames_host and 0 < len(hosts) <= len({rank.host for rank in job.ranks}) / 2:
        advice += f" To run elsewhere: sbatch {shlex.quote('--exclude=' + ','.join(hosts))}"
    return advice


def _where_it_went(fault: Fault, ledger: Ledger, culprit: Rank) -> list[str]:
    is_known = "elapsed_s" in ledger.evidence and not culprit.device
    if fault.channel not in WHERE_IT_WENT or not is_known or fault.is_save:
        return []
    own = [part for part in fault.with_side_effects() if part.channel.category == COMPUTE]
    share = sum(p.cells.total for p in own if p.channel is fault.channel) / sum(
        p.cells.total for p in own
    )
    return [f"{min(share, 1):.0%} of the extra time was spent {WHERE_IT_WENT[fault.channel]}"]


def _spike_count(spikes: SpikeRuns, fault: Fault) -> int:
    """Spikes in bins that were not looked at closely may stand for several."""
    parts = fault.with_side_effects() if fault.is_save else [fault]
    total_s = sum(part.cells.total for part in parts)
    return int(max(round(len(spikes.moments()) * total_s / spikes.seconds.sum()), 1))


def _moment(spike: Spike, job: Job) -> str:
    when = f"at {duration(spike.start_s)}" if spike.step is None else f"at step {spike.step}"
    return when if job.is_whole_job else f"on rank {spike.rank} {when}"


def _spike_lines(largest: list[Spike], count: int, job: Job) -> list[str]:
    """The first line names no rank, since the steps of a whole job borrow it."""
    longest = duration(largest[0].excess_s)
    if count == 1:
        return [f"there was one stall, of {longest}"]
    lines = [f"there were {count:,} spikes, and the longest added {longest}"]
    if not count <= len(largest) <= FEW_SPIKES:
        return [*lines, f"that spike was {_moment(largest[0], job)}"]
    in_order = sorted(largest, key=lambda each: each.start_s)
    if len({each.rank for each in largest}) == 1 and None not in {each.step for each in largest}:
        steps = listed([str(each.step) for each in in_order], FEW_SPIKES)
        return [*lines, f"they came at steps {steps}"]
    return [*lines, f"they came {listed([_moment(each, job) for each in in_order], FEW_SPIKES)}"]


def _spread(
    priced: Priced, ledger: Ledger, job: Job, ranks: list[Rank], hosts: list[str]
) -> list[str]:
    """How the fault lies over time and over the ranks."""
    fault, spikes, lines = priced.fault, priced.spikes, []
    if fault.drifts:
        last = fault.cells.take(fault.cells.bin >= fault.window[1] - 5)
        final = np.median(
            ratio(last.seconds, ledger.expected_for(fault.channel)[last.rank, last.bin])
        )
        lines.append(f"the slowdown grew gradually, until the code took {times_as_long(1 + final)}")
    if spikes and len(ranks) > 1 and len(spikes) < 1.5 * len(spikes.moments()):
        lines.append("the slow rank changed from one spike to the next")
    elif 1 < len(ranks) < len(job.ranks) and len(ranks) == sum(r.host in hosts for r in job.ranks):
        where = "that host" if len(hosts) == 1 else "those hosts"
        lines.append(f"every rank of {where} was affected")
    return lines


def confidence_of(priced: Priced, job: Job) -> str:
    """Only a measurement or a cause's own evidence makes a slight or unexplained loss certain."""
    fault, diagnosis = priced.fault, priced.diagnosis
    is_slight = fault.channel is Channel.RUNNING and priced.details.slowdown < 1 + WOBBLE
    # What all ranks do at once, or the only one does, may be the program's own.
    is_anyones = (
        priced.spikes and (fault.is_shared or len(job.ranks) == 1) and diagnosis.cause == "unknown"
    )
    if fault.is_noise or (is_slight and diagnosis.confidence != "high") or is_anyones:
        return "low"
    return diagnosis.confidence


def _step(value: float) -> int | None:
    return None if np.isnan(value) else int(value)


def _largest(spikes: SpikeRuns, job: Job) -> list[Spike]:
    top = spikes.take(np.argsort(-spikes.seconds, kind="stable")[:MAX_SPIKES])
    columns = (each.tolist() for each in (top.rank, top.step, top.start, top.seconds))
    return [
        Spike(job.ranks[rank].number, _step(step), start, seconds)
        for rank, step, start, seconds in zip(*columns, strict=True)
    ]


def _window(priced: Priced, ledger: Ledger) -> tuple[Array, Array]:
    """Its first and last second, and its first and last step."""
    if spikes := priced.spikes:
        steps = np.fmin.reduce(spikes.step), np.fmax.reduce(spikes.step)
        return np.array([spikes.start.min(), spikes.end.max()]), np.array(steps)
    (first, stop), ranks = priced.fault.window, priced.fault.ranks
    times = np.median([ledger.start[ranks, first], ledger.end[ranks, stop - 1]], axis=1)
    steps = (
        np.fmin.reduce(ledger.first_step[first:stop]),
        np.fmax.reduce(ledger.last_step[first:stop]),
    )
    return times, np.array(steps)


def _kind(fault: Fault, spikes: SpikeRuns | None) -> str:
    """The close look knows better than the ledger's bins whether a fault lasted."""
    if spikes and fault.kind != "waste":
        return "jitter"
    return "degradation" if fault.is_intermittent and spikes is None else fault.kind


def describe(priced: Priced, ledger: Ledger, job: Job) -> Finding:
    fault, diagnosis, details, spikes = (
        priced.fault,
        priced.diagnosis,
        priced.details,
        priced.spikes,
    )
    culprits = details.culprits if fault.channel is Channel.TRANSFER else fault.ranks
    ranks = [
        job.ranks[index] for index in (culprits if diagnosis.ranks is None else diagnosis.ranks)
    ]
    hosts = sorted({rank.host for rank in ranks if rank.host})
    devices = [f"{rank.device} of {rank.host}" for rank in ranks if rank.device]
    (start, end), steps = _window(priced, ledger)

    core = _core_at_fault(diagnosis, fault, ledger, hosts)
    largest = _largest(spikes, job) if spikes else []
    spike_count = _spike_count(spikes, fault) if spikes else None
    evidence = _spike_lines(largest, spike_count, job) if spike_count else []
    evidence += _where_it_went(fault, ledger, ranks[0]) + diagnosis.evidence
    if details.file:
        evidence.append(f"{details.file[1]:.0%} of the lost time was in the file {details.file[0]}")
    evidence += _spread(priced, ledger, job, ranks, hosts)
    if priced.is_hidden:
        evidence.append("other delays hid this one, so its cost is what it would cost without them")
    period_s, period_steps = spikes.period(details.bin_s) if spikes else (None, None)
    return Finding(
        kind=diagnosis.kind or _kind(fault, spikes),
        category=CATEGORIES[fault.channel.category],
        cause=diagnosis.cause,
        confidence=confidence_of(priced, job),
        ranks=[rank.number for rank in ranks],
        hosts=hosts,
        devices=devices,
        start_s=float(start),
        end_s=float(end),
        start_step=_step(steps[0]),
        end_step=_step(steps[1]),
        slowdown=details.slowdown,
        lost_s=priced.lost_s,
        period_s=period_s,
        period_steps=period_steps,
        site=f"{details.site}, under {priced.caller}" if priced.caller else details.site,
        evidence=evidence,
        advice=_advice(diagnosis, job, hosts, core, devices),
        breakdown=_breakdown(fault),
        spikes=largest,
        competitors=diagnosis.competitors,
        code=diagnosis.code,
        spike_count=spike_count,
        spike_s=float(np.mean(spikes.seconds)) if spikes else None,
        core=core,
        own_contention=diagnosis.own_contention,
    )
