"""What is recorded beside MPI calls: files, sections, counters and the environment."""

import sys
from pathlib import Path

import pytest

from harness import VAPRO, need, need_namespaces, run


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"]]
)
def test_each_byte_of_storage_is_counted_once(mpi, recorder, flags):
    recorder.run(mpi, 1, mpi.build("files.c", *flags))
    trace = recorder.load()
    files = trace.events.query("kind == 'io'")
    assert {Path(path).name[:5] for path in files.path} == {"posix", "stdio", "exit."}
    moved = files[~files.path.str.endswith("exit.txt")].groupby("name").work.sum()
    expected = {"write": 10000, "pwrite": 5000, "writev": 7000, "fwrite": 6000, "fprintf": 12}
    expected |= {"pread": 107000, "readv": 7000, "read": 1000, "fread": 6000, "fgets": 12}
    if recorder.sanitized:  # the sanitizer wraps fprintf, and the collector gives way
        del expected["fprintf"]
    assert moved[moved > 0].to_dict() == expected
    assert (trace.calls["pread"], trace.calls["fsync"], trace.calls["open"]) == (100002, 1, 2)
    assert len(files) < 20000
    assert any(path.endswith('stdio "\n\ufffd.dat') for path in files.path)
    assert Path("exit.txt").read_text() == "written at exit"
    assert len(list(recorder.folder.iterdir())) == 1


SECTIONS = {
    "marks.c": """#include "vapro.h"
int main(void) { for (int i = 0; i < 6; i++) vapro_begin("sweep", 2.5), vapro_end("sweep"); }""",
    "marks.f90": """use vapro
do i = 1, 6
  call vapro_begin("sweep  ", 2.5d0)
  call vapro_end("sweep")
end do
end""",
    "marks.py": """import vapro
@vapro.section("sweep", work=2.5)
def sweep(): pass
for _ in range(3):
    sweep()
    with vapro.section("sweep", work=2.5): pass""",
}


@pytest.mark.parametrize("source", SECTIONS)
def test_sections_work_with_and_without_vapro(recorder, source):
    Path(source).write_text(SECTIONS[source])
    include = run([*VAPRO, "doctor", "--include-dir"]).stdout.strip()
    program = ["./marks"]
    if source.endswith(".c"):
        strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-no-pie"
        run(["cc", *strict, f"-I{include}", source, "-ldl", "-o", "marks"])
    elif source.endswith(".f90"):
        run([need("gfortran", "gfortran"), f"{include}/vapro.f90", source, "-ldl", "-o", "marks"])
    else:
        program = [sys.executable, source]
    run(program)
    run([*recorder.prefix(), *program])
    marks = recorder.load().events.query("kind == 'compute'")
    assert list(marks.name) == ["section_begin", "section_end"] * 6
    assert set(marks.function) == {"sweep"}
    assert list(marks.work) == [2.5, 0] * 6


@pytest.mark.alone
@pytest.mark.parametrize("clock", ["default", "monotonic"])
def test_samples_account_for_the_cpu_time_spent(mpi, recorder, clock):
    recorder.run(mpi, 1, mpi.build("paced.c"), "60", "faults", VAPRO_CLOCK=clock)
    (rank,) = recorder.load()._job.ranks
    samples = rank.samples
    assert samples["cpu_s"].sum() == pytest.approx(0.8, rel=0.15)
    assert samples["cpu_s"].sum() <= samples["elapsed_s"].sum() * 1.001
    assert samples["minor_faults"].sum() > 20 * 256
    assert (samples["probe_s"] > 0).sum() >= 10
    assert rank.gauges["threads"].min() >= 1 and rank.gauges["allowed_cpus"].min() >= 1


@pytest.mark.alone
def test_counters_are_read_through_perf_events(mpi, recorder):
    """Software events stand in for the hardware's, which take the same path."""
    names = "no_such_event,task_clock,page_faults"
    # The job is short, since counters must count before its first context switch too.
    recorder.run(mpi, 1, mpi.build("paced.c"), "9", "faults", VAPRO_COUNTERS=names)
    samples = recorder.load()._job.ranks[0].samples
    if "task_clock" not in samples:
        pytest.skip("needs permission to call perf_event_open")
    assert samples["page_faults"].sum() == pytest.approx(samples["minor_faults"].sum(), rel=0.05)
    assert 0.9 * samples["cpu_s"].sum() < samples["task_clock"].sum() / 1e9
    assert samples["task_clock"].sum() / 1e9 < 1.1 * samples["elapsed_s"].sum()


@pytest.mark.alone
def test_top_down_events_are_found_through_sysfs(mpi, recorder):
    """A made-up processor whose events are really the kernel's software ones."""
    need_namespaces()
    files = {"type": "1", "format/event": "config:1-7,32-35", "format/edge": "config:0"}
    files |= {"events/slots": "event=0x0,edge", "events/topdown-retiring": "event=0x1"}
    for name, text in files.items():
        Path("pmus/cpu", name).parent.mkdir(parents=True, exist_ok=True)
        Path("pmus/cpu", name).write_text(text + "\n")
    mount = 'mount --bind pmus /sys/bus/event_source/devices && exec "$@"'
    job = [*recorder.prefix(VAPRO_COUNTERS="topdown"), mpi.build("paced.c"), "30", "faults"]
    run([*mpi.launcher(1), "unshare", "--mount", "sh", "-c", mount, "sh", *job])
    samples = recorder.load()._job.ranks[0].samples
    assert samples["slots"].sum() > 0.9e9 * samples["cpu_s"].sum()
    assert samples["topdown-retiring"].sum() == pytest.approx(samples["minor_faults"].sum(), 0.05)


def test_a_rank_with_openmp_threads(mpi, recorder):
    recorder.run(mpi, 2, mpi.build("paced.c", "-fopenmp"), "20", "none", OMP_NUM_THREADS=5)
    trace = recorder.load()
    assert trace.calls["MPI_Allreduce"] == 40
    assert all(rank.gauges["threads"].max() >= 5 for rank in trace._job.ranks)


def test_only_listed_variables_are_recorded(mpi, recorder):
    variables = {"OMP_NUM_THREADS": "3", "OMP_TOKEN": "hush-hush", "API_KEY": "hush-hush"}
    recorder.run(mpi, 1, mpi.build("paced.c"), "1", "none", "1", "hush-hush", **variables)
    details = recorder.load()._job.ranks[0].details
    assert details["environment"]["OMP_NUM_THREADS"] == "3"
    assert "Open MPI" in details["mpi"] and details["kernel"] and details["affinity"]
    assert b"hush-hush" not in next(recorder.folder.iterdir()).read_bytes()
