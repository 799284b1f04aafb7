"""A cause needs evidence, and a control."""

from pathlib import Path

import numpy as np
import pytest

from small import in_step, ledger_of, noise
from vapro_analysis import causes
from vapro_analysis.causes.evidence import Evidence
from vapro_analysis.model.channels import Channel
from vapro_analysis.model.fault import Cells, Fault

INSIDE = np.zeros((4, 60), bool)
INSIDE[1, 20:40] = True


def cause_of(channel, **evidence):
    """Of rank 1 taking 1.5 times as long for a third of the run."""
    excess = 0.5 * INSIDE + noise(4, 60) * (not channel.is_measured)
    fault = Fault("degradation", channel, Cells.where(INSIDE, excess))
    ledger = ledger_of({channel: excess}, **evidence)
    return causes.diagnose(Evidence(fault, ledger, in_step(np.ones((1, 4))))).cause


@pytest.mark.parametrize(
    "channel, cause",
    [
        (Channel.QUEUED, "cpu_contention"),
        (Channel.STOLEN, "hypervisor_steal"),
        (Channel.GC, "gc"),
        (Channel.RUNNING, "unknown"),
    ],
)
def test_a_measured_channel_is_its_own_evidence(channel, cause):
    assert cause_of(channel) == cause


@pytest.mark.parametrize(
    "is_slow, cause",
    [
        (INSIDE, "slow_core"),
        (INSIDE.any(axis=1, keepdims=True), "unknown"),
        (INSIDE.any(axis=0, keepdims=True), "unknown"),
        (False, "unknown"),
    ],
    ids=["only in the fault", "always on that rank", "on the peers too", "never"],
)
def test_a_slow_test_loop_counts_only_against_both_controls(is_slow, cause):
    probe_s = 1e-6 * (1 + 0.5 * is_slow + noise(4, 60, seed=1))
    assert cause_of(Channel.RUNNING, probe_s=probe_s, probes=np.ones((4, 60))) == cause


def test_every_cause_is_listed():
    files = Path(causes.__file__).parent.glob("*.py")
    defined = {path.stem for path in files if "\ndef diagnose(" in path.read_text()}
    assert defined - {"__init__"} == set(causes.CAUSES)
