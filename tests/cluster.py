"""A simulated cluster, as the JSON reports of its jobs. Times are drawn, and no job is analysed."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

START = 1798761600.0  # 2027-01-01
DAY = 86400.0


def finding(cause, hosts, wall_s, **fields):
    return {
        "kind": "degradation",
        "category": "compute",
        "cause": cause,
        "confidence": "high",
        "ranks": [1],
        "hosts": list(hosts),
        "start_s": 0.0,
        "end_s": wall_s,
        "slowdown": 1.5,
        "lost_s": wall_s / 3,
    } | fields


def pace(host, workload, repeat_s, total_s):
    digest = hashlib.blake2b(repr(workload).encode(), digest_size=7).hexdigest()
    return {"host": host, "workload": digest, "repeat_s": repeat_s, "total_s": total_s}


def report(number, hosts, findings=(), paces=(), start=None, wall_s=600.0, **job):
    """By default, job after job with an hour between their starts."""
    placed = {host: [4 * place + rank for rank in range(4)] for place, host in enumerate(hosts)}
    return {
        "schema": 1,
        "verdict": "variance" if findings else "normal",
        "job": {"id": str(number), "user": "ann", "program": "app", "hosts": placed} | job,
        "ranks": 4 * len(hosts),
        "start_unix": START + 3600 * number if start is None else start,
        "wall_s": wall_s,
        "findings": list(findings),
        "paces": list(paces),
    }


def save(reports, folder="jobs"):
    Path(folder).mkdir(exist_ok=True)
    for number, each in enumerate(reports):
        Path(folder, f"job{number}.json").write_text(json.dumps(each))
    return folder


@dataclass
class Month:
    """Healthy hosts and jobs have all that real ones have:

    - Hosts differ by 1%, and the second model takes 0.6 to 0.9 times as long, by program.
    - A few programs make most of the jobs. Each has up to three inputs that vapro can tell apart.
    - Runs scatter by 1% to 3%, by program, with heavy tails. One in fifty has a larger input that
      nothing shows, and a fifth of the programs are rebuilt during the month.
    - 3% of all runs meet a passing fault. Some programs nearly always have a finding of their own.
    - The file system is slow for two hours, and strikes 60% of the jobs then.
    """

    seed: int = 0
    hosts: int = 500
    jobs: int = 5000
    programs: int = 30
    slow: dict = field(default_factory=dict)  # by host number: its factor
    scatter: tuple = (0.01, 0.03)
    days: float = 30

    def __post_init__(self):
        rng = self.rng = np.random.default_rng(self.seed)
        self.speed = np.exp(0.01 * rng.standard_normal(self.hosts))
        for host, factor in self.slow.items():
            self.speed[host] *= factor
        popularity = 1 / np.arange(1, self.programs + 1)
        self.popularity = popularity / popularity.sum()
        self.sigma = rng.uniform(*self.scatter, self.programs)
        self.on_new_model = rng.uniform(0.6, 0.9, self.programs)
        self.inputs = rng.integers(1, 4, self.programs)
        self.rebuilt = np.where(rng.random(self.programs) < 0.2, rng.random(self.programs), 2)
        self.habit = rng.choice(
            ["", "more_work", "gc", "unknown"], self.programs, p=[0.7, *[0.1] * 3]
        )
        self.outage = START + rng.uniform(0.1, 0.9) * self.days * DAY

    @staticmethod
    def name(host):
        return f"node{host:03}"

    def _faults(self, program, names, factors, start, wall_s):
        rng, found = self.rng, []
        for name in names:
            if rng.random() < 0.03:
                cause = rng.choice(["cpu_contention", "slow_core", "unknown"])
                window = {"start_s": 0.4 * wall_s, "end_s": 0.5 * wall_s, "lost_s": wall_s / 30}
                found.append(finding(str(cause), [name], wall_s, **window))
        # As in the engine, a host is blamed if it is 5% slower than the job's typical one.
        typical = np.sort(factors)[(len(factors) - 1) // 2]
        for place, factor in enumerate((factors / typical).tolist()):
            if factor > 1.05:
                cost = {"slowdown": factor, "lost_s": wall_s * (1 - 1 / factor)}
                ranks = list(range(4 * place, 4 * place + 4))
                found.append(finding("unknown", [names[place]], wall_s, ranks=ranks, **cost))
        if (habit := str(self.habit[program])) and rng.random() < 0.9:
            kind = "imbalance" if habit == "more_work" else "jitter"
            found.append(finding(habit, names[:1], wall_s, kind=kind, ranks=[0]))
        first, last = max(self.outage - start, 0), min(self.outage + 7200 - start, wall_s)
        if first < last and rng.random() < 0.6:
            window = {"start_s": first, "end_s": last, "lost_s": (last - first) / 4}
            found.append(finding("storage", names[:1], wall_s, category="io", **window))
        return found

    def reports(self):
        rng, half = self.rng, self.hosts // 2
        sizes = rng.choice([1, 2, 4, 8, 16], self.jobs, p=[0.8, 0.08, 0.06, 0.04, 0.02])
        programs = rng.choice(self.programs, self.jobs, p=self.popularity)
        ages = np.sort(rng.random(self.jobs))
        for number, (size, program, age) in enumerate(zip(sizes, programs, ages, strict=True)):
            model, given = int(rng.integers(2)), int(rng.integers(self.inputs[program]))
            hosts = np.sort(rng.choice(half, min(size, half), replace=False)) + half * model
            names = [self.name(host) for host in hosts]
            start, wall_s = START + age * self.days * DAY, float(rng.uniform(600, 7200))

            # Half of the variance is the job's, and half each host's.
            draws = self.sigma[program] * rng.standard_t(5, len(hosts) + 1) * np.sqrt(0.3)
            factors = self.speed[hosts] * np.exp(draws[1:])
            usual = (1 + given) * self.on_new_model[program] ** model * np.exp(draws[0])
            usual *= rng.uniform(1.1, 2) if rng.random() < 0.02 else 1
            usual *= 1.15 if age > self.rebuilt[program] else 1
            workload = int(program), given, model, len(hosts)
            paces = [
                pace(
                    name, (*workload, place, site), float(usual * factor / site), wall_s / 4 / site
                )
                for place, (name, factor) in enumerate(zip(names, factors, strict=True))
                for site in (1, 2, 3)
            ]
            faults = self._faults(program, names, factors, float(start), wall_s)
            owner = {"program": f"program{program}", "user": f"user{program % 12}"}
            yield report(number, names, faults, paces, float(start), wall_s, **owner)
