"""Works out a recording's truth.json from the injection.json that injected.py left in it.

The cost comes from the job's own pace, as a count of one call against time. vapro's analysis
supplies only the time at which the recording began.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import injections
import vapro

# The cost is unknown if the paces before and after the fault give costs further apart than this.
MOST_DISAGREEMENT = 0.2
# A fault counts only if the job was this much slower than both before and after it.
LEAST_SLOWDOWN = 1.05
# The last calls belong to the program's shutdown, and not to its steps.
SHUTDOWN_S = 0.2
SHORTEST_RECOVERY_S = 0.5


class Paces(NamedTuple):
    """Calls a second. There is none after the fault if the job ended too soon."""

    before: float
    during: float
    after: float | None

    @property
    def healthy(self) -> list[float]:
        return [self.before] if self.after is None else [self.before, self.after]


def measure_paces(
    events: pd.DataFrame, call: str, steady_s: float, start_s: float, end_s: float
) -> Paces:
    """How often rank 0 finished the call, around a fault from start_s to end_s."""
    calls = events[(events["rank"] == 0) & (events["name"] == call)].sort_values("end")
    times, done = calls["end"].to_numpy(), calls["count"].cumsum().to_numpy()

    def pace(first_s: float, last_s: float) -> float:
        done_first, done_last = np.interp([first_s, last_s], times, done)
        return float(done_last - done_first) / (last_s - first_s)

    last_s = float(times[-1]) - SHUTDOWN_S
    return Paces(
        before=pace(max(steady_s, times[0]), start_s),
        during=pace(start_s, min(end_s, last_s)),
        after=pace(end_s, last_s) if last_s - end_s >= SHORTEST_RECOVERY_S else None,
    )


def of_fault(recording: Path, injection: dict[str, Any]) -> dict[str, Any] | None:
    """The truth about an injected fault, or None if it did not slow the job."""
    trace = vapro.load(recording)
    origin = vapro.analyze(trace).to_dict()["start_unix"]
    steady_s, start_s, end_s = (
        injection[key] - origin for key in ("steady_unix", "start_unix", "end_unix")
    )
    fault = injections.ALL[injection["fault"]]
    truth = {
        "kinds": fault.kinds,
        "category": fault.category,
        "causes": [fault.cause],
        "ranks": [0, 1] if injection["fault"] == "network" else [injection["culprit"]],
        "start_s": round(start_s, 3),
        "end_s": round(end_s, 3),
    }
    if trace._job.needs_summaries:  # a timeline with gaps shows no pace
        return truth
    paces = measure_paces(trace.events, injection["progress_call"], steady_s, start_s, end_s)
    if min(paces.healthy) < LEAST_SLOWDOWN * paces.during:
        print(f"{recording.name} is left out, because its fault did not slow it: {paces}")
        return None
    costs = [(end_s - start_s) * (1 - paces.during / healthy) for healthy in paces.healthy]
    is_known = paces.after is not None and np.ptp(costs) <= MOST_DISAGREEMENT * np.mean(costs)
    return truth | {
        "lost_s": round(np.mean(costs), 3) if is_known else None,
        "lost_range_s": [round(min(costs), 3), round(max(costs), 3)],
        "calls_a_second": {when: pace and round(pace, 1) for when, pace in paces._asdict().items()},
    }


def write(recording: Path) -> None:
    injection = json.loads((recording / "injection.json").read_text())
    truth = {
        "program": injection["program"],
        "fault": injection["fault"],
        "kinds": [],
        "category": None,
        "causes": [],
        "ranks": [],
        "lost_s": None,
    }
    if injection["fault"]:
        found = of_fault(recording, injection)
        if found is None:
            return
        truth |= found
    (recording / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
