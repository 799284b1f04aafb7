"""Public traces that other people's jobs wrote. VAPRO_CORPUS names their folder."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import vapro

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


def corpus(name):
    path = Path(os.environ.get("VAPRO_CORPUS", "/nonexistent"), name)
    return path if path.exists() else pytest.skip("needs VAPRO_CORPUS")


def bytedance(name):
    convert = runpy.run_path(str(BENCHMARKS / "bytedance.py"))["event_table"]
    return convert(corpus(f"bytedance/{name}/trace-{name}.parquet"))


@pytest.mark.parametrize("permuted", [False, True])
def test_bytedance_slowed_worker(permuted):
    table = bytedance("AR")
    ranks = np.unique(table["rank"])
    numbers = np.random.default_rng(0).permutation(16) if permuted else ranks
    new = dict(zip(ranks, numbers, strict=True))
    table = table.assign(rank=table["rank"].map(new), peer=table.peer.map(new))
    report = vapro.analyze(table).to_dict()
    assert [(f["kind"], f["ranks"]) for f in report["findings"]] == [("degradation", [new[0]])]
    assert report["wall_s"] / report["undisturbed_s"] == pytest.approx(1.97, rel=0.1)


def test_bytedance_heavier_last_stage():
    findings = vapro.analyze(bytedance("ST")).to_dict()["findings"]
    assert [(f["kind"], f["cause"], f["ranks"]) for f in findings] == [
        ("imbalance", "more_work", [6, 7])
    ]
