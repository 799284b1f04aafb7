"""Whatever happens to the job, the disk or the collector, the job is not the one that suffers."""

import ctypes.util
import re
import shlex
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import PROGRAMS, need, need_namespaces, run, started
from vapro.readers.recording.chunks import read_rank_file
from vapro_analysis.model.job import Kind
from vapro_analysis.model.timeline import Timeline
from vapro_analysis.waiting.matching import match_messages

RING = "MPI_Sendrecv_replace"


def peak_mb(output):
    return int(re.search(r"VmHWM:\s*(\d+)", output)[1]) / 1000


def test_ordinary_programs_are_left_alone(recorder):
    # Descriptors are listed outside a pipeline, whose pipe the shell holds for a moment.
    script = "ls /proc/$$/fd; ls / | sort | head -n 1; ls /proc/$$/task | wc -l"
    assert (
        run([*recorder.prefix(), "bash", "-c", script]).stdout == run(["bash", "-c", script]).stdout
    )
    assert not recorder.folder.exists()


@pytest.mark.parametrize(
    "library, package", [("jemalloc", "libjemalloc2"), ("tcmalloc_minimal", "libtcmalloc-minimal4")]
)
@pytest.mark.parametrize("side", ["before", "after"])
def test_other_allocators_start(mpi, recorder, library, package, side):
    if recorder.sanitized:
        pytest.skip("the sanitizer is an allocator itself")
    allocator = ctypes.util.find_library(library) or pytest.skip(f"install {package}")
    recorder.run(mpi, 1, mpi.build("files.c"), **{side: [allocator]})
    assert recorder.load().calls["fsync"] == 1


def test_a_program_built_with_the_address_sanitizer_starts(mpi, recorder):
    program = mpi.build("stress.c", "-fsanitize=address")
    recorder.run(mpi, 1, program, "flood", "100", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert recorder.load().calls[RING] == 100


def test_eight_threads_are_counted_exactly(system_mpi, recorder):
    recorder.run(system_mpi, 1, system_mpi.build("stress.c"), "threads", "3000")
    trace = recorder.load()
    assert [trace.calls[name] for name in ("MPI_Irecv", "MPI_Send", "MPI_Wait")] == [24000] * 3
    sends = trace.events.query("name == 'MPI_Send'")
    assert list(sends.groupby("thread").size()) == [3000] * 8
    assert len(match_messages(Timeline.of(trace._job)).recv) == 24000


def test_threads_beyond_the_memory_bound_are_still_counted(mpi, recorder):
    recorder.run(mpi, 1, mpi.build("stress.c"), "crowd", "50")
    trace = recorder.load()
    assert trace.calls["MPI_Send"] == 5000
    assert "counted but not timed" in " ".join(trace.warnings)


def test_a_hundred_million_polls_stay_small(mpis, recorder):
    mpi, polls = mpis["mpich4"].required(), 10**7 if recorder.sanitized else 10**8
    bare = run([*mpi.launcher(1), mpi.build("stress.c"), "polls", "10"])
    done = recorder.run(mpi, 1, mpi.build("stress.c"), "polls", str(polls))
    trace = recorder.load()
    assert (
        trace.calls["MPI_Testany"]
        == trace.events.query("name == 'MPI_Testany'")["count"].sum()
        == polls
    )
    assert next(recorder.folder.iterdir()).stat().st_size < 5e6
    assert recorder.sanitized or peak_mb(done.stdout) - peak_mb(bare.stdout) < 16


@pytest.mark.alone
def test_near_its_budget_the_record_gets_coarser_and_goes_on(mpi, recorder):
    recorder.run(mpi, 1, mpi.build("stress.c"), "long-flood", "400000", VAPRO_BUDGET_MB=1)
    assert next(recorder.folder.iterdir()).stat().st_size <= 1e6
    trace = recorder.load()
    assert trace.calls[RING] == 400000
    assert "disk budget" in " ".join(trace.warnings)
    events = trace._job.ranks[0].events
    hole = np.flatnonzero(events.kind == Kind.HOLE)[0]
    assert np.sum(events.kind[hole:] == Kind.BLOCKING) > 100
    assert vapro.analyze(trace).to_dict()["wall_s"] > 5


@pytest.mark.alone
@pytest.mark.parametrize("how", ["kill", "term", "segfault", "exit", "abort"])
def test_a_killed_job_loses_at_most_a_second(mpi, recorder, how, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")  # no other rank needs the time
    program = mpi.build("stress.c")
    bare = run([*mpi.launcher(1), program, how, "1"], status=None)
    done = recorder.run(mpi, 1, program, how, "1500", status=bare.returncode)
    report = vapro.analyze(recorder.folder).to_dict()
    ended = float(re.search(r"ended (\S+)", done.stdout)[1])
    assert -1 < ended - (report["start_unix"] + report["wall_s"]) < 1
    assert "killed" in " ".join(report["warnings"])


def test_the_heartbeat_names_the_call_in_progress(mpi, recorder):
    with started([*recorder.prefix(), mpi.build("stress.c"), "stuck", "1"]) as job:
        job.stdout.readline()
        deadline, names = time.monotonic() + 60, []
        while "MPI_Recv" not in names and time.monotonic() < deadline:
            time.sleep(0.1)
            for file in map(read_rank_file, recorder.folder.glob("*.vapro")):
                sites = [file.sites.get(call[1]) for call in file.heartbeat.get("open_calls", [])]
                names = [file.facts["operations"][site["op"]][0] for site in sites if site]
    assert names == ["MPI_Recv"]


def test_a_job_whose_main_thread_leaves_first_still_ends(mpi, recorder):
    recorder.run(mpi, 1, mpi.build("stress.c"), "pthread-exit", "10")
    assert recorder.load().calls[RING] == 10


def test_a_job_may_take_over_the_collectors_descriptors(mpi, recorder):
    done = recorder.run(mpi, 1, mpi.build("stress.c"), "close-all", "500")
    assert re.fullmatch(r"VmHWM:.*\n", done.stdout)
    assert len(recorder.load().events.query(f"name == '{RING}'")) == 1000


def on_own_mount(mount, command, afterwards="true"):
    need_namespaces()
    script = f"mkdir disk && {mount} && {shlex.join(map(str, command))} && {afterwards}"
    return run(["unshare", "--mount", "sh", "-c", script])


def test_a_full_disk_costs_only_the_timeline(mpi, recorder):
    job = [*mpi.launcher(1), *recorder.prefix(VAPRO_DIR=Path("disk").absolute())]
    job += [mpi.build("stress.c"), "flood", "200000"]
    done = on_own_mount("mount -t tmpfs -o size=200k none disk", job, "cp -r disk copy")
    assert "VmHWM" in done.stdout
    report = vapro.analyze("copy").to_dict()
    assert report["calls"][RING] == 200000
    assert "No space left" in " ".join(report["warnings"])


def test_a_read_only_disk_costs_one_warning(mpi, recorder):
    job = [*mpi.launcher(1), *recorder.prefix(VAPRO_DIR=Path("disk/run").absolute())]
    done = on_own_mount(
        "mount -t tmpfs -o ro none disk", [*job, mpi.build("stress.c"), "flood", "99999"]
    )
    assert "VmHWM" in done.stdout
    assert done.stderr.count("vapro:") == 1 and "Read-only" in done.stderr


def test_a_file_size_limit_does_not_kill_the_job(mpis, recorder):
    limited = ["sh", "-c", 'ulimit -f 100; exec "$@"', "sh", *recorder.prefix()]
    script = "import vapro\nfor _ in range(50000):\n with vapro.section('a'): pass"
    run([*limited, sys.executable, "-c", script])
    assert "File too large" in " ".join(recorder.load().warnings)


def test_a_stalled_disk_neither_blocks_nor_bloats_the_job(mpi, recorder):
    """The disk takes the first write and never answers, which not even SIGKILL interrupts."""
    need("mount", "mount")
    if not Path("/dev/fuse").exists():
        pytest.skip("needs /dev/fuse")
    program = mpi.build("stress.c")
    bare = run([*mpi.launcher(1), program, "flood", "100"])
    job = [*mpi.launcher(1), *recorder.prefix(VAPRO_DIR=Path("disk").absolute())]
    stalled = [sys.executable, PROGRAMS / "slow_disk.py", "disk", "stall", *job]
    done = on_own_mount("true", [*stalled, program, "flood", "3000000"])
    assert "stalled a write" in done.stdout
    assert recorder.sanitized or peak_mb(done.stdout) - peak_mb(bare.stdout) < 16
