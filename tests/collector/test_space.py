"""The recording leaves the job nearly all of the disk's free space."""

import shlex
from pathlib import Path

import pytest
from harm import build

import vapro
from harness import need_namespaces, run

CALLS = 600_000


def on_small_disk(recorder, free_kb, script):
    """Runs a script in which `job` is one recorded process. Returns it and the recording's size."""
    need_namespaces()
    job = [*recorder.prefix(VAPRO_DIR=Path("disk/run").absolute()), build("filler.c")]
    lines = [
        "set -e",
        f'job() {{ {shlex.join(map(str, job))} "$@"; }}',
        f"mkdir disk copy; mount -t tmpfs -o size={free_kb}k none disk",
        script,
        "[ ! -d disk/run ] || cp -r disk/run/. copy",
    ]
    done = run(["unshare", "--mount", "bash", "-c", "\n".join(lines)])
    return done, sum(file.stat().st_size for file in Path("copy").iterdir())


def side_by_side(count, command):
    start = f'for i in $(seq {count}); do {command} & all="$all $!"; done'
    return f"{start}; for pid in $all; do wait $pid; done"


def test_a_job_can_still_save_its_result(recorder):
    _, size = on_small_disk(recorder, 20_000, f"job {5 * CALLS} 19")
    assert 0.01 < size / 20_480_000 <= 0.05
    trace = vapro.load("copy")
    assert trace.calls["MPI_Send"] == 5 * CALLS
    assert "the disk is nearly full" in " ".join(trace.warnings)


def test_ranks_divide_one_share(mpi, recorder):
    job = [*mpi.launcher(4), *recorder.prefix(VAPRO_DIR=Path("disk/run").absolute())]
    job += [mpi.build("stress.c"), "flood", "100000"]
    _, size = on_small_disk(recorder, 20_000, shlex.join(map(str, job)))
    assert 0.01 < size / 20_480_000 <= 0.05
    assert vapro.load("copy").calls["MPI_Sendrecv_replace"] == 400_000


@pytest.mark.parametrize(
    "script",
    [side_by_side(6, f"job {CALLS} 2"), f"for i in $(seq 6); do job {CALLS} 2; done"],
    ids=["at once", "in turn"],
)
def test_launches_in_one_folder_share_it_too(recorder, script):
    _, size = on_small_disk(recorder, 20_000, script)
    assert len(list(Path("copy").iterdir())) == 6
    # Launches that start at the same moment may each miss what the others are about to write.
    assert size / 20_480_000 < 0.1


def test_space_that_the_job_takes_meanwhile_is_no_longer_counted(recorder):
    fill = "until [ -d disk/run ]; do sleep 0.01; done; fallocate -l 380M disk/result"
    _, size = on_small_disk(recorder, 410_000, f"({fill}) & job {5 * CALLS} 0; wait $!")
    assert size < 6e6


def test_with_no_room_at_all_nothing_is_written(recorder):
    done, size = on_small_disk(recorder, 100, "job 1000 0")
    assert size == 0
    assert done.stderr.count("vapro:") == 1 and "No space left" in done.stderr
