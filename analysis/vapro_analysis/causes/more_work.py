"""The rank had more to do, and its machine was no slower."""

from __future__ import annotations

import numpy as np

from ..model.channels import Channel
from ..model.columns import ratio, row_quantile
from ..model.job import COMPUTE
from ..model.wording import factor
from .code import excess_by_function
from .counts import Counts
from .evidence import CAUSE_SHARE, Diagnosis, Evidence
from .probe import read_probe

SPREAD = "Spread this code's work more evenly over the ranks."
WORK_OR_MEMORY = (
    "Run the job again. If the same ranks are slower, spread this code's work more evenly. If "
    "other ranks are slower, check NUMA placement (numactl --localalloc) and memory alignment."
)
DECLARE = (
    " Tensors of equal shape can hold unequal work, as packed sequences do. Call "
    "vapro.declare_work to tell vapro how much work each step has."
)
GROWING_IO = (
    "This code moves more data at each repeat. Check whether it reads or writes again what it "
    "already has, and handle only what is new."
)
ONE_FRAGMENT = "Find out what extra work this code does on these ranks during this time."
NEW_CODE = "Find out why that function runs on these ranks during this time, and make it do less."
# Code with less than this share of a rank's computation leaves enough of the rest as a control.
SHORT_SHARE = 0.1
# Equal work has differed this much between ranks, by where their arrays happened to lie.
LAYOUT_EFFECT = 0.25
# Work that is dealt out anew at each step makes some rank late in at least this share of the bins.
DEALT_SHARE = 0.2


def _imbalance(confidence: str, lines: list[str], advice: str = SPREAD) -> Diagnosis:
    return Diagnosis("more_work", confidence, lines, advice, kind="imbalance")


def _assigned(evidence: Evidence) -> Diagnosis:
    longer, role = evidence.as_long, evidence.culprits[0].role
    if role or evidence.has_equal_work or evidence.total("shaped_s"):
        what = f"the work of the role {role}" if role else f"the work given to {evidence.who}"
        return _imbalance("high", [f"{what} takes {longer} as that of the other ranks"])
    doubt = "this data cannot tell more work from a slower machine"
    return _imbalance("low", [f"this pipeline stage took {longer} as the other stages", doubt])


def _growing_io(evidence: Evidence) -> Diagnosis:
    first, stop = evidence.fault.window
    column, tenth = np.arange(evidence.ledger.bins), max((stop - first) // 10, 1)
    early, late = (
        evidence.inside & each for each in (column < first + tenth, column >= stop - tenth)
    )
    compute = evidence.ledger.expected_in(COMPUTE)
    before, after = (
        evidence.total("file_bytes", each) / compute[each].sum() / 2**20 for each in (early, late)
    )
    line = f"file IO grew from {before:,.1f} to {after:,.1f} MiB for each second of computation"
    return Diagnosis("more_work", "high", [line], GROWING_IO)


def _counted(evidence: Evidence, counts: Counts) -> Diagnosis | None:
    share = counts.share("instructions")
    if share is None or share < 2 * CAUSE_SHARE:
        return None
    more = factor(1 + share * evidence.size)
    found = _imbalance("high", [f"{evidence.who} executed {more} times as many instructions"])
    # More for all at once is no imbalance.
    found.is_program = (
        evidence.fault.is_shared and len(evidence.fault.ranks) == evidence.ledger.ranks
    )
    return found


def _is_always_slower(evidence: Evidence) -> bool:
    """More work costs the same at every step. A machine's speed comes and goes."""
    level = ratio(evidence.ledger.excess[evidence.channel], evidence.expected, np.nan)
    own, peers = (
        row_quantile(level[ranks].T, 0.5) for ranks in (evidence.is_culprit, ~evidence.is_culprit)
    )
    longer = (1 + own) / np.maximum(1 + peers, 0.1) - 1
    return bool(row_quantile(longer, 0.15) >= min(evidence.size, LAYOUT_EFFECT) / 2)


def _on_a_steady_core(evidence: Evidence) -> Diagnosis | None:
    fault, probe = evidence.fault, read_probe(evidence)
    if not probe or (probe.is_raised and probe.moves_with_excess) or evidence.has_equal_work:
        return None
    longer = evidence.as_long
    confidence = "medium" if evidence.size > LAYOUT_EFFECT else "low"
    if fault.is_steady and _is_always_slower(evidence):
        lines = [
            f"{evidence.who} took {longer} as the other ranks all through the run",
            "a test of the core's speed does not explain this",
            "slow memory can look like more work, and only hardware counters tell them apart",
        ]
        return _imbalance(confidence, lines, WORK_OR_MEMORY)
    if not fault.is_intermittent:
        return None
    if fault.is_shared and len(fault.ranks) > 1:
        found = _imbalance("low", [f"all ranks took {longer} together, at a normal core speed"])
        found.is_program = True
        return found
    is_dealt = len(np.unique(fault.cells.bin)) >= DEALT_SHARE * evidence.expected.any(axis=0).sum()
    if is_dealt and not fault.is_noise and 2 * len(fault.ranks) > evidence.ledger.ranks:
        line = f"in each slow step some ranks took {longer} as the others, at a normal core speed"
        return _imbalance("low", [line])
    return None


def _in_one_fragment(evidence: Evidence) -> Diagnosis | None:
    """A slower machine slows all code. Here the rank's other code is the control."""
    if evidence.fault.is_intermittent or evidence.fault.is_noise or evidence.has_equal_work:
        return None
    overrun_s, baseline_s = evidence.extra("overrun_s"), evidence.total("overrun_of_s")
    is_little_code = 0 < baseline_s < SHORT_SHARE * evidence.expected[evidence.inside].sum()
    if overrun_s < 3 * CAUSE_SHARE * evidence.excess or not is_little_code:
        return None
    line = "one short piece of code took several times as long, and the rest ran at normal speed"
    return Diagnosis("more_work", "medium", [line], ONE_FRAGMENT)


def _in_new_code(evidence: Evidence) -> Diagnosis | None:
    """A slower machine runs the same code for longer."""
    functions, total = excess_by_function(evidence)
    new_s = sum(each.seconds for each in functions if each.is_new)
    if not new_s or new_s < 2 * CAUSE_SHARE * total:
        return None
    line = "the extra time was spent in code that normal iterations almost never run"
    kind = "imbalance" if evidence.fault.is_steady else None
    return Diagnosis("more_work", "high", [line], NEW_CODE, kind=kind)


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is Channel.SURPLUS:
        return _assigned(evidence)
    if evidence.fault.is_growth:
        return _growing_io(evidence)
    if evidence.channel is not Channel.RUNNING or evidence.culprits[0].device:
        return None
    if (counts := Counts.of(evidence)) and counts.has("instructions"):
        return _counted(evidence, counts)
    found = _in_one_fragment(evidence) or _on_a_steady_core(evidence)
    if found and found.is_program:
        return found
    found = _in_new_code(evidence) or found
    if found and found.kind == "imbalance" and evidence.total("shaped_s"):
        found.advice += DECLARE
    return found
