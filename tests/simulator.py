"""Simulated jobs as event tables, with faults whose true cost is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass
class Fault:
    category: str = "compute"
    ranks: tuple = (1,)  # None for all
    window: tuple = (0.4, 0.7)  # as shares of the steps
    factor: float = 2.0
    every: int = 1  # steps between spikes; 0 for a random tenth of the steps
    ramp: bool = False
    rotate: bool = False

    def factors(self, steps, ranks, rng):
        step = np.arange(steps)
        low, high = (int(share * steps) for share in self.window)
        hit = (step >= low) & (step < high)
        hit &= (step - low) % self.every == 0 if self.every else rng.random(steps) < 0.1
        size = (self.factor - 1) * ((step - low) / (high - low) if self.ramp else 1)
        who = np.zeros((steps, ranks), bool)
        if self.rotate:
            who[step, rng.integers(ranks, size=steps)] = True
        else:
            who[:, slice(None) if self.ranks is None else list(self.ranks)] = True
        return 1 + (hit * size)[:, None] * who


@dataclass
class Simulation:
    pattern: str = "bsp"  # or stencil, pipeline
    ranks: int = 8
    steps: int = 200
    seed: int = 0
    faults: tuple = ()
    compute_s: float = 0.03
    noise: float = 0.02
    heavy_tails: bool = False
    shape: object = None  # steps -> the program's own factor on each step's compute
    skew_s: float = 0.0
    drift: float = 0.0

    def _durations(self, faults):
        rng = np.random.default_rng(self.seed)
        size = (self.steps, self.ranks)

        def noisy(base, noise):
            draw = rng.standard_t(3, size) if self.heavy_tails else rng.standard_normal(size)
            return base * np.exp(noise * draw.clip(-40, 40))

        times = {
            "compute": noisy(self.compute_s, self.noise) * rng.normal(1, 0.01, self.ranks),
            "communication": noisy(self.compute_s / 10, 2 * self.noise),
            "io": noisy(self.compute_s / 10, 2 * self.noise),
        }
        if self.shape:
            times["compute"] *= self.shape(np.arange(self.steps))[:, None]
        for fault in faults:
            times[fault.category] *= fault.factors(*size, rng)
        return times

    def _run(self, faults):
        times, rank, rows = self._durations(faults), np.arange(self.ranks), []
        now = np.zeros(self.ranks)

        def add(step, name, kind, end, who=rank, **extra):
            end = np.broadcast_to(end, np.shape(who)).copy()
            rows.append((step, name, kind, who, now[who].copy(), end, extra))
            now[who] = end

        for step in range(self.steps):
            wire = times["communication"][step]
            add(step, "load", "io", now + times["io"][step], work=1e6)
            if self.pattern == "pipeline":
                for stage in rank[:, None]:
                    if stage:
                        before = stage - 1
                        sent = now[before]
                        both = np.maximum(sent, now[stage]) + np.maximum(wire[stage], wire[before])
                        add(step, "send", "communication", both, before, peer=stage, work=1e6)
                        add(step, "recv", "communication", both, stage, peer=before, work=1e6)
                    add(step, "solve", "compute", now[stage] + times["compute"][step][stage], stage)
                continue
            add(step, "solve", "compute", now + times["compute"][step])
            if self.pattern == "bsp":
                add(step, "allreduce", "communication", now.max() + wire.max(), work=1e6)
                continue
            arrived = now.copy()
            for shift in (1, -1):
                for op in ("irecv", "isend"):
                    peer = (rank + (shift if op == "isend" else -shift)) % self.ranks
                    options = {"peer": peer, "tag": shift, "request": f"{op}{shift}", "work": 1e6}
                    add(step, op, "communication", now + 1e-6, **options)
            for shift in (1, -1):
                for op in ("irecv", "isend"):
                    direction = -shift if op == "isend" else shift
                    link = np.maximum(wire, np.roll(wire, direction))
                    done = np.maximum(arrived, np.roll(arrived, direction)) + link
                    end = np.maximum(done, now + 1e-6)
                    add(step, "wait", "communication", end, request=f"{op}{shift}")
        return rows, now.max()

    def true_loss(self):
        return self._run(self.faults)[1] - self._run(())[1]

    def table(self):
        rows, _ = self._run(self.faults)
        sizes = [len(row[3]) for row in rows]
        columns = {
            name: np.repeat([row[i] for row in rows], sizes)
            for i, name in enumerate(("step", "name", "kind"))
        }
        for i, name in enumerate(("rank", "start", "end"), 3):
            columns[name] = np.concatenate([row[i] for row in rows])
        for name in {key for row in rows for key in row[6]}:
            parts = (np.broadcast_to(row[6].get(name), len(row[3])) for row in rows)
            columns[name] = np.concatenate([part.astype(object) for part in parts])
        table = pd.DataFrame(columns)
        rng = np.random.default_rng(self.seed + 1)
        offset = rng.uniform(-self.skew_s, self.skew_s, self.ranks)[table["rank"]]
        rate = 1 + rng.uniform(-self.drift, self.drift, self.ranks)[table["rank"]]
        return table.assign(start=table.start * rate + offset, end=table.end * rate + offset)
