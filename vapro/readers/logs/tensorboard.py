"""Reads TensorBoard's event files. When a scalar was written tells how long its steps took."""

from __future__ import annotations

import re
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job

from ...errors import InputError, printable
from ..catalog import Catalog, Entry
from ..progress import each_file
from ..reader import Head, Reader, Request
from ..text import byte_parts
from .application import EVALUATION, Application
from .job import LoggedJob, entries_of
from .launches import assemble
from .lines import NO_RANK
from .order import usual_gap
from .reader import catalog_of
from .scan import Found

HEADER, CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
MAX_RECORD = 1 << 28
EVALUATION_TAG = re.compile(r"(?i)(?<![a-z])(e?val(id|idation|uation)?|test)(?![a-z])")
# Scalars that follow each other more closely than this were written afterwards, all at once.
MIN_INTERVAL_S = 1e-3
# The fields of TensorBoard's Event message that are read.
SCHEMA = """
name: "event.proto"
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE label: LABEL_OPTIONAL }
  field { name: "step" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "summary" number: 5 type_name: "Summary" label: LABEL_OPTIONAL }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 type_name: "Value" label: LABEL_REPEATED }
}
message_type {
  name: "Value"
  field { name: "tag" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
}
"""


@cache
def _event_class() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def _checksum(data: bytes) -> int:
    """CRC-32C, masked as the format asks."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _records(path: Path, warnings: list[str]) -> Iterator[bytes]:
    data = bytearray()
    damaged = f"{path.name} is cut short or damaged. Only its readable part was used."
    for part in byte_parts(path, warnings):
        data += part
        while len(data) >= HEADER.size:
            length, checksum = HEADER.unpack_from(data)
            if checksum != _checksum(bytes(data[:8])) or length > MAX_RECORD:
                warnings.append(damaged)
                return
            end = HEADER.size + length
            if len(data) < end + CHECKSUM.size:
                break
            record = bytes(data[HEADER.size : end])
            if CHECKSUM.unpack_from(data, end)[0] != _checksum(record):
                warnings.append(damaged)
                return
            del data[: end + CHECKSUM.size]
            yield record
    if data and damaged not in warnings:
        warnings.append(damaged)


def _tags(path: Path, warnings: list[str]) -> dict[str, pd.DataFrame]:
    """For each tag, the `line` (its record's number), `step` and `timestamp` of each value."""
    from google.protobuf.message import DecodeError

    found: dict[bytes, array[float]] = defaultdict(lambda: array("d"))
    parse = _event_class().FromString
    for number, record in enumerate(_records(path, warnings), 1):
        try:
            event = parse(record)
        except DecodeError:
            raise InputError(
                f"{path}: record {number} is not a TensorBoard event; check the file"
            ) from None
        for value in event.summary.value:
            found[value.tag].extend((number, event.step, event.wall_time))
    return {
        tag.decode(errors="replace"): pd.DataFrame(
            np.reshape(rows, (-1, 3)), columns=["line", "step", "timestamp"]
        ).astype({"line": np.int64})
        for tag, rows in found.items()
    }


def _unjudged(read: Callable[[], Job]) -> Job:
    job = read()
    note = "Its scalars seem to have been written all at once, so their times were not judged."
    if isinstance(job, LoggedJob):
        job.has_true_times = False
    return replace(job, size=1, warnings=[note, *job.warnings])


def _entries(path: Path) -> list[Entry]:
    notes: list[str] = []
    tags = _tags(path, notes)
    evaluations = [tag for tag in tags if EVALUATION_TAG.search(tag)]
    training = [tag for tag in tags if tag not in evaluations] or evaluations
    if not training:
        empty = Application("TensorBoard", without_times="It holds no scalars.")
        return entries_of(path, assemble([], empty), notes)
    # Some programs write each scalar a second time, against samples or tokens.
    counts = {tag: tags[tag].step.nunique() for tag in training}
    frequent = [tag for tag, count in counts.items() if count >= 0.9 * max(counts.values())]
    main = min(frequent, key=lambda tag: (usual_gap(tags[tag].step.to_numpy()), -counts[tag]))
    points = tags[main].assign(rank=NO_RANK)
    # Those that are written with every step mark nothing.
    lines = [tags[tag].line for tag in evaluations if len(tags[tag]) < len(points) / 2]
    marks = pd.DataFrame({"line": np.sort(np.concatenate([points.line[:0], *lines]))})
    application = Application(
        "TensorBoard",
        note=f"The step times come from the moments at which '{printable(main[:80])}' was written.",
        without_times="It has fewer than two steps.",
    )
    found = Found(points, marks.assign(rank=NO_RANK, name=EVALUATION))
    entries = entries_of(path, assemble([found], application), notes)
    if points.timestamp.diff().median() < MIN_INTERVAL_S:
        return [replace(each, read=partial(_unjudged, each.read)) for each in entries]
    return entries


def _owns(head: Head) -> bool:
    if len(head.data) < HEADER.size:
        return False
    return bool(HEADER.unpack_from(head.data)[1] == _checksum(head.data[:8]))


def _open(paths: list[Path], request: Request) -> Catalog:
    entries = [entry for path in each_file(paths) for entry in _entries(path)]
    return catalog_of([each for each in entries if each.size] or entries, len(paths))


EVENT_FILES = Reader("a TensorBoard event file", _owns, _open, has_launches=True, gives_way=True)
