"""Turns an event table's columns of evidence into what a recording's samples would say."""

from __future__ import annotations

import numpy as np

from vapro_analysis.model.columns import Array, group_quantile, label
from vapro_analysis.model.job import Events, Kind
from vapro_analysis.model.window import Readings

from .columns import COUNTS

# These are also gauges, which count up through the run.
TOTALS = ("throttled", "steal")
# The repeats of a site up to this quantile are taken to have run without throttling.
UNTHROTTLED_QUANTILE = 0.1
# A repeat that takes up to this share longer than those may be ordinary noise.
SCATTER = 0.15


def _own_throttling(events: Events, throttled: Array) -> Array:
    """The part of the throttled time that each row itself can have lost.

    A cgroup's figure is a sum over its threads, and a row that is shorter than it gives that away.
    """
    elapsed = events.end - events.start
    if not np.any(throttled > elapsed):
        return throttled
    site = label(events.site)
    usual = group_quantile(site, elapsed, UNTHROTTLED_QUANTILE, int(site.max()) + 1)[site]
    extra = (elapsed - usual) * (events.kind != Kind.BLOCKING)  # the rest may be waiting
    return np.where(extra > SCATTER * usual, np.minimum(throttled, extra), 0.0)


def readings_of(events: Events, given: dict[str, Array]) -> Readings:
    """`given` has a value for each of one rank's events, or NaN."""
    found = Readings()
    if not given:
        return found
    known = {name: np.nan_to_num(c).clip(min=0) for name, c in given.items()}
    elapsed, nothing = events.end - events.start, np.zeros(len(events))
    by_time = np.argsort(events.end, kind="stable")
    samples = {name: known[name] for name in COUNTS if name in known}
    samples |= {f"{name}_s": known[name] for name in ("system", "steal") if name in known}
    # The kernel counts a throttled thread as waiting for a core.
    throttled = _own_throttling(events, known.get("throttled", nothing))
    queued = np.maximum(known.get("runqueue", nothing), throttled)
    if "runqueue" in known or "throttled" in known:
        samples["runqueue_s"] = queued
    if {"cpu", "runqueue", "throttled", "steal"} & set(known):
        running = (elapsed - queued - known.get("steal", nothing)).clip(min=0)
        samples["cpu_s"] = np.fmin(given.get("cpu", running), running)
    found.samples = samples | {"thread": events.thread, "time": events.end, "elapsed_s": elapsed}
    totals = {f"{n}_s": np.cumsum(known[n][by_time]) for n in TOTALS if n in known}
    found.gauges = totals | {"time": events.end[by_time]}
    if len(paused := by_time[known.get("gc", nothing)[by_time] > 0]):
        found.logs["pauses"] = {
            "time": events.end[paused],
            "duration_s": np.minimum(known["gc"], elapsed)[paused],
            "generation": np.zeros(len(paused)),
        }
    return found
