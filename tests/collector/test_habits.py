"""What a program may count on still holds: descriptor numbers, addresses, its sanitizer."""

import stat

import pytest
from harm import PATIENCE, build

from harness import need, run


@pytest.mark.parametrize(
    "case", ["standard_input", "any_descriptor", "beside_new_threads", "pipe_closes"]
)
def test_descriptors_are_the_programs_own(recorder, case):
    assert run([*PATIENCE, *recorder.prefix(), build("habits.c"), case]).stdout == "ok\n"
    assert recorder.load().calls["MPI_Finalize"] == 1


@pytest.mark.parametrize("case", ["any_descriptor", "pipe_closes"])
def test_descriptors_on_a_kernel_without_close_range(recorder, case):
    old_kernel = [need("strace", "strace"), "-f", "-qq", "-o", "calls", "--seccomp-bpf"]
    old_kernel += ["-e", "trace=close_range", "-e", "inject=close_range:error=ENOSYS"]
    done = run([*PATIENCE, *old_kernel, *recorder.prefix(), build("habits.c"), case])
    assert done.stdout == "ok\n"
    assert recorder.load().calls["MPI_Finalize"] == 1


def test_exit_handlers_can_print_after_the_last_thread_leaves(mpi, recorder):
    assert "VmHWM" in recorder.run(mpi, 1, mpi.build("stress.c"), "pthread-exit", "1").stdout


@pytest.mark.parametrize("flags", [["-pie", "-fPIE"], ["-no-pie", "-fno-pic"], ["-Wl,-z,now"]])
def test_a_functions_address_is_the_same_however_it_is_taken(recorder, flags):
    assert run([*recorder.prefix(), build("habits.c", *flags), "pointers"]).stdout == "ok\n"
    assert recorder.load().calls["MPI_Barrier"] == 1


def test_io_is_recorded_in_a_program_without_call_slots(recorder):
    run([*recorder.prefix(), build("habits.c", "-fno-plt"), "plain"])
    assert recorder.load().calls["fsync"] == 1


def test_a_program_with_its_own_sanitizer_options_starts(recorder):
    program = build("habits.c", "-fsanitize=address", "-DOWN_OPTIONS")
    assert run([*recorder.prefix(), program, "plain"]).stdout == "ok\n"
    assert recorder.load().calls["MPI_Barrier"] == 1


@pytest.mark.parametrize(
    "umask, file_mode, folder_mode",
    [(0o000, 0o660, 0o770), (0o022, 0o640, 0o750), (0o077, 0o600, 0o700)],
)
def test_a_recording_is_for_its_owner_and_group(recorder, umask, file_mode, folder_mode):
    run([*recorder.prefix(), build("habits.c"), "plain"], umask=umask)
    (file,) = recorder.folder.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == file_mode
    assert stat.S_IMODE(recorder.folder.stat().st_mode) == folder_mode
