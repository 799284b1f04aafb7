"""Logs that end in timeouts of PyTorch's NCCL watchdog."""

import pytest

from harness import assert_survives_damage
from log_samples import lines_of, report_on, step_times

STEPS = lines_of("Megatron-LM", step_times(40))


def timeout(rank, number=92, operation="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E1003 22:26:03.467 ProcessGroupNCCL.cpp:633] [Rank {rank}] Watchdog caught "
        f"collective operation timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn=1, "
        "NumelOut=1, Timeout(ms)=600000) ran for 600011 milliseconds before timing out."
    )


def status(rank, enqueued):
    return (
        f"[rank{rank}]:[E1003 22:26:03.555 ProcessGroupNCCL.cpp:1764] [PG ID 0 PG GUID "
        f"0(default_pg) Rank {rank}] Received a dump signal. Last enqueued NCCL work: {enqueued}, "
        "last completed NCCL work: 91."
    )


TRACEBACK = [
    "[rank3]: Traceback (most recent call last):",
    '[rank3]:   File "/work/loader.py", line 224, in __next__',
    "[rank3]: RuntimeError: the prefetcher timed out",
]
OTHERS = [timeout(rank) for rank in range(3)]
OLD_TORCH = (
    "[E ProcessGroupNCCL.cpp:587] [Rank {}] Watchdog caught collective operation timeout: "
    "WorkNCCL(OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600011 milliseconds before timing out."
)
CASES = {
    "an error of its own": (OTHERS + TRACEBACK, [3], "loader.py:224"),
    "not there yet": ([*OTHERS, status(3, 91)], [3], "no call since collective 91"),
    "silent": (["world size: 4", *OTHERS], [3], "left no record"),
    "silent, old torch": ([OLD_TORCH.format(rank) for rank in (0, 2, 3)], [1], "left no record"),
    "another call": ([*OTHERS, timeout(3, operation="BROADCAST")], [3], "broadcast"),
    "an earlier call": ([*OTHERS, timeout(3, 90)], [3], "is itself waiting in all_reduce 90"),
    "all have arrived": ([*OTHERS, status(3, 92)], [0, 1, 2, 3], "every member"),
    "one rank's log": (["world size: 64", timeout(0)], [], "most ranks left no record"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_culprit(case):
    lines, culprits, evidence = CASES[case]
    report = report_on(STEPS + lines)
    (hang,) = report["findings"]
    assert (hang["kind"], hang["severity"], hang["ranks"]) == ("hang", "critical", culprits)
    assert evidence in " ".join(hang["evidence"])
    assert (hang["start_s"], hang["lost_s"]) == pytest.approx((20, 600), abs=0.1)


def test_a_hang_in_a_log_of_an_unknown_program():
    report = report_on(["epoch 1 is done", *OTHERS, *TRACEBACK])
    assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [("hang", [3])]


def test_a_hang_beside_a_users_pattern():
    lines = [f"#{n} took 0.5" for n in range(40)] + OTHERS + TRACEBACK
    report = report_on(lines, pattern=r"#(?P<step>\d+) took (?P<duration>\S+)")
    assert [each["kind"] for each in report["findings"]] == ["hang"]


def test_a_hang_ends_its_launch():
    resumed = lines_of("Megatron-LM", step_times(80), first=41)
    report = report_on(STEPS + OTHERS + TRACEBACK + resumed)
    assert [each["severity"] for each in report["launches"]] == ["critical", None]


def test_damage_gives_a_result_or_a_message():
    text = "\n".join([*OTHERS, status(4, 91), *TRACEBACK, "world size: 6"])
    assert_survives_damage(text.encode(), "job.log", 25)
