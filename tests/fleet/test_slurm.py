"""The shipped recipe, under a Slurm of one node that has its own network and processes."""

import contextlib
import json
import os
import pwd
import re
import shutil
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import pytest

import vapro
from harness import KEPT, VAPRO, need, need_namespaces, run
from vapro.launch.environment import library_path

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
AuthInfo=socket={site}/munge.socket
StateSaveLocation={site}/slurm
SlurmdSpoolDir={site}/slurm
SlurmctldPidFile={site}/slurmctld.pid
SlurmdPidFile={site}/slurmd.pid
SlurmctldLogFile={site}/slurmctld.log
SlurmdLogFile={site}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
TaskProlog={site}/recipe/task-prolog
Epilog={site}/recipe/epilog
NodeName=node1 NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=node1 Default=YES
"""
# The daemons end with this shell, which is the first process of its namespace.
SESSION = """
# With only 127.0.0.1, glibc takes IPv4 to be missing, and resolves no address for Slurm.
hostname node1 && ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
head -c 64 /dev/urandom > munge.key && chmod 600 munge.key
munged --force --socket=$PWD/munge.socket --key-file=$PWD/munge.key --pid-file=$PWD/munge.pid \\
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed && slurmctld && slurmd || exit
cd work
submit() { setpriv --reuid $OWNER --regid $GROUP --clear-groups sbatch --parsable "$@"; }
submit -n 2 --wrap 'srun --mpi=pmi2 ../paced 390 sleep'
submit --wrap '../paced 2 none'
submit --wrap 'srun echo hello'
VAPRO_OFF=1 submit --wrap '../paced 2 none'
while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
sinfo --noheader --format %T
"""


def command_for_all(folder):
    """A `vapro` that other users can run, though our Python may lie in root's home. Or None."""
    by_system = folder / "vapro"
    by_system.write_text(
        f"#!/usr/bin/python3 -S\nimport site\nsite.addsitedir({sysconfig.get_path('purelib')!r})\n"
        "import numpy, vapro.cli\nvapro.cli.main()\n"
    )
    by_system.chmod(0o755)
    for command in (VAPRO[0], by_system):
        with contextlib.suppress(AssertionError, OSError):
            run([command, "doctor", "--library"], user="nobody", cwd="/")
            return command
    return None


class Site:
    def __init__(self, folder):
        command = command_for_all(folder)
        names = ("nobody", "daemon") if command else ("root", "root")
        self.folder, (self.owner, self.account) = folder, map(pwd.getpwnam, names)
        self.jobs, self.state, self.recipe = folder / "jobs", folder / "fleet", folder / "recipe"
        shutil.copytree(run([*VAPRO, "doctor", "--slurm-dir"]).stdout.strip(), self.recipe)
        self.configure(VAPRO=command or VAPRO[0], LIBRARY=library_path())
        self.configure(RECORDINGS=self.jobs, STATE=self.state, ACCOUNT=self.account.pw_name)
        assert f"Epilog={self.recipe}/epilog" in run([self.recipe / "setup"]).stdout

    def configure(self, **settings):
        text = (self.recipe / "vapro.conf").read_text()
        for name, value in settings.items():
            text, count = re.subn(rf"^{name}=.*", f"{name}={value}", text, flags=re.M)
            assert count == 1
        (self.recipe / "vapro.conf").write_text(text)

    def give_to_owner(self, folder, age_s=0):
        for path in (folder, *folder.iterdir()):
            os.chown(path, self.owner.pw_uid, self.owner.pw_gid)
            os.utime(path, (time.time() - age_s,) * 2)

    def stored_jobs(self):
        return vapro.fleet(db=self.state / "fleet.db").to_dict()["jobs"]


@pytest.fixture
def site():
    need_namespaces()
    need("setpriv", "util-linux")
    # Other users cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="vapro-site-") as folder:
        os.chmod(folder, 0o755)
        yield Site(Path(folder))


@pytest.mark.alone
def test_jobs_are_recorded_stored_and_told_to_their_owner(site, mpis):
    for program in ("slurmctld", "slurmd", "sbatch", "munged"):
        need(program, "slurmctld, slurmd, slurm-client and munge")
    need("ip", "iproute2")
    folder, work = site.folder, site.folder / "work"
    shutil.copy(mpis["mpich4"].build("paced.c"), folder / "paced")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(site=folder))
    (folder / "slurm").mkdir()
    work.mkdir()
    site.give_to_owner(work)
    private = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    settings = {"SLURM_CONF": str(folder / "slurm.conf"), "USER": site.owner.pw_name}
    settings |= {
        "OWNER": str(site.owner.pw_uid),
        "GROUP": str(site.owner.pw_gid),
        "HOME": str(work),
    }
    done = run([*private, "bash", "-c", SESSION], settings, cwd=folder, stdin=subprocess.DEVNULL)
    assert done.stdout.split() == ["1", "2", "3", "4", "idle"], done.stderr

    logs = [each.read_text() for each in (*folder.glob("slurm*.log"), *work.iterdir())]
    assert len(list(site.jobs.iterdir())) == 2, "\n".join(logs)
    disturbed, brief = sorted(site.jobs.iterdir())
    assert (disturbed.stem, brief.stem) == ("1", "2")
    assert (disturbed.stat().st_uid, disturbed.stat().st_mode & 0o777) == (site.owner.pw_uid, 0o700)
    assert json.loads((disturbed / "report.json").read_text())["job"] == {
        "id": "1",
        "user": site.owner.pw_name,
        "program": "paced",
        "hosts": {"node1": [0, 1]},
    }
    (summary,) = work.glob("vapro-*")
    assert summary.name == "vapro-1.txt" and summary.stat().st_uid == site.owner.pw_uid
    text = " ".join(summary.read_text().split())
    assert "asleep or stopped" in text and f"{disturbed}/report.html" in text
    assert (work / "slurm-3.out").read_text() == "hello\n"
    assert site.stored_jobs() == 2 and not any((site.state / "inbox").iterdir())
    assert (site.state / "fleet.db").stat().st_uid == site.account.pw_uid


def test_upkeep_finishes_what_was_left_and_deletes_only_old_recordings(site):
    site.configure(HAS_LOCKS="no", RANK_DAYS=36500)
    ended, running, dead, damaged = (site.jobs / name for name in ("5.1000", "6", "7", "8.1000"))
    shutil.copytree(KEPT, ended)
    shutil.copytree(KEPT.with_name("format-1-torch"), running)
    shutil.copytree(KEPT.with_name("format-1-mpi"), dead)
    damaged.mkdir()
    (damaged / "rank-00000.vapro").write_text("noise")
    for each in (ended, running, dead, damaged):
        site.give_to_owner(each, age_s=15 * 86400 * (each == dead))
    precious = site.folder / "precious"
    precious.mkdir()
    (precious / "file").touch()
    (site.jobs / "9.1000").symlink_to(precious)

    run([site.recipe / "upkeep"])
    assert sorted(each.name for each in site.jobs.iterdir()) == ["5.1000", "6", "8.1000", "9.1000"]
    assert [each.name for each in precious.iterdir()] == ["file"]
    assert site.stored_jobs() == 2 and not any((site.state / "inbox").iterdir())
    assert json.loads((site.state / "fleet.json").read_text())["jobs"] == 2
    assert 'vapro_fleet_host_jobs{host="node1"} 2' in (site.state / "fleet.prom").read_text()
