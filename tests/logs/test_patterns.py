"""Logs that are read by the user's pattern, and the pattern that a refusal suggests."""

import contextlib
import random
import shlex

import pytest

import vapro
from log_samples import (
    TIMES,
    assert_slow_middle,
    date,
    lines_of,
    minutes,
    report_on,
    save,
    step_times,
)

LONG_TIMES = 200 * TIMES


def every_kind(n, t, total):
    return f"{date(total)} #{n} took {t * 1e3:.1f} or {minutes(t)} sum {total:.3f} {minutes(total)}"


TIME_GROUPS = {
    "duration": r"#(?P<step>\d+) took (?P<duration_ms>\S+)",
    "mm:ss": r"#(?P<step>\d+).* or (?P<duration>\S+)",
    "running": r"#(?<step>\d+).* sum (?<elapsed_s>\S+)",
    "running mm:ss": r"#(?P<step>\d+).* (?P<elapsed>\S+)$",
    "a rising `time`": r"#(?P<step>\d+).* sum (?P<time>\S+)",
    "date": r"^(?P<timestamp>\S+ \S+) #(?P<step>\d+)",
    "time of day": r"^\S+ (?P<timestamp>\S+) #(?P<step>\d+)",
    "without a year": r"^2026-(?P<timestamp>\S+ \S+) #(?P<step>\d+)",
    "no step": r"^\S+ (?P<timestamp>\S+) #",
}


@pytest.mark.parametrize("kind", TIME_GROUPS)
def test_each_kind_of_time(kind):
    report = report_on(lines_of(every_kind, LONG_TIMES), pattern=TIME_GROUPS[kind])
    assert_slow_middle(report, 1500)


@pytest.mark.parametrize("group, lost_s", [("duration_ms", 1500), ("interval_ms", 7.5)])
def test_a_line_that_covers_200_steps(group, lost_s):
    lines = lines_of(every_kind, first=200, every=200)
    report = report_on(lines, pattern=rf"#(?P<step>\d+) took (?P<{group}>\S+)")
    assert_slow_middle(report, lost_s, (6200, 12_000))
    assert any("the mean of those steps" in each for each in report["warnings"]) == (
        group == "duration_ms"
    )


def test_ranks_whose_lines_cover_200_steps():
    lines = [
        f"r{rank} {line}"
        for rank in range(4)
        for line in lines_of(every_kind, TIMES if rank == 2 else step_times(), 200, every=200)
    ]
    pattern = r"r(?P<rank>\d) .*#(?P<step>\d+) took (?P<duration_ms>\S+)"
    (finding,) = report_on(lines, pattern=pattern)["findings"]
    assert finding["ranks"] == [2] and finding["lost_s"] == pytest.approx(1500, rel=0.05)


def test_epochs_are_counted_on():
    lines = [line for times in TIMES.reshape(3, 30) for line in lines_of(every_kind, times)]
    report = report_on(lines, pattern=TIME_GROUPS["duration"])
    assert_slow_middle(report)
    assert "restart 2 times" in report["warnings"][1]


def test_a_running_time_that_begins_again_is_a_launch():
    lines = lines_of(every_kind, step_times()) + lines_of(every_kind, step_times(usual=0.9))
    report = report_on(lines, pattern=TIME_GROUPS["running"], launch=2)
    assert [each["verdict"] for each in report["launches"]] == ["normal"] * 2


@pytest.mark.parametrize(
    "pattern, message",
    [
        ("(", "not a regular"),
        ("(?P<step>1)", "no time"),
        ("(?P<x>1)", "not a column"),
        ("(?P<time>z)", "no line"),
        ("(?P<duration>[a-z]+)", "'soon' in line 1; it must be a number"),
    ],
)
def test_a_bad_pattern(pattern, message):
    with pytest.raises(vapro.InputError, match=message):
        vapro.load(save("1 soon\n"), pattern=pattern)


UNKNOWN = {
    "a mean": lambda n, t, total: (
        f"| epoch 1 step {n:6} | lr 1e-4 | ms/batch {t * 1e3:7.2f} | ppl 9"
    ),
    "a unit behind": lambda n, t, total: f"cycle={n} time={n / 8} dt=0.125 took {t:.4f} s",
    "a running time": lambda n, t, total: f"iter {n}; eta {900 - n}s; elapsed: {total:.3f}",
    "a timestamp": lambda n, t, total: f"{date(total)} INFO batch {n} loss {1 / n:.3f}",
}


@pytest.mark.parametrize("kind", UNKNOWN)
def test_the_refusal_suggests_a_pattern_that_works(kind):
    lines = ["starting with 4 workers", *lines_of(UNKNOWN[kind])]
    with pytest.raises(vapro.InputError, match="--pattern '") as refusal:
        vapro.load(save(lines))
    (pattern,) = shlex.split(str(refusal.value).rpartition("--pattern ")[2])
    assert_slow_middle(report_on(lines, pattern=pattern))


def test_nothing_is_suggested_for_a_log_without_times():
    with pytest.raises(vapro.InputError) as refusal:
        vapro.load(save([f"step {n} loss {1 / n:.3f} time {n / 8}" for n in range(1, 50)]))
    assert "?P<" not in str(refusal.value)


@pytest.mark.parametrize("kind", TIME_GROUPS)
def test_damage_gives_a_result_or_a_message(kind):
    rng, clean = random.Random(kind), "\n".join(lines_of(every_kind, LONG_TIMES[:20]))
    for _ in range(6):
        text = clean
        for at in rng.sample(range(len(clean)), 3):
            text = (
                text[:at] + rng.choice(["", "9" * 30, "-", "e999", "\n", ",", ":"]) + text[at + 1 :]
            )
        with contextlib.suppress(vapro.InputError):
            assert report_on(text, pattern=TIME_GROUPS[kind])["verdict"]
