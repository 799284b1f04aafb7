"""Kept recordings of real programs, each with a fault that `benchmarks/injected.py` put in."""

import json
from pathlib import Path

import pytest

import vapro

RECORDINGS = sorted((Path(__file__).parent / "recordings" / "faults").iterdir())


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: each.name)
def test_the_injected_fault_is_the_top_finding(recording):
    truth = json.loads((recording / "truth.json").read_text())
    top = vapro.analyze(recording).to_dict()["findings"][0]
    assert (top["ranks"], top["category"]) == (truth["ranks"], truth["category"])
    assert top["kind"] in truth["kinds"] and top["cause"] in truth["causes"]
    assert top["start_s"] == pytest.approx(truth["start_s"], abs=0.5)
    assert top["end_s"] == pytest.approx(truth["end_s"], abs=0.5)
