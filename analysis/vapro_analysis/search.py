"""Searches every series for faults: what lanes share first, and then each one's own."""

from __future__ import annotations

import numpy as np

from . import thresholds
from .blocks import Series
from .diagnosis import Inquiry, diagnose
from .excess import Channel
from .faults import Fault
from .habits import program_faults, warm_blocks
from .jitter import find_jitter, periodic_spikes
from .merging import merged, with_side_effects
from .regions import Region
from .shared import degradations, split_shared
from .timeline import Timeline
from .witness import Witness


def _shared_faults(
    timeline: Timeline, series: list[Series], tests: int
) -> tuple[list[list[Region]], list[Series]]:
    """What all of one channel's lanes share, then what those of each host do, and what is left."""
    channel = series[0].channel
    if channel.is_absence or channel == Channel.SURPLUS:
        return [], series
    found, series = split_shared(series, len(Channel))
    hosts: dict[str | None, list[Series]] = {}
    for each in series:
        hosts.setdefault(timeline.rank_of(each.lane).host, []).append(each)
    # A slow message shows at both its ends, whichever host is at fault.
    if len(hosts) > 1 and channel != Channel.TRANSFER:
        series = hosts.pop(None, [])
        for group in hosts.values():
            shared, left = split_shared(group, tests)
            found, series = found + shared, series + left
    return found, series


def _has_baseline(regions: list[Region], witness: Witness) -> bool:
    """A lane cannot be slower than itself from start to end: its times have two modes instead."""
    channel = regions[0].series.channel
    if channel.is_absence or channel == Channel.SURPLUS or regions[0].drifts:
        return True
    ranks = witness.timeline.lane_rank[[region.series.lane for region in regions]]
    share = np.median([len(region.blocks) / len(region.series) for region in regions])
    return bool(
        share < thresholds.NO_BASELINE or witness.excess.outliers[channel.category, ranks].any()
    )


def _lasts(region: Region, timeline: Timeline) -> bool:
    """One long step is cut into several blocks, and is still one spike."""
    first, last = timeline.events.step[region.pieces[[0, -1]] // 2]
    steps = timeline.events.step[region.series.first[[0, -1]] // 2]
    return not (first == last and np.ptp(steps) >= thresholds.MIN_BLOCKS_PER_RUN)


def _lasting_fault(regions: list[Region], witness: Witness) -> Fault:
    diagnosis = diagnose(witness, regions)
    return Fault(
        "imbalance" if diagnosis.cause == "more_work" else "degradation", regions, diagnosis
    )


def _blame_buffers(fault: Fault, witness: Witness) -> None:
    """Where one end of slow transfers was paging, the other ends only waited for it."""
    paging = [each for each in fault.regions if Inquiry(witness, [each]).buffers()]
    others = [each for each in fault.regions if each not in paging]
    worst = max(each.excess for each in fault.regions)
    explained = sum(each.excess for each in paging) >= worst / 2
    if paging and explained and (diagnosis := Inquiry(witness, paging).buffers()):
        fault.regions, fault.diagnosis = paging, diagnosis
        fault.side_effects += others


def find_faults(
    timeline: Timeline, series: list[Series], witness: Witness
) -> tuple[list[Fault], list[Region]]:
    """The faults, and the spikes that are only the machine's background noise."""
    lanes = int(timeline.active.sum())
    faults, spikes = [], []
    for channel in sorted({each.channel for each in series}):
        own = [each for each in series if each.channel == channel]
        warm = 0 if channel.is_absence else warm_blocks(own)
        lasting, own = _shared_faults(timeline, own, len(series))
        brief = []
        for each in own:
            regions, spiky = degradations(each, len(series))
            lasting += [[region] for region in regions if _lasts(region, timeline)]
            for one in (region for region in regions if not _lasts(region, timeline)):
                edges = np.append(spiky.first, one.first), np.append(spiky.stop, one.stop)
                spiky = Region(spiky.series, np.sort(edges[0]), np.sort(edges[1]))
            # Whatever happens in a lane's first block is its start-up.
            brief.append(spiky.only((spiky.stop > 1) & (spiky.first >= warm)))
        faults += [
            _lasting_fault(each, witness) for each in lasting if _has_baseline(each, witness)
        ]
        if channel != Channel.SURPLUS:  # work that varies from step to step is no fault
            spikes += brief
            if lanes == len(brief) == 1 and (train := periodic_spikes(brief[0])):
                faults.append(Fault("jitter", [train], diagnose(witness, [train])))
                brief = [brief[0].only(~np.isin(brief[0].first, train.blocks))]
            for regions in find_jitter(
                [each.series for each in brief], brief, lanes, timeline.wall
            ):
                faults.append(Fault("jitter", regions, diagnose(witness, regions)))

    for fault in faults:
        fault.sample = timeline.job.sample
    faults = merged(faults)
    program = program_faults(faults, series, lanes, witness)
    faults = [fault for fault in faults if fault not in program]
    for fault in faults:
        if len(fault.regions) > 1 and fault.kind != "imbalance":
            fault.diagnosis = diagnose(witness, fault.regions)
        if fault.channel == Channel.TRANSFER:
            _blame_buffers(fault, witness)
    habits = {id(r.series): r.first for f in program if f.kind == "jitter" for r in f.regions}
    noise = [each.only(~np.isin(each.first, habits.get(id(each.series), []))) for each in spikes]
    faults = with_side_effects(faults)
    return faults, [each for each in noise if len(each.first)]
