"""Sums, for each cell, what the kernel, the counters and the collectors' logs saw in it.

A sample's column keeps its name, such as `minor_faults`. The other names say their source:

    probes, probe_s  the number of test loops, and their time
    file_bytes       what file calls moved, and `file_s` their time
    declared_s       the expected time of code whose work is declared; `shaped_s` for tensor shapes
    overrun_s        the excess of computations that took several times their baseline
    overrun_of_s     their baselines
    new_shape_s      the excess of computations that stalled on an input of a new shape
    saving_s         the time in which another of the rank's threads saved a checkpoint
    compiling.SITE   the time of compilations, by the number of their site
    host.NAME        how much a running total of the host, cgroup or process grew
    LOG.NAME         a column of one of the rank's logs, with their number as LOG.rows
    computing.NAME   a counter in samples of pure computation, with their `expected` and `excess`
    deep.NAME        the same in the samples with the counters that a watcher asked for
"""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array, covered, group_sum, ratio, run_starts
from ..model.job import COMPUTE, Kind
from ..model.timeline import interleave
from ..waiting.readings import Table, main_threads
from .bins import Bins
from .pieces import Pieces

Sums = dict[str, Array]

NOT_SUMMED = {"thread", "time", "cpu", "probe_s", "deep"}
KERNEL_COUNTS = {
    *("elapsed_s", "cpu_s", "system_s", "runqueue_s", "steal_s", "minor_faults", "major_faults"),
    *("voluntary_switches", "involuntary_switches"),
}
RUNNING_TOTALS = ("throttled_s", "steal_s", "process_cpu_s")
# A test loop that took this many times the usual was interrupted, and says no more than that.
PROBE_CAP = 2.5
# A slow core or slow memory makes code take up to about twice as long, and seldom this many times.
OVERRUN_FACTOR = 4
# NVML's reasons for throttling a GPU are bits.
THROTTLE_BITS = 8
# Of a window's sites that compile, only this many are told apart.
COMPILING_SITES = 8


def _sums(bins: Bins, table: Table, columns: dict[str, Array]) -> Sums:
    timeline, thread = bins.timeline, table["thread"]
    # A sample is taken at the end of what it describes, give or take rounding.
    cell = timeline.thread_rank[thread] * bins.count + bins.bin_at(thread, table["time"] - 1e-6)
    shape, counts = (len(timeline.job.ranks), bins.count), timeline.active[thread]
    return {
        name: group_sum(cell, np.nan_to_num(column * counts), shape[0] * shape[1]).reshape(shape)
        for name, column in columns.items()
    }


def _while_computing(pieces: Pieces) -> dict[str, Array]:
    """A rank that spins in a wait retires instructions too, which are not its work."""
    timeline, samples = pieces.observation.timeline, pieces.observation.samples
    names = set(samples) - NOT_SUMMED - KERNEL_COUNTS
    if not names and ("system_s" in samples or "minor_faults" not in samples):
        return {}
    names |= {"minor_faults", "major_faults"} & set(samples)
    knots = np.column_stack([timeline.end_on_axis - timeline.piece_length, timeline.end_on_axis])
    low = timeline.on_axis(samples["thread"], samples["time"] - samples["elapsed_s"])
    high = timeline.on_axis(samples["thread"], samples["time"])

    def during(amount: Array) -> Array:
        total = np.column_stack([0 * amount, amount]).cumsum()
        axis = np.maximum.accumulate(knots.ravel())
        return np.asarray(np.interp(high, axis, total) - np.interp(low, axis, total))

    computes = (timeline.category == COMPUTE) & pieces.is_judged
    is_pure = ratio(during(timeline.piece_length * computes), samples["elapsed_s"]) > 0.9
    columns = {name: samples[name] for name in names} | {
        "expected": during(pieces.baseline() * computes),
        "excess": during(pieces.excess.get(Channel.RUNNING, 0.0 * computes)),
    }
    always = {name: each for name, each in columns.items() if not np.isnan(each).any()}
    found = {f"computing.{name}": each * is_pure for name, each in always.items()}
    if len(always) < len(columns) and "deep" in samples:
        is_deep = is_pure & (samples["deep"] > 0)
        found |= {f"deep.{name}": each * is_deep for name, each in columns.items()}
    return found


def _from_samples(pieces: Pieces, bins: Bins) -> Sums:
    samples = pieces.observation.samples
    columns = {name: each for name, each in samples.items() if name not in NOT_SUMMED}
    if "cpu" in samples:
        columns |= {"core": samples["cpu"], "core.rows": np.ones(len(samples["time"]))}
    if "probe_s" in samples and np.any(is_probed := samples["probe_s"] > 0):
        cap = PROBE_CAP * np.median(samples["probe_s"][is_probed])
        columns |= {"probe_s": np.minimum(samples["probe_s"], cap), "probes": is_probed}
    return _sums(bins, samples, columns | _while_computing(pieces))


def _from_gauges(gauges: Table, bins: Bins) -> Sums:
    timeline, sums = bins.timeline, {}
    knots = np.maximum.accumulate(timeline.on_axis(gauges["thread"], gauges["time"]))
    edges = timeline.on_axis(np.arange(timeline.threads)[:, None], bins.time)
    for name in set(RUNNING_TOTALS) & set(gauges):
        growth = np.nan_to_num(np.diff(gauges[name], prepend=0)).clip(min=0)
        total = np.cumsum(growth * ~run_starts(gauges["thread"]))
        sums[f"host.{name}"] = bins.by_rank(np.diff(np.interp(edges, knots, total)))
    return sums


def _from_log(name: str, log: Table, bins: Bins) -> Sums:
    columns = {key: each for key, each in log.items() if key not in ("thread", "time")}
    columns["rows"] = np.ones(len(log["time"]))
    if "generation" in columns:
        columns["full"] = columns.pop("generation") == 2
    if "throttle_reasons" in columns:
        reasons = np.nan_to_num(columns.pop("throttle_reasons")).astype(np.int64)
        columns |= {f"throttled.{1 << bit}": reasons >> bit & 1 for bit in range(THROTTLE_BITS)}
    return _sums(bins, log, {f"{name}.{key}": each for key, each in columns.items()})


def _from_events(pieces: Pieces, bins: Bins) -> Sums:
    timeline, workloads, sums = pieces.observation.timeline, pieces.workloads, {}
    events = timeline.events
    if Kind.FILE in timeline.kinds:
        on_file = interleave(False, events.kind == Kind.FILE) & timeline.in_scope
        sums["file_bytes"] = bins.sum(np.repeat(events.work.astype(float), 2) * on_file)
        sums["file_s"] = bins.sum(pieces.observation.own_time * on_file)
    for name, column in (("declared_s", workloads.work), ("shaped_s", workloads.shape)):
        if column.any():
            is_told = np.zeros(len(pieces.expected), bool)
            is_told[workloads.piece] = column > 0
            sums[name] = bins.sum(is_told * pieces.expected)
    if timeline.on_device.any() and Channel.RUNNING in pieces.excess:
        over = pieces.excess[Channel.RUNNING].clip(min=0)
        has_queue = np.repeat(events.lag, 2) > over / 4
        sums |= {"device.excess": bins.sum(over), "device.queued": bins.sum(over * has_queue)}
    return sums


def _overruns(pieces: Pieces, bins: Bins) -> Sums:
    if Channel.RUNNING not in pieces.excess:
        return {}
    excess = pieces.excess[Channel.RUNNING]
    overran = excess > (OVERRUN_FACTOR - 1) * np.abs(pieces.expected)
    if not overran.any():
        return {}
    return {
        "overrun_s": bins.sum(excess * overran),
        "overrun_of_s": bins.sum(pieces.expected * overran),
    }


def _saving(pieces: Pieces, bins: Bins) -> Sums:
    timeline = pieces.observation.timeline
    events, thread, saves = timeline.events, timeline.thread, timeline.background_saves
    served = main_threads(timeline)[timeline.thread_rank[thread[saves]]]
    saves, served = saves[served >= 0], served[served >= 0]
    if not len(saves):
        return {}
    start, end = (timeline.on_axis(served, edge[saves]) for edge in (events.start, events.end))
    edges = timeline.on_axis(np.arange(timeline.threads)[:, None], bins.time)
    return {"saving_s": bins.by_rank(np.diff(covered(start, end, edges)))}


def _one_offs(pieces: Pieces, bins: Bins) -> Sums:
    sums = {}
    if len(pieces.new_shapes):
        is_new = np.zeros(len(pieces.expected), bool)
        is_new[pieces.new_shapes] = True
        sums["new_shape_s"] = bins.sum(pieces.beyond_baseline() * is_new)
    if (seconds := pieces.excess.get(Channel.COMPILATION)) is not None:
        site = np.repeat(pieces.observation.timeline.events.site, 2)
        totals = group_sum(site, seconds)
        for number in np.argsort(-totals)[:COMPILING_SITES].tolist():
            if totals[number]:
                sums[f"compiling.{number}"] = bins.sum(seconds * (site == number))
    return sums


def sum_evidence(pieces: Pieces, bins: Bins) -> Sums:
    observation, sums = pieces.observation, _from_events(pieces, bins) | _overruns(pieces, bins)
    sums |= _saving(pieces, bins) | _one_offs(pieces, bins)
    if observation.samples:
        sums |= _from_samples(pieces, bins)
    if observation.gauges:
        sums |= _from_gauges(observation.gauges, bins)
    for name, log in observation.logs.items():
        sums |= _from_log(name, log, bins)
    return {name: cells.astype(np.float32) for name, cells in sums.items()}
