"""Kept recordings of real programs, each with a fault that `benchmarks/injected.py` put in."""

import json
from pathlib import Path

import numpy as np
import pytest

import vapro

FAULTS = Path(__file__).parent / "recordings" / "faults"
RECORDINGS = sorted(FAULTS.iterdir())


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda each: each.name)
def test_the_injected_fault_is_the_top_finding(recording):
    truth = json.loads((recording / "truth.json").read_text())
    top = vapro.analyze(recording).to_dict()["findings"][0]
    assert (top["ranks"], top["category"]) == (truth["ranks"], truth["category"])
    assert top["kind"] in truth["kinds"] and top["cause"] in truth["causes"]
    assert top["start_s"] == pytest.approx(truth["start_s"], abs=0.5)
    assert top["end_s"] == pytest.approx(truth["end_s"], abs=0.5)


def test_start_up_that_is_not_judged_is_not_drawn_as_slow():
    """Its first 0.3 s lose the core for a moment, and hold under a millisecond of judged code."""
    speed = vapro.analyze(FAULTS / "lammps-quota")._result.views.maps["compute"]
    assert np.isnan(speed[:, :7]).all()
    assert np.isfinite(speed[:, 10:-5]).mean() > 0.95
