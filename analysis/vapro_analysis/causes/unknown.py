"""No cause has the evidence. It says what is known, and what would decide."""

from __future__ import annotations

from .counts import Counts
from .evidence import CAUSE_SHARE, Diagnosis, Evidence
from .probe import read_probe

ADVICE = (
    "Check whether the program has more work to do here. If it has not, look on {hosts} for "
    "another process that uses much cache or memory bandwidth."
)
RECORD = "Record the job with `vapro run`, to see which rank was slow and why."


def diagnose(evidence: Evidence) -> Diagnosis:
    if evidence.job.is_whole_job:
        return Diagnosis("unknown", "low", ["step times alone cannot show the cause"], RECORD)
    confidence, counts, probe = "medium", Counts.of(evidence), read_probe(evidence)
    kernel_share = min(evidence.extra("system_s") / evidence.excess, 1)
    if evidence.culprits[0].device:
        lines = ["the GPU had no work queued, so it was waiting for the CPU"]
    elif kernel_share >= 2 * CAUSE_SHARE:
        lines = [
            f"{kernel_share:.0%} of the extra time was in the kernel, and `perf record` would "
            "show where"
        ]
    elif counts and (counted := counts.lines()):
        lines = counted
    elif evidence.has_equal_work:
        lines = [
            f"{evidence.who} had no more work than usual",
            "hardware counters would show why the same work took longer",
        ]
    elif probe:
        confidence = "low"
        lines = [
            "a small speed test on the same core did not slow down with the program",
            "either memory was slower or there was more work; hardware counters would tell which",
        ]
    else:
        lines = [
            "without the amount of `work` or a count of `instructions`, vapro cannot tell more "
            "work from a slower machine"
        ]
    return Diagnosis("unknown", confidence, lines, ADVICE, blames_host=True)
