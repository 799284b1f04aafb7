"""No cause has the evidence. It says what is known, and what would decide."""

from __future__ import annotations

from .counts import Counts
from .evidence import CAUSE_SHARE, Diagnosis, Evidence
from .probe import read_probe

ADVICE = (
    "Check whether the program has more to do here. If not, look for a neighbour that uses the "
    "cache or memory bandwidth of {hosts}."
)
RECORD = "Record the job with `vapro run`, to see which rank was slow and why."


def diagnose(evidence: Evidence) -> Diagnosis:
    if evidence.job.is_whole_job:
        return Diagnosis("unknown", "low", ["step times alone cannot show why"], RECORD)
    confidence, counts, probe = "medium", Counts.of(evidence), read_probe(evidence)
    kernel_share = min(evidence.extra("system_s") / evidence.excess, 1)
    if evidence.culprits[0].device:
        lines = ["the GPU had no work queued, so it waited for its host"]
    elif kernel_share >= 2 * CAUSE_SHARE:
        lines = [
            f"{kernel_share:.0%} of the excess was in the kernel; `perf record` would show where"
        ]
    elif counts and (counted := counts.lines()):
        lines = counted
    elif evidence.has_equal_work:
        lines = [
            "it had no more work than usual, and hardware counters would show why it was slower"
        ]
    elif probe:
        confidence = "low"
        lines = [
            "a fixed test loop on the same core did not slow down with it",
            "either memory was slower or there was more work, and hardware counters would tell",
        ]
    else:
        lines = [
            "nothing here tells more work from a slower machine; `work` or `instructions` would"
        ]
    return Diagnosis("unknown", confidence, lines, ADVICE, blames_host=True)
