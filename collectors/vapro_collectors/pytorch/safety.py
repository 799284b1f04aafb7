"""Keeps the collector's own failures away from the job."""

from __future__ import annotations

import contextlib
import json
import os

from .. import native

# What is not recorded, and why.
_lost: dict[str, str] = {}
_recording = False


def fields(**values: object) -> bytes:
    """JSON fields, each after a comma."""
    return b"," + json.dumps(values, separators=(",", ":")).encode()[1:-1]


def _tell(first: bool) -> None:
    native.describe(fields(unrecorded=_lost)[1:])
    if first and os.environ.get("RANK", "0") == "0":
        part, reason = next(iter(_lost.items()))
        with contextlib.suppress(OSError):
            os.write(
                2, f"vapro: {part} are not fully recorded with this torch: {reason}\n".encode()
            )


def give_up(part: str, error: BaseException) -> None:
    """Warn once. Other failures only add to the report."""
    if part not in _lost:
        _lost[part] = ascii(error)[:100]
        if _recording:
            _tell(len(_lost) == 1)


def start_telling() -> None:
    """Only ranks warn: launchers and workers import torch too."""
    global _recording
    _recording = True
    if _lost:
        _tell(True)
