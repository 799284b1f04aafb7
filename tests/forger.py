"""Writes recordings of simulated jobs, for more ranks and time than one machine can run."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vapro.readers import chunks

SLOT_BYTES, CHUNK_ROWS, UNIX_NS = 512, 1024, 1_800_000_000 * 10**9
TABLES = {
    "calls": "site gap duration bytes object peer tag request count",
    "samples": "time cpu_ns runqueue_ns",
    "clock": "time monotonic_ns realtime_ns",
    "host": "time throttled_ns",
}
OPERATIONS = [
    ["MPI_Init", "init", "blocking"],
    ["read", "io", "blocking"],
    ["MPI_Allreduce", "all", "blocking"],
    ["MPI_Finalize", "finalize", "blocking"],
]
INIT, READ, ALLREDUCE, FINALIZE = range(1, 5)
WORLD, FILE = 1, 2


def chunk(kind, payload):
    padded = payload + bytes(-len(payload) % 8)
    total = int(np.frombuffer(padded, "<u8").sum()) + kind + (len(payload) << 32)
    return chunks.CHUNK.pack(kind, len(payload), ~total % 2**64) + padded


def note(**fields):
    return chunk(chunks.NOTE, json.dumps(fields).encode())


def table(name, origin, columns):
    rows = max(np.size(each) for each in columns)
    parts = [chunks.TABLE_HEADER.pack(list(TABLES).index(name), len(columns), 0, rows, 0, origin)]
    for column in columns:
        if np.ndim(column) == 0:
            parts.append(struct.pack("<BBHQ", 0, 8, 0, column))
        else:
            packed = column.astype(np.min_scalar_type(column.max()))
            parts += [struct.pack("<BBH", packed.itemsize, packed.itemsize, 0), packed.tobytes()]
    return chunk(chunks.TABLE, b"".join(parts))


class RankWriter:
    """Times are nanoseconds on the rank's clock, which is `skew_ns` off."""

    def __init__(self, folder, rank, size, skew_ns=0):
        self.path, self.skew_ns = Path(folder) / f"rank-{rank:05}.vapro", skew_ns
        self.counts, self.beats = np.zeros(len(OPERATIONS) + 1, np.int64), 0
        facts = {"process": rank, "program": "forged", "host": f"node{rank // 4}", "launch": {}}
        facts |= {"environment": {}, "ticks_per_ms": 10**6, "has_runqueue": True}
        tables = [{"name": name, "columns": each.split()} for name, each in TABLES.items()]
        self.path.write_bytes(
            chunks.PREAMBLE.pack(chunks.MAGIC, 1, SLOT_BYTES)
            + bytes(2 * SLOT_BYTES)
            + note(**facts, tables=tables, operations=OPERATIONS)
            + note(world_rank=rank, world_size=size)
            + b"".join(note(site=n + 1, op=n, function=op[0]) for n, op in enumerate(OPERATIONS))
            + note(object=WORLD, group="2", rank=rank, size=size)
            + note(object=FILE, path="input")
            + self._clock(0)
        )

    def _clock(self, now):
        return table("clock", now, [0, now, now + UNIX_NS + self.skew_ns])

    def add(self, site, start, end, tag, now, *, complete=False, open_calls=()):
        """Append calls, and say that the process was alive at `now`."""
        parts = []
        for at in range(0, len(site), CHUNK_ROWS):
            own, begin, stop, number = (c[at : at + CHUNK_ROWS] for c in (site, start, end, tag))
            gap = begin - np.append(begin[0], stop[:-1])
            objects = np.where(own == READ, FILE, WORLD)
            columns = [own, gap, stop - begin, 4096, objects, 0, number, 0, 0]
            parts.append(table("calls", begin[0], columns))
        self.counts += np.bincount(site, minlength=len(self.counts))
        self.beats += 1
        with self.path.open("r+b") as file:
            file.seek(0, 2)
            file.write(b"".join(parts) + self._clock(now))
            beat = {"beat": self.beats, "time": now, "monotonic_ns": now, "length": file.tell()}
            beat |= {"complete": complete, "open_calls": open_calls}
            beat["counts"] = [[n, int(count)] for n, count in enumerate(self.counts[1:]) if count]
            file.seek(chunks.PREAMBLE.size + self.beats % 2 * SLOT_BYTES)
            file.write(chunk(chunks.HEARTBEAT, json.dumps(beat).encode()))


@dataclass
class LongJob:
    """A simulation's bulk-synchronous job, worked out rank by rank. Each step reads, computes and
    sums, and a recording has two events for it, a table three."""

    simulation: object

    def __post_init__(self):
        times = self.simulation._durations()
        self.io, self.compute = ((times[n].T * 1e9).astype(np.int64) for n in ("io", "compute"))
        wire = (times["communication"].max(axis=1) * 1e9).astype(np.int64)
        self.ends = 10**6 + np.cumsum((self.io + self.compute).max(axis=0) + wire)
        self.begins = np.append(10**6, self.ends[:-1])

    def calls(self, rank):
        steps, loaded = np.arange(1, len(self.ends) + 1), self.begins + self.io[rank]

        def column(first, read, reduce, last):
            both = np.column_stack(np.broadcast_arrays(read, reduce, steps)[:2])
            return np.concatenate([[first], both.ravel(), [last]])

        return (
            column(INIT, READ, ALLREDUCE, FINALIZE),
            column(0, self.begins, loaded + self.compute[rank], self.ends[-1]),
            column(10**6, loaded, self.ends, self.ends[-1] + 1000),
            column(0, 0, steps, 0),
        )

    def writers(self, folder):
        Path(folder).mkdir(exist_ok=True)
        ranks, skew = self.simulation.ranks, self.simulation.skew_s * 1e9
        skews = np.random.default_rng(0).uniform(-skew, skew, ranks).astype(np.int64).tolist()
        return (RankWriter(folder, rank, ranks, skews[rank // 4]) for rank in range(ranks))

    def record(self, folder):
        for rank, writer in enumerate(self.writers(folder)):
            writer.add(*self.calls(rank), int(self.ends[-1]) + 2000, complete=True)

    def stream(self, folder, tick_s=0.5):
        """Write as the collector does, and yield the time after each tick."""
        ranks = [(writer, self.calls(rank)) for rank, writer in enumerate(self.writers(folder))]
        tick, last = int(tick_s * 1e9), int(self.ends[-1]) + 1000
        for now in range(tick, last + tick + 1, tick):
            for writer, calls in ranks:
                low, high = np.searchsorted(calls[2], (now - tick, now), "right")
                writer.add(*(each[low:high] for each in calls), now, complete=now >= last)
            yield now / 1e9

    def rows(self, ranks):
        """An event table for some of the ranks."""
        loaded = self.begins + self.io[ranks]
        edges = np.broadcast_arrays(self.begins, loaded, loaded + self.compute[ranks], self.ends)
        edges, size = np.stack(edges, axis=2) / 1e9, 3 * len(self.ends)
        turn, rank = np.tile(np.arange(3, dtype=np.int8), loaded.size), np.repeat(ranks, size)
        hosts = [f"node{n}" for n in range(len(self.io) // 4 + 1)]
        columns = {
            "rank": rank,
            "step": np.tile(np.arange(size) // 3, len(ranks)),
            "name": pd.Categorical.from_codes(turn, ["load", "solve", "allreduce"]),
            "kind": pd.Categorical.from_codes(turn, ["io", "compute", "communication"]),
            "host": pd.Categorical.from_codes(rank // 4, hosts),
        }
        return pd.DataFrame(
            columns | {"start": edges[..., :3].ravel(), "end": edges[..., 1:].ravel()}
        )

    def write_parquet(self, path):
        import pyarrow as pa
        import pyarrow.parquet as pq

        ranks = np.arange(len(self.io))
        groups = np.array_split(ranks, min(max(3 * self.io.size // 10**6, 1), len(ranks)))
        with pq.ParquetWriter(path, pa.Table.from_pandas(self.rows(ranks[:1])).schema) as file:
            for own in groups:
                file.write_table(pa.Table.from_pandas(self.rows(own)))
