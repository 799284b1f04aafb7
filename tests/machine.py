"""How much this machine itself has held up the jobs of the running test, by the kernel's counts."""

import contextlib
import math
import os
from pathlib import Path

from cgroups import throttled_seconds

# The kernel's totals are averages over cores and ticks, so a finding may exceed them somewhat.
MARGIN, SLACK_S = 2, 0.1
# The kernel counts no slow core, and some hypervisors hide what they take. A finding of these
# causes is believed up to this share of the run.
UNCOUNTED_SHARE = 0.5

_at_start = {}


def _run_queue_seconds():
    with contextlib.suppress(OSError):
        microseconds = Path("/proc/pressure/cpu").read_text().split("total=")[1].split()[0]
        return int(microseconds) / 1e6 * os.cpu_count()
    return math.nan


def _stolen_seconds():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def totals():
    """Seconds by the cause that vapro gives them. NaN where the kernel does not count them."""
    return {
        "cpu_contention": _run_queue_seconds(),
        "cpu_throttling": throttled_seconds(),
        "hypervisor_steal": _stolen_seconds(),
    }


def start_counting():
    _at_start.update(totals())


def limits(wall_s):
    """For each cause that the machine can produce, the most that it can have cost a run."""
    uncounted_s = UNCOUNTED_SHARE * wall_s
    found = {"slow_core": uncounted_s}
    for cause, total in totals().items():
        counted_s = total - _at_start[cause]
        found[cause] = wall_s if math.isnan(counted_s) else MARGIN * counted_s + SLACK_S
    found["hypervisor_steal"] = max(found["hypervisor_steal"], uncounted_s)
    return found
