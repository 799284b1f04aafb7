"""Writes recordings of simulated jobs, for more ranks and time than one machine can run."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vapro.readers.recording import chunks

SLOT_BYTES, CHUNK_ROWS, UNIX_NS = 512, 1024, 1_800_000_000 * 10**9
TABLES = {
    "calls": "site gap duration bytes object peer tag request count",
    "samples": "time cpu_ns runqueue_ns",
    "clock": "time monotonic_ns realtime_ns",
    "host": "time throttled_ns",
    "pauses": "time duration_ns generation",
    "workers": "time batches reads",
    "device": "time delay_ns",
    "gpu": "time clock_mhz allocator_retries",
}
OPERATIONS = [
    ["MPI_Init", "init", "blocking"],
    ["read", "io", "blocking"],
    ["MPI_Allreduce", "all", "blocking"],
    ["MPI_Finalize", "finalize", "blocking"],
    ["MPI_Irecv", "recv", "nonblocking"],
    ["MPI_Isend", "send", "nonblocking"],
    ["MPI_Waitall", "complete", "blocking"],
]
INIT, READ, ALLREDUCE, FINALIZE, IRECV, ISEND, WAITALL = range(1, 8)
WORLD, FILE = 1, 2
FIRST_PEER = 2


def chunk(kind, payload):
    padded = payload + bytes(-len(payload) % 8)
    total = int(np.frombuffer(padded, "<u8").sum()) + kind + (len(payload) << 32)
    return chunks.CHUNK.pack(kind, len(payload), ~total % 2**64) + padded


def note(**fields):
    return chunk(chunks.NOTE, json.dumps(fields).encode())


def packed(column):
    """As the collector does: one value for all, or narrow ones with a few outliers."""
    column = np.asarray(column, np.uint64)
    if column.ndim == 0 or column.min() == column.max():
        return struct.pack("<BBHQ", 0, 8, 0, column.max())
    wide = np.min_scalar_type(column.max())
    narrow = np.dtype(f"<u{max(wide.itemsize // 2, 1)}")
    places = np.flatnonzero(column > np.iinfo(narrow).max)
    if len(places) > len(column) // 8:
        narrow, places = wide, places[:0]
    header = struct.pack("<BBH", narrow.itemsize, wide.itemsize, len(places))
    parts = column.astype(narrow), places.astype("<u2"), column[places].astype(wide)
    return header + b"".join(part.tobytes() for part in parts)


def table(name, origin, columns, thread=0, lost=0):
    rows, number = max(np.size(each) for each in columns), list(TABLES).index(name)
    header = chunks.TABLE_HEADER.pack(number, len(columns), thread, rows, lost, origin)
    return chunk(chunks.TABLE, header + b"".join(map(packed, columns)))


def calls_chunk(rows, thread=0, lost=0):
    """`rows` has `site`, `start` and `end`, and any of the other columns."""
    start, end = rows["start"], rows["end"]
    times = {"gap": start - np.append(start[0], end[:-1]), "duration": end - start}
    columns = [(rows | times).get(name, 0) for name in TABLES["calls"].split()]
    return table("calls", start[0], columns, thread, lost)


def timed_chunk(name, time, columns, thread=0):
    return table(name, time[0], [np.diff(time, prepend=time[0]), *columns], thread)


class RankWriter:
    """Times are nanoseconds on the rank's clock, which is `skew_ns` off."""

    def __init__(self, folder, rank, size, skew_ns=0, operations=OPERATIONS, notes=None):
        """Without `notes` on its sites, each operation has one."""
        self.path, self.skew_ns = Path(folder) / f"rank-{rank:05}.vapro", skew_ns
        self.counts, self.beats = np.zeros(len(operations), np.int64), 0
        facts = {"process": rank, "program": "forged", "host": f"node{rank // 4}", "launch": {}}
        facts |= {"environment": {}, "ticks_per_ms": 10**6, "has_runqueue": True}
        tables = [{"name": name, "columns": each.split()} for name, each in TABLES.items()]
        if notes is None:
            notes = [{"site": n + 1, "op": n, "function": op[0]} for n, op in enumerate(operations)]
        self.op_of_site = np.array([0, *(each["op"] for each in notes if "site" in each)])
        self.path.write_bytes(
            chunks.PREAMBLE.pack(chunks.MAGIC, 1, SLOT_BYTES)
            + bytes(2 * SLOT_BYTES)
            + note(**facts, tables=tables, operations=operations)
            + note(world_rank=rank, world_size=size)
            + b"".join(note(**each) for each in notes)
            + note(object=WORLD, group="2", rank=rank, size=size)
            + note(object=FILE, path="input")
            + self._clock(0)
        )

    def _clock(self, now, drift_ns=0):
        return table("clock", now, [0, now + drift_ns, now + drift_ns + UNIX_NS + self.skew_ns])

    def count(self, site):
        self.counts += np.bincount(self.op_of_site[site[site > 0]], minlength=len(self.counts))

    def append(self, data, now, *, drift_ns=0, **heartbeat):
        """Append chunks, and say that the process was alive at `now`."""
        self.beats += 1
        with self.path.open("r+b") as file:
            file.seek(0, 2)
            file.write(data + self._clock(now, drift_ns))
            beat = {"beat": self.beats, "time": now, "monotonic_ns": now + drift_ns}
            beat |= {"length": file.tell(), "complete": False, "open_calls": ()} | heartbeat
            beat["counts"] = [[n, int(count)] for n, count in enumerate(self.counts) if count]
            file.seek(chunks.PREAMBLE.size + self.beats % 2 * SLOT_BYTES)
            file.write(chunk(chunks.HEARTBEAT, json.dumps(beat).encode()))

    def add(self, site, start, end, tag, now, *, complete=False, open_calls=(), **columns):
        """Append calls, and say that the process was alive at `now`."""
        rows = {"site": site, "start": start, "end": end, "tag": tag, **columns}
        rows["object"] = np.where(site == READ, FILE, WORLD)
        parts = [
            calls_chunk(
                {name: c[at : at + CHUNK_ROWS] for name, c in rows.items()} | {"bytes": 4096}
            )
            for at in range(0, len(site), CHUNK_ROWS)
        ]
        self.count(site)
        self.append(b"".join(parts), now, complete=complete, open_calls=open_calls)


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


@dataclass
class LongStencil:
    """A ring of non-blocking halo exchanges, without any collective. Each step reads, computes,
    posts four requests and waits for them all, which makes six events."""

    simulation: object
    EVENTS_A_STEP = 6
    POST_NS = 1000
    writers = LongJob.writers

    def __post_init__(self):
        times = self.simulation._durations()
        self.io, self.compute, wire = (
            (times[name] * 1e9).astype(np.int64) for name in ("io", "compute", "communication")
        )
        self.edges = np.full((len(wire) + 1, self.simulation.ranks), 10**6)
        for step, link in enumerate(wire):
            posted = self.edges[step] + self.io[step] + self.compute[step] + 4 * self.POST_NS
            arrived = np.maximum(posted, np.maximum(np.roll(posted, 1), np.roll(posted, -1)))
            self.edges[step + 1] = arrived + link
        self.ends = self.edges[1:].max(axis=1)

    def calls(self, rank):
        begin, end = self.edges[:-1, rank], self.edges[1:, rank]
        loaded = begin + self.io[:, rank]
        posts = [loaded + self.compute[:, rank] + n * self.POST_NS for n in range(5)]
        left, right = ((rank + n) % self.simulation.ranks + FIRST_PEER for n in (-1, 1))

        def column(first, step, last):
            rows = np.column_stack(np.broadcast_arrays(*step, begin)[:-1])
            return np.concatenate([[first], rows.ravel(), [last]])

        return {
            "site": column(INIT, [READ, IRECV, ISEND, IRECV, ISEND, WAITALL, 0, 0, 0], FINALIZE),
            "start": column(0, [begin, *posts, end, end, end], end[-1]),
            "end": column(10**6, [loaded, *posts[1:], end, end, end, end], end[-1] + 1000),
            "tag": column(0, [0, 1, 1, 2, 2, 0, 0, 0, 0], 0),
            "peer": column(0, [0, left, right, right, left, 0, 0, 0, 0], 0),
            "request": column(0, [0, 1, 2, 3, 4, 1, 2, 3, 4], 0),
        }

    def record(self, folder):
        for rank, writer in enumerate(self.writers(folder)):
            writer.add(**self.calls(rank), now=int(self.ends[-1]) + 2000, complete=True)
