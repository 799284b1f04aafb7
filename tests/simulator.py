"""Simulated jobs as event tables, with faults whose true cost is known."""

import heapq
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

PATTERNS = ("bsp", "stencil", "pipeline", "workers")
STAGES, MICROBATCHES, RANKS_A_HOST = 4, 2, 4
BYTES = 1e6


@dataclass
class Fault:
    category: str = "compute"  # or communication, io, or work: more of it, and declared
    ranks: tuple = (1,)  # None for all
    window: tuple = (0.4, 0.7)  # as shares of the steps
    factor: float = 2.0
    every: int = 1  # steps between spikes; 0 for a random tenth of the steps
    ramp: bool = False
    rotate: bool = False
    seed: int = 0

    def factors(self, steps, ranks):
        rng, step = np.random.default_rng(self.seed), np.arange(steps)
        low, high = (int(share * steps) for share in self.window)
        hit = (step >= low) & (step < high)
        hit &= (step - low) % self.every == 0 if self.every else rng.random(steps) < 0.1
        size = (self.factor - 1) * ((step - low) / (high - low) if self.ramp else 1)
        who, among = np.zeros((steps, ranks), bool), list(self.ranks or range(ranks))
        if self.rotate:
            who[step, rng.choice(among, steps)] = True
        else:
            who[:, among] = True
        return 1 + (hit * size)[:, None] * who


class Log:
    """Each rank's clock, and the rows so far."""

    def __init__(self, ranks):
        self.rank, self.now, self.rows = np.arange(ranks), np.zeros(ranks), []

    def add(self, step, name, kind, end, who=slice(None), **columns):
        times = {"start": self.now[who].copy(), "end": end}
        self.rows.append((name, kind, {"rank": self.rank[who], "step": step, **times, **columns}))
        self.now[who] = end

    def table(self):
        sizes = [len(columns["rank"]) for _, _, columns in self.rows]
        table = {}
        for index, name in enumerate(("name", "kind")):
            codes, values = pd.factorize(np.array([row[index] for row in self.rows], object))
            table[name] = pd.Series(values[np.repeat(codes, sizes)], dtype=object)
        names = sorted({name for _, _, columns in self.rows for name in columns})
        table |= {name: np.full(sum(sizes), np.nan) for name in names}
        for (_, _, columns), size, stop in zip(self.rows, sizes, np.cumsum(sizes), strict=True):
            for name, values in columns.items():
                table[name][stop - size : stop] = values
        for name in ("rank", "step"):
            if not np.isnan(table[name]).any():
                table[name] = table[name].astype(int)
        return pd.DataFrame(table)


@dataclass
class Simulation:
    pattern: str = "bsp"
    ranks: int = 8
    steps: int = 200
    seed: int = 0
    faults: tuple = ()
    compute_s: float = 0.03
    noise: float = 0.02
    heavy_tails: bool = False
    correlation: float = 0.0  # of each rank's noise with its noise in the step before
    shape: object = None  # steps -> the program's own factor on each step's compute
    work_spread: float = 0.0  # how much each rank's declared work varies from step to step
    stage_costs: tuple = (1,) * STAGES
    roles: bool = False  # whether the table says which stage a rank is
    skew_s: float = 0.0
    drift: float = 0.0

    def _durations(self):
        rng, size = np.random.default_rng(self.seed), (self.steps, self.ranks)

        def noisy(base, noise):
            draw = rng.standard_t(3, size) if self.heavy_tails else rng.standard_normal(size)
            draw = draw.clip(-40, 40)
            for step in range(1, self.steps if self.correlation else 0):
                fresh = np.sqrt(1 - self.correlation**2) * draw[step]
                draw[step] = self.correlation * draw[step - 1] + fresh
            return base * np.exp(noise * draw)

        times = {
            "compute": noisy(self.compute_s, self.noise) * rng.normal(1, 0.01, self.ranks),
            "communication": noisy(self.compute_s / 10, 2 * self.noise),
            "io": noisy(self.compute_s / 10, 2 * self.noise),
            "work": np.round(1000 * np.exp(self.work_spread * rng.standard_normal(size))),
        }
        if self.shape:
            times["compute"] *= self.shape(np.arange(self.steps))[:, None]
        for fault in self.faults:
            times[fault.category] *= fault.factors(*size)
        times["compute"] *= times["work"] / 1000
        if not (self.work_spread or any(fault.category == "work" for fault in self.faults)):
            times["work"] *= np.nan
        return times

    def _bsp(self, log, step, compute, wire, work):
        log.add(step, "solve", "compute", log.now + compute, work=work)
        log.add(step, "allreduce", "communication", log.now.max() + wire.max(), work=BYTES)

    def _stencil(self, log, step, compute, wire, work):
        """A ring of non-blocking halo exchanges."""
        log.add(step, "solve", "compute", log.now + compute, work=work)
        arrived = log.now.copy()
        requests = [(op, shift) for shift in (1, -1) for op in ("irecv", "isend")]
        for request, (op, shift) in enumerate(requests):
            peer = (log.rank + (shift if op == "isend" else -shift)) % self.ranks
            columns = {"peer": peer, "tag": shift, "request": request, "work": BYTES}
            log.add(step, op, "communication", log.now + 1e-6, **columns)
        for request, (op, shift) in enumerate(requests):
            direction = -shift if op == "isend" else shift
            link = np.maximum(wire, np.roll(wire, direction))
            done = np.maximum(arrived, np.roll(arrived, direction)) + link
            log.add(
                step, "wait", "communication", np.maximum(done, log.now + 1e-6), request=request
            )

    def _pipeline(self, log, step, compute, wire, work):
        """Copies of a pipeline. Each stage then sums its gradients with its copies."""
        stages = [log.rank[stage::STAGES] for stage in range(STAGES)]
        for _ in range(MICROBATCHES):
            for number, own in enumerate(stages):
                if number:
                    last = own - 1
                    both = np.maximum(log.now[last], log.now[own])
                    both += np.maximum(wire[last], wire[own]) / MICROBATCHES
                    log.add(step, "send", "communication", both, last, peer=own, work=BYTES)
                    log.add(step, "recv", "communication", both, own, peer=last, work=BYTES)
                time = compute[own] * self.stage_costs[number] / MICROBATCHES
                log.add(step, "solve", "compute", log.now[own] + time, own, work=work[own])
        for number, own in enumerate(stages):
            end = log.now[own].max() + np.median(wire[own]) / 10
            log.add(step, "allreduce", "communication", end, own, group=number, work=BYTES / 10)

    def _workers(self, times):
        """Rank 0 hands each task to the worker that is free first."""
        workers, service = self.ranks - 1, self.compute_s / self.ranks / 20
        free, manager, tasks = [(0.0, worker) for worker in range(1, self.ranks)], 0.0, []
        for task in range(self.steps * workers):
            (asked, worker), step = heapq.heappop(free), task // workers
            wire = max(times["communication"][step, [0, worker]]) / 2
            heard = max(manager, asked + wire)
            loaded = heard + service + wire + times["io"][step, worker]
            solved = loaded + times["compute"][step, worker]
            tasks.append((step, worker, manager, heard, asked, wire, loaded, solved))
            manager = heard + service
            heapq.heappush(free, (solved, worker))
        step, worker, idle, heard, asked, wire, loaded, solved = map(
            np.array, zip(*tasks, strict=True)
        )
        log, fed = Log(self.ranks), heard + service + wire

        def rows(name, kind, rank, start, end, **columns):
            columns |= {"rank": rank + 0 * worker, "step": step, "start": start, "end": end}
            log.rows.append((name, kind, columns))

        rows("recv", "communication", 0, idle, heard, peer=worker, work=1e3)
        rows("choose", "compute", 0, heard, heard + service / 2)
        rows(
            "send", "communication", 0, heard + service / 2, heard + service, peer=worker, work=1e3
        )
        rows("send", "communication", worker, asked, asked + 1e-6, peer=0, work=1e3)
        rows("recv", "communication", worker, asked + 1e-6, fed, peer=0, work=1e3)
        rows("load", "io", worker, fed, loaded, work=BYTES)
        rows("solve", "compute", worker, loaded, solved, work=times["work"][step, worker])
        log.now[:] = solved.max()
        return log

    def _run(self):
        times = self._durations()
        if self.pattern == "workers":
            return self._workers(times)
        log, advance = Log(self.ranks), getattr(self, f"_{self.pattern}")
        for step in range(self.steps):
            log.add(step, "load", "io", log.now + times["io"][step], work=BYTES)
            advance(
                log, step, *(times[name][step] for name in ("compute", "communication", "work"))
            )
        return log

    def wall_s(self):
        return self._run().now.max()

    def true_loss(self, fault=None):
        """What the job would gain without one of its faults, or without all."""
        rest = tuple(each for each in self.faults if fault is not None and each is not fault)
        return self.wall_s() - replace(self, faults=rest).wall_s()

    def table(self):
        table = self._run().table()
        rank, rng = table["rank"].to_numpy(), np.random.default_rng(self.seed + 1)
        host = rank // RANKS_A_HOST
        offset = rng.uniform(-self.skew_s, self.skew_s, self.ranks)[host]
        rate = 1 + rng.uniform(-self.drift, self.drift, self.ranks)[host]
        table["host"] = pd.Categorical.from_codes(host, [f"node{n}" for n in range(host.max() + 1)])
        if self.roles:
            table["role"] = rank % STAGES
        return table.assign(start=table.start * rate + offset, end=table.end * rate + offset)
