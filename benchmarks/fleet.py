"""How well and how fast `vapro fleet` ranks hosts, on the simulated cluster of tests/cluster.py.

found    The share of hosts 10% slow that are suspects once their tenth job has ended.
healthy  The months without a bad host that have any suspect.
scale    Time and memory of the command on a large database, and the time to add one job to it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from vapro.fleets.loading import load_history
from vapro.fleets.store import add_jobs, open_store
from vapro.fleets.summary import summary_of
from vapro_analysis.fleet.ranking import rank_hosts

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from cluster import Month

SLOW_HOSTS, FIRST_JOBS = 10, 10
VAPRO = Path(sys.executable).with_name("vapro")


def add(database, reports):
    add_jobs(database, (("", summary_of(each)) for each in reports))


def suspects(database):
    ranking = rank_hosts(load_history(database, None)[0])
    return {host.host for host in ranking.hosts if host.suspect}


def found(options):
    """The ranking sees only the jobs up to a host's tenth. Hosts that run fewer do not count."""
    hits = total = wrong = 0
    for seed in range(options.seed, options.seed + options.months):
        chosen = np.random.default_rng(seed).choice(500, SLOW_HOSTS, replace=False).tolist()
        slow = {Month.name(host) for host in chosen}
        month = Month(seed, slow=dict.fromkeys(chosen, 1.1), scatter=tuple(options.scatter))
        used = Counter()
        with open_store(None) as database:
            for report in month.reports():
                add(database, [report])
                used.update(hosts := slow & report["job"]["hosts"].keys())
                if due := {host for host in hosts if used[host] == FIRST_JOBS}:
                    hits, total = hits + len(due & suspects(database)), total + len(due)
            wrong += len(suspects(database) - slow)
    print(f"found: {hits} of {total} ({hits / total:.1%}); healthy hosts suspected: {wrong}")


def healthy(options):
    alarms = 0
    for seed in range(options.seed, options.seed + options.months):
        with open_store(None) as database:
            add(database, Month(seed, scatter=tuple(options.scatter)).reports())
            alarms += bool(suspects(database))
    print(f"healthy: {alarms} of {options.months} months have a suspect")


def measured(name, *arguments):
    begin = time.perf_counter()
    process = subprocess.Popen([VAPRO, "fleet", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{name}: {time.perf_counter() - begin:.2f} s, {usage.ru_maxrss / 1024:.0f} MB")


def scale(options):
    with tempfile.TemporaryDirectory() as folder:
        db, one, result = options.db or Path(folder, "db"), Path(folder, "one"), Path(folder, "out")
        if not db.exists():
            with open_store(db) as database:
                add(database, Month(jobs=options.jobs, days=600, slow={7: 1.1}).reports())
        print(f"database: {db.stat().st_size / 1e6:.0f} MB")
        measured("ranking", "--db", db, "--json", result)
        ranked = json.loads(result.read_text())
        print(f"{ranked['jobs']:,} jobs; suspects: {ranked['exclude']}")
        measured("ranking with the page", "--db", db, "--html", result)
        one.write_text(json.dumps(next(Month(seed=time.time_ns()).reports())))
        measured("adding one job", one, "--db", db, "--no-report")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"found": found, "healthy": healthy, "scale": scale}
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--months", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1000, help="of the first month")
    parser.add_argument("--scatter", type=float, nargs=2, default=Month.scatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--db", type=Path, help="keep the large database here, to use it again")
    chosen = parser.parse_args()
    for part in chosen.parts:
        parts[part](chosen)
