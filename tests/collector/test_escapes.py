"""A call that never returns does not end its thread's recording."""

from pathlib import Path

import pytest
from harm import PATIENCE, build

from harness import run

NAMES = {"send": "MPI_Send", "poll": "MPI_Iprobe", "wait": "MPI_Waitall", "write": "pwrite"}


def assert_later_calls_are_whole(trace):
    assert (trace.calls["MPI_Barrier"], trace.calls["fsync"]) == (1000, 10)
    assert (trace.events.name == "MPI_Barrier").sum() == 1000


@pytest.mark.parametrize(
    "how",
    ["throw", "longjmp", "siglongjmp", "setcontext", "builtin", "pthread_exit", "swapcontext"],
)
def test_calls_after_an_escape_are_recorded(recorder, how):
    if recorder.sanitized and how in ("setcontext", "builtin", "pthread_exit", "swapcontext"):
        pytest.skip("the address sanitizer cannot follow this")
    program = build("escapes.cpp", "-fnon-call-exceptions")
    for call, name in NAMES.items():
        if call == "write" and how in ("throw", "swapcontext"):
            continue  # neither is a sound thing for a signal handler to do
        recorder.folder = Path(call).absolute()
        run([*PATIENCE, *recorder.prefix(), program, how, call])
        trace = recorder.load()
        assert_later_calls_are_whole(trace)
        assert trace.calls[name] == 10
        assert not trace.warnings


def test_the_call_that_was_left_keeps_its_place_in_the_timeline(recorder):
    program = build("escapes.cpp", "-O2", "-D_FORTIFY_SOURCE=2")
    run([*PATIENCE, *recorder.prefix(), program, "longjmp", "send"])
    names = recorder.load().events.query("name in ('MPI_Send', 'fsync')").name
    assert list(names) == ["MPI_Send", "fsync"] * 10


@pytest.mark.parametrize("governor", ["on", "off"])
def test_a_handler_may_jump_out_of_the_collector_itself(recorder, governor):
    prefix = recorder.prefix(VAPRO_GOVERNOR=governor)
    run([*PATIENCE, *prefix, build("escapes.cpp"), "random", "none"])
    trace = recorder.load()
    assert (trace.calls["MPI_Barrier"], trace.calls["fsync"]) == (1000, 10)
    if governor == "off":
        assert_later_calls_are_whole(trace)
        assert not trace.warnings


def test_an_error_handler_of_a_real_mpi_may_throw(system_mpi, recorder):
    if recorder.sanitized:
        pytest.skip("the preloaded sanitizer starts before the C++ library")
    recorder.run(system_mpi, 2, system_mpi.build("harm/thrower.cpp", compiler="mpicxx"))
    calls = recorder.load().calls
    assert (calls["MPI_Send"], calls["MPI_Barrier"]) == (6, 60)
