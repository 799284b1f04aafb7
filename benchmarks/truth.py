"""Works out a recording's truth.json from the injection.json that injected.py left in it.

The cost comes from the job's own progress, and owes nothing to vapro's analysis.
"""

import json

import numpy as np

import injections
import vapro

# The cost is unknown if the paces before and after the fault give costs further apart than this.
MOST_DISAGREEMENT = 0.2


def progress(events, call):
    """The times at which rank 0 finished the call, and how many it had finished by each."""
    calls = events[(events["rank"] == 0) & (events["name"] == call)].sort_values("end")
    return calls["end"].to_numpy(), calls["count"].cumsum().to_numpy()


def cost(times, done, steady_s, start_s, end_s):
    """The seconds lost between start_s and end_s, or None, and the figures behind them."""

    def pace(first, last):
        return (np.interp(last, times, done) - np.interp(first, times, done)) / (last - first)

    # The last calls belong to the program's shutdown, and not to its steps.
    last_s = times[-1] - 0.2
    if last_s < end_s + 0.3:
        return None, "The job ended too soon after the fault to work out its cost"
    before, during, after = pace(steady_s, start_s), pace(start_s, end_s), pace(end_s, last_s)
    note = f"Calls a second: {before:.1f} before, {during:.1f} during, {after:.1f} after"
    costs = [(end_s - start_s) * (1 - during / healthy) for healthy in (before, after)]
    if np.ptp(costs) > MOST_DISAGREEMENT * np.mean(costs):
        return None, f"{note}. The cost is between {min(costs):.2f} s and {max(costs):.2f} s"
    return round(np.mean(costs), 3), note


def of_fault(recording, injection):
    trace = vapro.load(recording)
    origin = vapro.analyze(trace).to_dict()["start_unix"]
    steady_s, start_s, end_s = (
        injection[key] - origin for key in ("steady_unix", "start_unix", "end_unix")
    )
    times, done = progress(trace.events, injection["progress_call"])
    lost_s, note = cost(times, done, max(steady_s, times[0]), start_s, end_s)
    fault = injections.ALL[injection["fault"]]
    return {
        "kinds": fault.kinds,
        "category": fault.category,
        "causes": [fault.cause],
        "ranks": [0, 1] if injection["fault"] == "network" else [injection["culprit"]],
        "start_s": round(start_s, 3),
        "end_s": round(end_s, 3),
        "lost_s": lost_s,
        "note": note,
    }


def write(recording):
    injection = json.loads((recording / "injection.json").read_text())
    truth = {
        "program": injection["program"],
        "fault": injection["fault"],
        "kinds": [],
        "category": None,
        "causes": [],
        "ranks": [],
        "start_s": None,
        "end_s": None,
        "lost_s": None,
        "note": "Nothing was injected, but the machine may have added noise of its own",
    }
    if injection["fault"]:
        truth |= of_fault(recording, injection)
    (recording / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
