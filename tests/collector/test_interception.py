"""Exact counts and the user's own sites, in every language and with every MPI."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import vapro
from harness import PROGRAMS, mpi_calls, need, run, tallies
from vapro_analysis.model.job import Pattern
from vapro_analysis.model.timeline import Timeline
from vapro_analysis.waiting.matching import match_collectives, match_messages

NATIVE = Path(__file__).parents[2] / "collectors" / "native"


def assert_everything_pairs_up(trace):
    timeline = Timeline.of(trace._job)
    links, events = timeline.links, timeline.events
    messages, collectives = match_messages(timeline), match_collectives(timeline)
    assert len(messages.recv) == np.isin(links.pattern, (Pattern.RECV, Pattern.PROBE)).sum() > 0
    assert len(set(messages.send)) == (links.pattern == Pattern.SEND).sum()
    assert np.all(links.done[messages.recv] >= 0)
    sent, received = events.start[links.post[messages.send]], events.end[links.done[messages.recv]]
    assert np.all(sent <= received + 1e-6)
    assert len(collectives.link) == (links.pattern >= Pattern.ALL).sum() > 0


def test_c_counts_are_exact_and_results_unchanged(any_mpi, recorder):
    done = recorder.run(any_mpi, 4, any_mpi.build("calls.c"))
    trace = recorder.load()
    assert mpi_calls(trace) == tallies(done.stdout)
    assert_everything_pairs_up(trace)
    events = trace.events
    assert set(events[events.name == "MPI_Bcast"].function) == {"collectives"}
    assert set(events[events.name == "MPI_Gather"].work) == {4}
    assert set(events[events.name == "MPI_Alltoallv"].work) == {16}
    # MPI-IO is counted once, and not again as the POSIX calls beneath it.
    shared = events[events.path.str.contains("shared.dat", na=False)]
    assert shared.name.str.startswith("MPI_File").all()
    assert shared.work.sum() == 4 * (8000 + 4000)


def test_communicators_made_in_callbacks_or_by_some_ranks_pair_up(system_mpi, recorder):
    recorder.run(system_mpi, 3, system_mpi.build("handles.c"))
    trace = recorder.load()
    timeline = Timeline.of(trace._job)
    found = match_collectives(timeline)
    site = timeline.events.site[timeline.links.post[found.link]]
    name = np.array([each.operation for each in trace._job.sites])[site]
    for call, members in (("MPI_Barrier", [2, 2]), ("MPI_Allreduce", [2, 2, 3])):
        assert sorted(np.unique(found.instance[name == call], return_counts=True)[1]) == members


@pytest.mark.parametrize(
    "compiler, flags",
    [
        ("mpicxx", ["-O2", "-xc++"]),
        ("mpicc", ["-O2", "-fno-plt", "-Wl,-z,now,-z,relro"]),
        ("mpicc", ["-no-pie", "-fno-pic", "-Wl,-z,lazy,--hash-style=sysv"]),
    ],
)
def test_every_way_of_linking(system_mpi, recorder, compiler, flags):
    need("g++", "g++")
    done = recorder.run(system_mpi, 4, system_mpi.build("calls.c", *flags, compiler=compiler))
    assert mpi_calls(recorder.load()) == tallies(done.stdout)


@pytest.mark.parametrize("interface", ["MPIFH", "MPI", "F08"])
def test_fortran(system_mpi, recorder, interface):
    flags = f"-D{interface}", "-fallow-argument-mismatch"
    recorder.run(system_mpi, 2, system_mpi.build("calls.F90", *flags, compiler="mpif90"))
    trace = recorder.load()
    once = dict.fromkeys(["MPI_Irecv", "MPI_Send", "MPI_Wait", "MPI_Bcast", "MPI_Barrier"], 20)
    assert mpi_calls(trace) == {"MPI_Init": 2, "MPI_Finalize": 2, "MPI_Allreduce": 40} | once
    sums = trace.events.query("name == 'MPI_Allreduce'")
    assert set(sums.function) == {"calls::first_sum", "calls::second_sum"}
    assert sums.location.str.match(r"calls\.F90:\d+").all()
    assert_everything_pairs_up(trace)


@pytest.mark.parametrize("name", ["openmpi4", "mpich4", "openmpi5", "mpich5"])
def test_mpi4py_imported_late(mpis, recorder, name):
    mpi = mpis[name].required()
    recorder.run(mpi, 2, sys.executable, PROGRAMS / "calls.py", env=mpi.mpi4py_environment)
    trace = recorder.load()
    once = dict.fromkeys(["MPI_Irecv", "MPI_Send", "MPI_Wait"], 20)
    assert mpi_calls(trace) == {"MPI_Init_thread": 2, "MPI_Finalize": 2, "MPI_Allreduce": 40} | once
    sums = trace.events.query("name == 'MPI_Allreduce'")
    assert set(zip(sums.function, sums.location, sums.work, strict=True)) == {
        ("first_sum", "calls.py:8", 32),
        ("second_sum", "calls.py:12", 32),
    }
    assert_everything_pairs_up(trace)


def test_mpi_reached_through_dlsym_alone(mpis, recorder):
    script = (
        "import ctypes; mpi = ctypes.CDLL('libmpich.so.12'); mpi.MPI_Init(None, None);"
        "[mpi.MPI_Barrier(0x44000000) for _ in range(7)]; mpi.MPI_Finalize()"
    )
    recorder.run(mpis["mpich4"].required(), 2, sys.executable, "-c", script)
    assert mpi_calls(recorder.load()) == {"MPI_Init": 2, "MPI_Barrier": 14, "MPI_Finalize": 2}


def test_exports_nothing_that_a_program_could_mistake_for_mpi_or_libc():
    from vapro.launch.environment import library_path

    symbols = run([need("nm", "binutils"), "-D", "--defined-only", "-j", library_path()]).stdout
    own = {"vapro_mark_v1", "vapro_inside_loader_v1"}
    assert set(symbols.split()) == own | {"__asan_default_options", "__gmon_start__"}
    needed = re.findall(r"NEEDED.*\[(\w+)", run(["readelf", "-d", library_path()]).stdout)
    assert set(needed) <= {"libc", "libdl", "libpthread", "ld"}


def test_unknown_abi_runs_unrecorded_with_one_warning(recorder):
    Path("mpi.c").write_text("int MPI_Init() { return 0; } int MPI_Barrier() { return 7; }")
    Path("app.c").write_text(
        "int MPI_Init(), MPI_Barrier(); int main() { MPI_Init(0, 0); return MPI_Barrier(1); }"
    )
    run(["cc", "-shared", "-fPIC", "mpi.c", "-o", "libodd.so"])
    run(["cc", "app.c", "-L.", "-lodd", "-Wl,-rpath,$ORIGIN", "-o", "app"])
    recorder.folder.mkdir()
    done = run([*recorder.prefix(), "./app"], status=7)
    assert done.stderr.count("vapro:") == 1
    report = vapro.analyze(recorder.folder).to_dict()
    assert report["verdict"] == "insufficient_data"
    assert "ABI" in report["warnings"][0]


@pytest.mark.parametrize("side", ["before", "after"])
def test_another_interposer_still_sees_every_call(mpi, recorder, side):
    run(["cc", "-shared", "-fPIC", PROGRAMS / "interposer.c", "-o", "other.so"])
    other = {side: [Path("other.so").absolute()]}
    done = recorder.run(mpi, 4, mpi.build("calls.c"), **other)
    assert mpi_calls(recorder.load()) == tallies(done.stdout)
    seen = sum(map(int, re.findall(r"saw (\d+) barriers", done.stdout)))
    assert seen == tallies(done.stdout)["MPI_Barrier"]
    assert "0 barriers, 1 syncs" in recorder.run(mpi, 1, mpi.build("files.c"), **other).stdout


def test_dlopen_still_searches_its_callers_own_path(recorder):
    if recorder.sanitized:
        pytest.skip("the sanitizer's own dlopen wrapper breaks this")
    Path("plugins").mkdir()
    Path("plugin.c").write_text("int answer(void) { return 42; }")
    Path("app.c").write_text(
        '#include <dlfcn.h>\nint main() { void *p = dlopen("libplugin.so", RTLD_NOW);'
        'if (dlsym(p, "absent") || !dlerror()) return 1;'
        'return p ? ((int (*)(void))dlsym(p, "answer"))() : 2; }'
    )
    run(["cc", "-shared", "-fPIC", "plugin.c", "-o", "plugins/libplugin.so"])
    run(["cc", "app.c", "-ldl", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins", "-o", "app"])
    run([*recorder.prefix(), "./app"], status=42)


def test_the_table_of_calls_agrees_with_mpi_h(mpis):
    """A wrong argument count or position would pass garbage on, or read it."""
    header = run([mpis["mpich5"].tool("mpicc"), "-E", "-xc", "-"], input="#include <mpi.h>").stdout
    prototypes = dict(re.findall(r"\bint\s+MPI_(\w+)\s*\(([^)]*)\)", header))
    expected = {
        r"count2?|n|peer|source|root|tag|recvtag": r"int \w+$",
        r"counts": r"const int \w+\[\]",
        r"type2?": r"MPI_Datatype \w+$",
        r"types": r"const MPI_Datatype \w+\[\]",
        r"comm|win|file": r"MPI_(Comm|Win|File) \w+$",
        r"(new|free)\w+": r"MPI_(Comm|Win|File) \*",
        r"request|one|many": r"MPI_Request (\*|\w+\[\])",
        r"status(es)?": r"MPI_Status (\*|\w+\[\])",
        r"flag|index|outcount|indices": r"int (\*|\w+\[\])",
        r"inplace|path": r"(const )?(void|char) \*",
    }
    calls = list(runpy.run_path(str(NATIVE / "generate.py"))["read_table"](NATIVE / "calls.txt"))
    assert len(calls) > 150
    for call in calls:
        declared = [" ".join(each.split()) for each in prototypes[call.name].split(",")]
        declared = [each for each in declared if each != "void"]
        assert len(declared) == len(call.args), call.name
        for role, declaration in zip(call.args, declared, strict=True):
            if role != "_":
                (pattern,) = (p for roles, p in expected.items() if re.fullmatch(roles, role))
                assert re.match(pattern, declaration), (call.name, role, declaration)
