"""Recordings of random programs, with everything that makes a cut between windows hard.

Their times are plausible on each rank, and nothing more.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from forger import FILE, FIRST_PEER, WORLD, RankWriter, calls_chunk, timed_chunk

OPERATIONS = [
    each.split()
    for each in (
        *("MPI_Init init blocking", "MPI_Finalize finalize blocking", "read io blocking"),
        *(
            "MPI_Allreduce all blocking",
            "MPI_Bcast from_root blocking",
            "all_reduce all nonblocking",
        ),
        *("MPI_Send send blocking", "MPI_Recv recv blocking", "MPI_Probe probe blocking"),
        *("MPI_Isend send nonblocking", "MPI_Irecv recv nonblocking"),
        *("MPI_Send_init send persistent", "MPI_Recv_init recv persistent"),
        *("MPI_Startall start blocking", "MPI_Waitall complete blocking"),
        *("MPI_Test complete blocking", "MPI_Sendrecv exchange blocking", "wait complete blocking"),
        *("section mark blocking", "phase_begin phase blocking", "phase_end phase blocking"),
    )
]
OP = {name: n for n, (name, _, _) in enumerate(OPERATIONS)}
COLUMNS = ("site", "start", "end", "bytes", "object", "peer", "tag", "request", "count")
STEP_NS, ANYBODY = 10**7, 1
MPI_PARTS = ("collective", "halo", "exchange", "persistent", "lagging", "wildcard", "polls")
MPI_PARTS += ("helper", "new_tags")


class Program:
    """One rank's rows."""

    def __init__(self, rank, size, rng):
        self.rank, self.size, self.rng = rank, size, rng
        self.left, self.right = ((rank + n) % size + FIRST_PEER for n in (-1, 1))
        self.now, self.rows, self.sites = 1000, defaultdict(list), {}
        self.numbers, self.notes, self.delays = defaultdict(int), [], []

    def call(self, name, *further, thread=0, place=None, **columns):
        """`further` are the call's other rows."""
        place = place or {"function": "main"}
        key = name, *place.values()
        if key not in self.sites:
            self.sites[key] = len(self.sites) + 1
            self.notes.append({"site": self.sites[key], "op": OP[name], **place})
        start = self.now + int(self.rng.integers(1, 2000))
        is_long = self.rng.random() < 0.03
        self.now = start + int(self.rng.integers(1, 200_000 if is_long else 250))
        first = {"site": self.sites[key], "start": start, **columns}
        for row in (first, *({"start": self.now, **each} for each in further)):
            self.rows[thread].append([({"end": self.now} | row).get(c, 0) for c in COLUMNS])

    def number(self, key):
        self.numbers[key] += 1
        return self.numbers[key]

    def collective(self, step):
        self.call("MPI_Allreduce", object=WORLD, tag=self.number(WORLD), bytes=8)
        if step % 7 == 0:
            self.call("MPI_Bcast", object=WORLD, tag=self.number(WORLD), peer=FIRST_PEER)

    def halo(self, step):
        self.call("MPI_Irecv", object=WORLD, peer=self.left, tag=1, request=1, bytes=step)
        self.call("MPI_Isend", object=WORLD, peer=self.right, tag=1, request=2, bytes=step)
        self.call("MPI_Waitall", {"request": 2}, request=1)

    def exchange(self, _step):
        receive = {"object": WORLD, "peer": self.right, "tag": 2}
        self.call("MPI_Sendrecv", receive, object=WORLD, peer=self.left, tag=2)

    def persistent(self, step):
        if step % 150 == 0:
            tag = 3 + step // 150 % 2
            self.call("MPI_Recv_init", object=WORLD, peer=self.left, tag=tag, request=3)
            self.call("MPI_Send_init", object=WORLD, peer=self.right, tag=tag, request=4)
        self.call("MPI_Startall", {"request": 4}, request=3)
        self.call("MPI_Waitall", {"request": 4}, request=3)

    def lagging(self, step):
        """Messages are received several steps after they were sent."""
        self.call("MPI_Send", object=WORLD, peer=self.right, tag=5)
        if step >= 3:
            self.call("MPI_Probe", object=WORLD, peer=self.left, tag=5)
            self.call("MPI_Recv", object=WORLD, peer=self.left, tag=5)

    def new_tags(self, step):
        self.call("MPI_Send", object=WORLD, peer=self.right, tag=100 + step)
        if step:
            self.call("MPI_Recv", object=WORLD, peer=self.left, tag=100 + step - 1)

    def wildcard(self, step):
        """A receive from anybody is posted long before its message is sent."""
        if step % 5 == 0:
            if step:
                self.call("MPI_Send", object=WORLD, peer=self.right, tag=6)
                self.call("MPI_Waitall", request=5, peer=self.left, tag=6)
            self.call("MPI_Irecv", object=WORLD, peer=ANYBODY, tag=6, request=5)

    def polls(self, _step):
        for _ in range(self.rng.integers(3)):
            self.call("MPI_Test", count=int(self.rng.integers(1, 70_000)))
        self.call("section", place={"section": "solve"}, bytes=0x40400000)

    def helper(self, _step):
        if self.rng.random() < 0.03:
            self.call("read", thread=2, object=FILE, bytes=99, count=int(self.rng.integers(3)))

    def mpi_job(self, steps, parts):
        self.call("MPI_Init")
        for step in range(steps):
            self.now = max(self.now, step * STEP_NS)
            self.call("read", object=FILE, bytes=int(self.rng.integers(300)))
            for part in parts:
                getattr(self, part)(step)
        self.call("MPI_Finalize")

    def mark(self, edge, phase, line=1, thread=0):
        place = {"function": phase, "phase": phase, "file": "train.py", "line": line}
        number = self.number((edge, phase, line))
        self.call(f"phase_{edge}", place=place, tag=number, peer=7, thread=thread)
        self.delays.append((self.now, int(self.rng.integers(3000))))

    def reads(self, count):
        native = {"module": "/nowhere/libc.so", "build_id": "", "offset": 16}
        for _ in range(count):
            self.call("read", place=native, object=FILE, bytes=4096)

    def torch_job(self, steps, parts):
        self.notes.append({"torch": "2.0"})
        if "gpu" in parts:
            self.notes.append({"thread": 1, "serves": 0})
        backward = int("gpu" in parts)
        self.reads(20)
        for step in range(steps):
            self.now = max(self.now, step * STEP_NS)
            if "input" in parts:
                self.mark("begin", "input")
                self.reads(self.rng.choice([0, 2, 2, 2, 60]))
                self.mark("end", "input")
            self.mark("begin", "forward")
            self.reads(3 * (step == 0))
            self.mark("end", "forward")
            self.mark("begin", "backward")
            place = {"function": "backward"}
            number = self.number(WORLD)
            self.call(
                "all_reduce", thread=backward, place=place, object=WORLD, tag=number, request=1
            )
            self.call("wait", thread=backward, request=1)
            self.mark("end", "backward")
            if "optimizer" in parts:
                self.mark("begin", "optimizer")
                self.mark("end", "optimizer", line=1 + (step % 9 == 0))
            if step % 40 == 39:
                self.mark("begin", "checkpoint")
                self.reads(90)
                self.mark("end", "checkpoint")
        if "gpu" not in parts:
            self.delays.clear()


def _write(program, writer, rng, *, drops):
    """Flush at random moments, as the collector's writer does."""
    threads = {thread: np.array(rows) for thread, rows in program.rows.items()}
    delays = np.array(program.delays).reshape(-1, 2)
    before, lost, dropped, retries = 0, defaultdict(int), 0, 0
    while before <= program.now:
        now, parts = before + int(rng.integers(1, 12 * STEP_NS)), []
        is_dropped = drops and before > 0 and rng.random() < (0.5 if now > program.now else 0.05)
        for thread, rows in threads.items():
            own = rows[(rows[:, 2] > before) & (rows[:, 2] <= now)]
            writer.count(own[:, 0])
            if is_dropped:
                lost[thread] += len(own)
                dropped += len(own)
                continue
            size = int(rng.integers(5, 60))
            for at in range(0, len(own), size):
                columns = dict(zip(COLUMNS, own[at : at + size].T, strict=True))
                parts.append(calls_chunk(columns, thread, lost.pop(thread, 0)))
            time = np.sort(rng.integers(before + 1, now + 1, rng.integers(4 if thread == 0 else 2)))
            if len(time):
                counts = rng.integers(10**6, size=(2, len(time)))
                parts.append(timed_chunk("samples", time, counts, thread))
        moment = np.array([now])
        parts.append(timed_chunk("host", moment, [now // 7]))
        if len(own := delays[(delays[:, 0] > before) & (delays[:, 0] <= now)]):
            retries += int(rng.integers(3))
            parts.append(timed_chunk("device", own[:, 0], [own[:, 1]]))
            parts.append(timed_chunk("gpu", moment, [1400, retries]))
        if rng.random() < 0.2:
            parts.append(timed_chunk("pauses", moment, [5000, 2]))
            parts.append(timed_chunk("workers", moment, [1, 3]))
        losses = {"dropped_rows": dropped, "over_budget": True}
        drift_ns = int(1e5 * np.sin(now / 1e9))
        writer.append(b"".join(parts), now, drift_ns=drift_ns, complete=now > program.now, **losses)
        before = now


def record_random(folder, seed, *, torch=False, drops=False, parts=None):
    rng = np.random.default_rng(seed)
    size, steps = (
        int(rng.integers(2, 7)),
        int(rng.integers(80, 130) if torch else rng.integers(150, 250)),
    )
    choices = ("input", "optimizer", "gpu") if torch else MPI_PARTS
    if parts is None:
        parts = [each for each in rng.permutation(choices) if rng.random() < 0.6]
    Path(folder).mkdir()
    for rank in range(size):
        program = Program(rank, size, rng)
        (program.torch_job if torch else program.mpi_job)(steps, parts)
        skew_ns = rank // 4 * 3 * 10**9
        writer = RankWriter(folder, rank, size, skew_ns, OPERATIONS, program.notes)
        _write(program, writer, rng, drops=drops)
