"""Threads, dlopen, fork, signals, jumps and IO at random, with and without the collector."""

import platform

import pytest
from harm import PATIENCE, build

from harness import run, tallies


def assert_same_when_recorded(recorder, seed, thread_sanitized):
    plain = run([*PATIENCE, build("mixed.c"), seed], status=None)
    assert 10 <= plain.returncode < 60, plain.stderr
    flags, start = [], []
    if thread_sanitized:
        # The sanitizer needs its own part of the address space.
        flags, start = ["-fsanitize=thread"], ["setarch", platform.machine(), "-R"]
    job = [*PATIENCE, *start, *recorder.prefix(), build("mixed.c", *flags), seed]
    recorded = run(job, status=plain.returncode)
    assert (recorded.stdout, recorded.stderr) == (plain.stdout, plain.stderr)
    calls, counted = recorder.load().calls, tallies(plain.stdout)
    assert {name: calls[name] for name in counted} == counted


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_does_the_same_when_recorded(recorder, seed):
    assert_same_when_recorded(recorder, seed, thread_sanitized=recorder.sanitizer == "tsan")


def test_a_programs_own_thread_sanitizer_finds_no_fault_with_the_collector(recorder):
    if recorder.sanitized:
        pytest.skip("this is about the ordinary build")
    assert_same_when_recorded(recorder, 4, thread_sanitized=True)
