"""Files that the real tools write, from jobs with a known fault."""

import gzip
import shutil
from pathlib import Path

import pytest

import vapro
from harness import PROGRAMS, need, need_module, run, top_finding, torch_ranks


@pytest.mark.alone
@pytest.mark.parametrize(
    "fault, category",
    [("--fault backward --parallel fsdp", "compute"), ("--fault dataset", "io")],
)
def test_torch_profiler(fault, category):
    Path("traces").mkdir()
    run(torch_ranks("train.py", "--profile", "--steps=60", *fault.split()))
    report = vapro.analyze("traces").to_dict()
    finding = top_finding(report)
    assert (finding["kind"], finding["category"], finding["ranks"]) == (
        "degradation",
        category,
        [1],
    )
    assert (finding["start_step"], finding["end_step"]) == pytest.approx((20, 39), abs=3)

    whole = gzip.decompress(Path("traces/b.json.gz").read_bytes())
    Path("cut").write_bytes(whole[: len(whole) // 2])
    report = vapro.analyze("cut").to_dict()
    assert report["missing_ranks"] == [0] and "cut short" in report["warnings"][0]


@pytest.mark.alone
def test_eztrace(mpi):
    need_module("otf2")
    tracer = [need("eztrace", "eztrace"), "-t", "openmpi", "-o", "traces"]
    run([*mpi.launcher(2), *tracer, mpi.build("paced.c"), "200", "sleep", "3"])
    report = vapro.analyze("traces").to_dict()
    finding = top_finding(report)
    assert (finding["kind"], finding["category"], finding["ranks"]) == (
        "degradation",
        "compute",
        [1],
    )
    assert report["calls"]["MPI_Allreduce"] == 400

    shutil.copytree("traces", "damaged")
    events = next(Path("damaged").glob("*/*/0.evt"))
    events.write_bytes(events.read_bytes()[:9000])
    assert "of rank 0 are cut short" in vapro.load("damaged").warnings[-1]
    definitions = next(Path("damaged").glob("*/*.def"))
    definitions.write_bytes(definitions.read_bytes()[:200])
    with pytest.raises(vapro.InputError, match="otf2 cannot read it"):
        vapro.load("damaged")


@pytest.mark.parametrize(
    "style", ["custom step temp cpu", "custom temp step spcpu", "multi", "one"]
)
def test_lammps(mpi, style):
    script = (PROGRAMS / "in.lj").read_text().replace("100\nrun", f"7\nthermo_style {style}\nrun")
    Path("in.lj").write_text(script.replace("0 12", "0 5"))
    run([*mpi.launcher(1), need("lmp", "lammps"), "-in", "in.lj"])
    report = vapro.analyze("log.lammps").to_dict()
    if style == "one":
        assert report["verdict"] == "insufficient_data" and "`cpu`" in report["warnings"][0]
    else:
        loop_s = float(Path("log.lammps").read_text().split("Loop time of ")[1].split()[0])
        assert report["steps"]["count"] == 15
        assert report["wall_s"] == pytest.approx(loop_s, rel=0.3)


def test_flight_recorder():
    Path("hangs.py").write_text(
        "import os, time, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "rank, c10d = dist.get_rank(), torch._C._distributed_c10d\n"
        "for _ in range(5):\n"
        "    dist.all_reduce(torch.ones(1))\n"
        "if rank != 1:\n"
        "    dist.all_reduce(torch.ones(1), async_op=True)\n"
        "time.sleep(1)\n"
        "open(f'pickles/trace_{rank}', 'wb').write(c10d._dump_fr_trace())\n"
        "open(f'json/trace_{rank}.json', 'wb').write(c10d._dump_fr_trace_json())\n"
        "time.sleep(2)\n"
        "os._exit(0)\n"
    )
    for folder in ("pickles", "json"):
        Path(folder).mkdir()
    run(torch_ranks(Path("hangs.py").absolute(), ranks=3), {"TORCH_FR_BUFFER_SIZE": "100"})
    for folder in ("pickles", "json"):
        (finding,) = vapro.analyze(folder).to_dict()["findings"]
        assert (finding["kind"], finding["ranks"]) == ("hang", [1])
