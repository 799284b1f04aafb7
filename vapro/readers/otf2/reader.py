"""Recognizes OTF2 traces. This module works without the `otf2` package."""

from __future__ import annotations

from pathlib import Path

from ...errors import InputError
from ..catalog import Catalog
from ..isolation import read_isolated
from ..reader import Head, Reader, Request


def _is_anchor(head: Head) -> bool:
    return head.data[2:7] == b"OTF2\0"


def _open(paths: list[Path], request: Request) -> Catalog:
    if paths[1:]:
        raise InputError(f"{paths[0]} and {paths[1]} are different jobs; give one of them")
    (job,) = read_isolated("otf2", f"{__package__}.trace", paths)
    return Catalog.of(job)


OTF2_TRACES = Reader("an OTF2 trace", _is_anchor, _open)
