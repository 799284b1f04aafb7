"""Ranks on other hosts, which do not inherit the environment."""

import shutil
from pathlib import Path

import pytest

import vapro
from harness import VAPRO, need_namespaces, recorded, run
from vapro.launch.environment import library_path, loadable
from vapro.launch.launchers import forwarding
from vapro.readers.recording.chunks import read_rank_file

# Stands in for ssh: a cleared environment, another host name, and a clock that is 5000 s ahead.
SSH = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
mkdir -p "$(dirname "$0")/$host"
exec env -i PATH="$PATH" HOME="$HOME" TMPDIR="$(dirname "$0")/$host" $ON_THE_REMOTE_HOST \\
    unshare --uts --time --monotonic 5000 --fork sh -c "hostname $host; $*"
"""
SHOW = ["sh", "-c", 'echo "$MINE $LD_PRELOAD"; exec "$@"', "sh"]


@pytest.fixture
def ssh():
    need_namespaces()
    path = Path("remote").absolute()
    path.write_text(SSH)
    path.chmod(0o755)
    return str(path)


def on_two_hosts(mpi, ssh):
    if not mpi.is_open_mpi:
        return [
            mpi.tool("mpiexec"),
            "-launcher",
            "ssh",
            "-launcher-exec",
            ssh,
            "-iface",
            "lo",
            "-hosts",
            "localhost,far",
        ]
    agent = ["--mca", "plm_rsh_agent", ssh] if mpi.suffix else ["--prtemca", "plm_ssh_agent", ssh]
    tcp = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo", "--mca", "pml", "ob1"]
    return [mpi.tool("mpirun"), *agent, *tcp, "--bind-to", "none", "--host", "localhost,far"]


@pytest.mark.parametrize(
    "name, options, variables",
    [
        ("openmpi4", ["-x", "MINE"], {}),
        ("openmpi4", ["-x", "MINE", "-x", "LD_PRELOAD=libm.so.6"], {}),
        ("openmpi4", ["--mca", "mca_base_env_list", "MINE"], {}),
        ("openmpi4", [], {"OMPI_MCA_mca_base_env_list": "MINE"}),
        ("openmpi4", [], {"OMPI_MCA_mca_base_param_files": "settings.conf"}),
        ("openmpi5", ["-x", "MINE"], {}),
        ("openmpi5", ["--mca", "mca_base_env_list", "MINE"], {}),
        ("openmpi5", [], {"OMPI_MCA_mca_base_env_list": "MINE"}),
        ("mpich4", [], {}),
        ("mpich4", ["-genvlist", "MINE"], {}),
        ("mpich5", ["-genv", "LD_PRELOAD", "libm.so.6"], {}),
    ],
)
def test_remote_ranks_are_recorded(mpis, ssh, name, options, variables):
    mpi = mpis[name].required()
    Path("settings.conf").write_text("mca_base_env_list = MINE\n")
    job = [*on_two_hosts(mpi, ssh), *options, "-n", "2", *SHOW, mpi.build("paced.c"), "6", "none"]
    done = run([*VAPRO, "run", "--no-report", "-o", "run", *job], variables | {"MINE": "kept"})
    mine = "kept libm.so.6" if "libm.so.6" in " ".join(options) else "kept"
    assert done.stdout.count(mine) == 2
    events = vapro.load("run").events
    assert events.groupby("rank").host.first()[1] == "far"
    assert list(events.query("name == 'MPI_Allreduce'").groupby("rank").size()) == [6, 6]


@pytest.mark.parametrize("name", ["openmpi4", "openmpi5", "mpich4"])
def test_a_launch_whose_remote_ranks_alone_are_in_a_slurm_step(mpis, ssh, name):
    mpi = mpis[name].required()
    # Only the ranks get the job's number, or the launcher would look for Slurm's commands.
    in_slurm = ["sh", "-c", 'SLURM_JOB_ID=7 exec "$@"', "sh"]
    job = [*on_two_hosts(mpi, ssh), "-n", "2", *in_slurm, mpi.build("paced.c"), "6", "none"]
    run(
        [*VAPRO, "run", "--no-report", "-o", "run", *job], {"ON_THE_REMOTE_HOST": "SLURM_STEP_ID=0"}
    )
    files = sorted(Path("run").glob("*.vapro"))
    assert ["SLURM_STEP_ID" in read_rank_file(each).facts["launch"] for each in files] == [0, 1]
    report = vapro.analyze("run").to_dict()
    assert (len(report["launches"]), report["calls"]["MPI_Allreduce"]) == (1, 12)


def test_each_program_of_a_launch_is_recorded_and_clocks_are_aligned(mpi, ssh):
    program = [mpi.build("paced.c"), "300", "sleep"]
    job = [*on_two_hosts(mpi, ssh), "-n", "1", *program, ":", "-n", "1", *program]
    _, report = recorded(["timeout", "170", *job])
    assert report["wall_s"] < 170
    assert [(f["ranks"], f["hosts"]) for f in report["findings"] if f["cause"] == "blocked"] == [
        ([1], ["far"])
    ]


def test_folders_from_node_local_disks_are_one_job(system_mpi):
    local = f'exec {VAPRO[0]} exec -o "disk${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}/run" -- "$@"'
    program = system_mpi.build("paced.c"), "20", "none"
    run([*system_mpi.launcher(2), "sh", "-c", local, "sh", *program])
    shutil.copytree("disk0", "copy")
    for paths in (["disk0/run", "disk1/run"], ["."]):
        report = vapro.analyze(paths).to_dict()
        assert (report["missing_ranks"], report["calls"]["MPI_Allreduce"]) == ([], 40)
    report = vapro.analyze("disk1").to_dict()
    assert (report["ranks"], report["missing_ranks"]) == (2, [0])


def test_launches_in_one_script_are_kept_apart(system_mpi):
    launch = " ".join([*system_mpi.launcher(2), system_mpi.build("paced.c")])
    _, report = recorded(["sh", "-c", f"{launch} 5 none; {launch} 300 none"])
    assert report["calls"]["MPI_Allreduce"] == 600 and "2 launches" in report["warnings"][0]
    assert vapro.load("run", launch=1).calls["MPI_Allreduce"] == 10
    assert "no launch 3" in run([*VAPRO, "analyze", "run", "--launch", "3"], status=2).stderr


@pytest.mark.parametrize(
    "given, expected",
    [
        ("--export=ALL", "--export=ALL"),
        ("--export=NONE", "--export=LD_PRELOAD,VAPRO_DIR"),
        ("--export=A,B=1", "--export=A,B=1,LD_PRELOAD,VAPRO_DIR"),
        ("--export=ALL,LD_PRELOAD=x.so", "--export=ALL,LD_PRELOAD=x.so:lib.so"),
    ],
)
def test_srun_exports(given, expected):
    Path("srun").touch(0o755)
    variables = {"LD_PRELOAD": "lib.so", "VAPRO_DIR": "run"}
    assert forwarding(["./srun", given, "app"], variables, "lib.so") == ["./srun", expected, "app"]


@pytest.mark.parametrize("start", [["apptainer", "exec", "image"], ["env", "PATH=/other/mpi"]])
def test_a_launcher_that_may_be_another_mpis_is_left_alone(mpi, start):
    command = [*start, mpi.tool("mpirun"), "-n", "2", "app"]
    assert forwarding(command, {"LD_PRELOAD": "lib.so", "VAPRO_DIR": "run"}, "lib.so") == command


def test_an_install_path_with_spaces_can_be_preloaded(tmp_path):
    Path("my tools").mkdir()
    library = shutil.copy(library_path(), tmp_path / "my tools")
    done = run(["cat", "/proc/self/maps"], {"LD_PRELOAD": loadable(library, tmp_path / "run")})
    assert done.stderr == "" and library in done.stdout
