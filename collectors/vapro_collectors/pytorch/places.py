"""Finds the line of the user's program that a call came from."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from .. import native
from .safety import fields

HIDDEN, LIBRARY, USER = range(1, 4)
_HIDDEN_FOLDERS = (
    os.path.dirname(torch.__file__ or "") + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
MAX_PLACES = 5000


class Place:
    """A line, with the sites defined on it so far."""

    def __init__(self, function: str, description: dict[str, object]) -> None:
        self.function, self._description = function, description
        self.sites: dict[object, Any] = {}

    def site(self, operation: str, label: str = "", phase: str = "") -> int:
        extra = {"phase": phase} if phase else {}
        described = fields(function=(label or self.function)[:200], **self._description, **extra)
        return native.site(operation.encode(), described)


NOWHERE = Place("", {})
_owners: dict[str, int] = {}
_places: dict[tuple[int, ...], Place] = {}
# Keys hold the addresses of code objects, which must therefore stay in use.
_kept: list[CodeType] = []


def _owner(file: str) -> int:
    generated = file.startswith("<") and file not in ("<string>", "<stdin>")
    if generated or file.startswith(_HIDDEN_FOLDERS) or "torchinductor_" in file:
        owner = HIDDEN
    elif "site-packages" in file or "dist-packages" in file:
        owner = LIBRARY
    else:
        owner = HIDDEN if file.startswith(_STANDARD_LIBRARY) else USER
    _owners[file] = owner
    return owner


def _define(user: FrameType, inner: FrameType) -> Place:
    _kept.extend((user.f_code, inner.f_code))
    described: dict[str, object] = {"file": user.f_code.co_filename[-200:], "line": user.f_lineno}
    if inner is not user:
        described["via"] = f"{os.path.basename(inner.f_code.co_filename)[-50:]}:{inner.f_lineno}"
    return Place(inner.f_code.co_name, described)


def caller() -> Place:
    """The innermost line of the user's code, and of any library, like a trainer, that it called."""
    frame: FrameType | None = sys._getframe(1).f_back
    inner = None
    while frame is not None:
        file = frame.f_code.co_filename
        if (owner := _owners.get(file) or _owner(file)) != HIDDEN:
            inner = inner or frame
            if owner == USER:
                break
        frame = frame.f_back
    if inner is None:
        return NOWHERE
    frame = frame or inner
    key = id(frame.f_code), frame.f_lasti, id(inner.f_code), inner.f_lasti
    place = _places.get(key)
    if place is None and len(_places) < MAX_PLACES:
        place = _places[key] = _define(frame, inner)
    return place or NOWHERE
