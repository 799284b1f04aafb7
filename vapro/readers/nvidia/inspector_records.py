"""Parses the JSON that NCCL's Inspector plugin writes: one record for each finished operation."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import pandas as pd

from ...errors import InputError
from ..reader import MAX_RANKS
from ..text import text_parts

Microseconds = Annotated[float, msgspec.Meta(ge=0, lt=1e16)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
Place = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANKS)]
RECORD_START = re.compile(r'(?=\{\s*"(?:header|metadata|coll_perf|p2p_perf|dump_stats)"\s*:)')
# Far more than a record with every channel's events.
MAX_RECORD_SIZE = 1 << 22
COLUMNS = ["host", "pid", "group", "place", "group_size", "op", "number", "work", "duration"]
COLUMNS += ["noticed", "is_written", "is_message"]


class Communicator(msgspec.Struct, gc=False):
    id: str
    rank: Place
    n_ranks: Place


class Metadata(msgspec.Struct, gc=False):
    dump_timestamp_us: Microseconds
    hostname: str = ""
    pid: Count = 0


class Channel(msgspec.Struct, gc=False):
    kernel_stop_ts: Microseconds = 0


class Trace(msgspec.Struct, gc=False):
    kernel_events: list[Channel] = []


class Collective(msgspec.Struct, gc=False):
    name: str = msgspec.field(name="coll")
    number: Count = msgspec.field(name="coll_sn")
    length_us: Microseconds = msgspec.field(name="coll_exec_time_us")
    size: Count = msgspec.field(name="coll_msg_size_bytes", default=0)
    event_trace_ts: Trace | None = None


class Message(msgspec.Struct, gc=False):
    name: str = msgspec.field(name="p2p")
    number: Count = msgspec.field(name="p2p_sn")
    length_us: Microseconds = msgspec.field(name="p2p_exec_time_us")
    size: Count = msgspec.field(name="p2p_msg_size_bytes", default=0)
    event_trace_ts: Trace | None = None


class Record(msgspec.Struct, gc=False):
    header: Communicator
    metadata: Metadata
    coll_perf: Collective | None = None
    p2p_perf: Message | None = None


def _texts(path: Path, warnings: list[str]) -> Iterator[list[str]]:
    """Each record's text. It is one line, unless a tool such as jq has laid it out anew."""
    rest = ""
    for part in text_parts(path, warnings):
        *texts, rest = RECORD_START.split(rest + part)
        if len(rest) > MAX_RECORD_SIZE:
            raise InputError(
                f"{path}: no record ends within 4 MB; give the file exactly as NCCL Inspector "
                "wrote it"
            )
        yield texts
    yield [rest]


def read_records(path: Path, warnings: list[str]) -> pd.DataFrame:
    """`place` is the rank in the group, and `noticed` the Unix time at which the row was over.

    Where `is_written`, that is only when its record was written.
    """
    decoder, tables = msgspec.json.Decoder(Record, strict=False), []
    unreadable, reason = 0, "it has none"
    for texts in _texts(path, warnings):
        rows = []
        for text in texts:
            if not RECORD_START.match(text):
                continue
            try:
                record = decoder.decode(text[: text.rfind("}") + 1])
            except (msgspec.DecodeError, RecursionError) as error:
                unreadable, reason = unreadable + 1, str(error)[:100]
                continue
            if not (call := record.coll_perf or record.p2p_perf):
                continue
            group, process = record.header, record.metadata
            channels = call.event_trace_ts.kernel_events if call.event_trace_ts else []
            stop_us = max((each.kernel_stop_ts for each in channels), default=0)
            noticed = (stop_us or process.dump_timestamp_us) / 1e6
            whose = process.hostname, process.pid, group.id, group.rank, group.n_ranks
            what = call.name, call.number, call.size, call.length_us / 1e6
            rows.append((*whose, *what, noticed, not stop_us, record.coll_perf is None))
        if rows:
            tables.append(pd.DataFrame(rows, columns=COLUMNS))
    if not tables:
        warnings.append(f"{path.name} has no readable collective ({reason}), and was left out.")
        return pd.DataFrame(columns=COLUMNS)
    if unreadable:
        warnings.append(
            f"{unreadable:,} records of {path.name} are cut short or damaged, and were left out."
        )
    return pd.concat(tables, ignore_index=True)
