"""Converts a trace from ByteDance's straggler study to an event table, and reports on it.

Usage: bytedance.py TRACE.parquet
"""

import sys

import numpy as np
import pandas as pd

import vapro

COMPUTE = ["forward-compute", "backward-compute", "optimizer"]
# Which way along the pipeline each message's partner lies.
MESSAGES = {"forward-send": 1, "forward-recv": -1, "backward-send": -1, "backward-recv": 1}


def event_table(path):
    trace = pd.read_parquet(path).astype({"start_ts": float, "duration": float})
    trace = trace[~trace.optype.isin(["gc", "layernorm-grads-all-reduce"])]  # within one worker
    # Times restart at each step, and only some steps were sampled.
    lengths = (trace.start_ts + trace.duration).groupby(trace.step).max()
    workers = trace.groupby(["dp_rank", "stage"])["rank"].first()
    partner = pd.MultiIndex.from_arrays([trace.dp_rank, trace.stage + trace.optype.map(MESSAGES)])
    groups = {
        "grads-reduce-scatter": "stage " + trace.stage.astype(str),
        "params-all-gather": "stage " + trace.stage.astype(str),
        "embedding-grads-all-reduce": "ends " + trace.dp_rank.astype(str),
    }
    return pd.DataFrame(
        {
            "rank": trace["rank"],
            "role": trace.stage,
            "step": trace.step,
            "name": trace.optype,
            "kind": np.where(trace.optype.isin(COMPUTE), "compute", "communication"),
            "start": trace.start_ts + trace.step.map(lengths.cumsum() - lengths),
            "duration": trace.duration,
            "peer": workers.reindex(partner).to_numpy(),
            "group": np.select(
                [trace.optype == name for name in groups], list(groups.values()), "all"
            ),
        }
    )


if __name__ == "__main__":
    report = vapro.analyze(event_table(sys.argv[1]))
    result = report.to_dict()
    print(f"{report}\nThe job ran {result['wall_s'] / result['undisturbed_s']:.2f} times as long.")
