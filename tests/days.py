"""Feeds long jobs through the real collector, on the fast clock of programs/day."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from pathlib import Path

from vapro.launch.environment import library_path

SOURCES = Path(__file__).parent / "programs" / "day"
HOUR, DAY = 3600, 86400


@dataclass(frozen=True)
class Fault:
    """programs/day/day.c lists the kinds."""

    kind: str
    rank: int
    start_s: float
    end_s: float
    size: float = 0
    period_s: float = 1e9


def build(folder):
    program = Path(folder, "day").absolute()
    if not program.exists():
        library = ["-shared", "-fPIC", SOURCES / "fast.c", "-o", program.with_name("libfast.so")]
        subprocess.run(["cc", "-O2", "-ftls-model=initial-exec", *library], check=True)
        links = [f"-L{program.parent}", "-lfast", "-lm", "-Wl,-rpath,$ORIGIN"]
        subprocess.run(["cc", "-O2", "-g", SOURCES / "day.c", *links, "-o", program], check=True)
    return program


@dataclass(frozen=True)
class Day:
    faults: tuple[Fault, ...] = ()
    ranks: int = 4
    seconds: float = DAY
    step_s: float = 30
    sends: int = 0
    tick_s: float = 30  # how often the collector's writer gets a turn
    seed: int = 1
    budget_mb: int | None = None

    def _start(self, folder, rank, **settings):
        words = [self.seconds, self.step_s, self.sends, self.tick_s, self.seed]
        words += [word for fault in self.faults for word in astuple(fault)]
        settings |= {
            "LD_PRELOAD": library_path(),
            "VAPRO_DIR": Path(folder).absolute(),
            "VAPRO_BUDGET_MB": self.budget_mb or "",
            "VAPRO_CLOCK": "monotonic",
            "VAPRO_COUNTERS": "",
            "PMI_SIZE": self.ranks,
            "PMI_RANK": rank,
        }
        return subprocess.Popen(
            [build(Path(folder).parent), *map(str, words)],
            env={name: str(value) for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def record(self, folder, **settings):
        """Returns what each fault cost."""

        def run_rank(rank):
            with self._start(folder, rank, **settings) as process:
                output = process.stdout.read()
            assert process.returncode == 0
            return output

        build(Path(folder).parent)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            outputs = list(pool.map(run_rank, range(self.ranks)))
        return [float(line) for line in outputs[0].split()]

    def stream(self, folder, every_s):
        """Yields the job's age, while its clock stands still."""
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(self._start(folder, rank, PAUSE_EVERY_S=every_s))
                for rank in range(self.ranks)
            ]
            for now in range(every_s, int(self.seconds) - every_s, every_s):
                for process in ranks:
                    while (line := process.stdout.readline()) != b"\n":
                        assert line, "it ended early"
                yield now
                for process in ranks:
                    process.stdin.write(b"\n")


# What is done to a day, and the kind and category of the finding that it must get.
TROUBLES = {
    "slowdown": ("degradation", "compute"),
    "stalls": ("jitter", "compute"),
    "one stall": ("jitter", "compute"),
    "drift": ("degradation", "compute"),
    "hang": ("hang", "compute"),
    "contention": ("degradation", "compute"),
    "network": ("degradation", "communication"),
}


def placed(trouble, rng, ranks):
    """The fault on a random rank, at a random time of the day."""
    rank, start = rng.randrange(ranks), rng.uniform(0, DAY - HOUR)
    return {
        "slowdown": Fault("slow", rank, start, start + 1200, 1),
        "stalls": Fault("stall", rank, start / 2, DAY, 30, 600),
        "one stall": Fault("stall", rank, start, DAY, 900),
        "drift": Fault("drift", rank, start / 2, DAY, 0.3),
        "hang": Fault("hang", rank, DAY - rng.uniform(600, HOUR), DAY),
        "contention": Fault("crowded", rank, start, start + 1200, 1),
        "network": Fault("network", rank, start, start + 1200, 10),
    }[trouble]


def is_named(finding, trouble, fault, ranks):
    culprits = list(range(ranks)) if trouble == "network" else [fault.rank]
    found = finding["kind"], finding["category"], finding["ranks"]
    return found == (*TROUBLES[trouble], culprits)
