"""The collector adds no way for a program to hang or crash in the loader, a handler or a child."""

import shutil

import pytest
from harm import PATIENCE, build

from harness import run

RUNS = 20


@pytest.mark.parametrize(
    "case", ["threads", "listing", "signals", "forks", "bare_forks", "stopping"]
)
def test_a_sound_program_stays_sound(recorder, case):
    program = build("locks.c")
    for _ in range(3 if recorder.sanitized else RUNS):
        shutil.rmtree(recorder.folder, ignore_errors=True)
        assert run([*PATIENCE, *recorder.prefix(), program, case]).stdout == "ok\n"
    assert recorder.load().calls["MPI_Finalize"] == 1


def test_a_library_is_recorded_from_its_constructor_on_each_time_it_loads(recorder):
    run([*recorder.prefix(), build("locks.c"), "reloads"])
    trace = recorder.load()
    assert (trace.calls["pread"], trace.calls["pwrite"]) == (8, 7)
    assert set(trace.events.query("name == 'pread'").function) == {"announce"}


def test_a_library_without_start_up_code_is_recorded_from_its_first_lookup(recorder):
    run([*recorder.prefix(), build("locks.c"), "no_start_files"])
    assert recorder.load().calls["pwrite"] == 1
