"""Recognizes Darshan logs. This module works without the `darshan` package."""

from __future__ import annotations

from pathlib import Path

from ...errors import InputError
from ..catalog import Catalog
from ..isolation import read_isolated
from ..reader import Head, Reader, Request

MAGIC = 6567223


def _is_log(head: Head) -> bool:
    return head.data[8:16] in (MAGIC.to_bytes(8, "little"), MAGIC.to_bytes(8, "big"))


def _open(paths: list[Path], request: Request) -> Catalog:
    if paths[1:]:
        raise InputError(f"{paths[0]} and {paths[1]} are different jobs; give one of them")
    return Catalog.of(read_isolated("darshan", f"{__package__}.log", paths[0], request.warnings))


DARSHAN_LOGS = Reader("a Darshan log", _is_log, _open)
