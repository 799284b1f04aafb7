"""Keeps the collector's own failures away from the job.

Anything that the collector asks of torch may be missing or different in another version. So a
wrapper passes its arguments on as they came, and does all else in a `guarded` function, or on a
hot path in a `try` that ends in `give_up`.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from .. import native

T = TypeVar("T")

# What is not recorded, and why.
_lost: dict[str, str] = {}
_recording = False


def fields(**values: object) -> bytes:
    """JSON fields, each after a comma."""
    return b"," + json.dumps(values, separators=(",", ":")).encode()[1:-1]


def _report(first: bool) -> None:
    native.describe(fields(unrecorded=_lost)[1:])
    if first and os.environ.get("RANK", "0") == "0":
        part, reason = next(iter(_lost.items()))
        os.write(2, f"vapro: {part} are not fully recorded with this torch: {reason}\n".encode())


def give_up(part: str, error: BaseException) -> None:
    """Note that `part` is not fully recorded. Only the first failure prints a warning."""
    if part not in _lost:
        with contextlib.suppress(Exception):
            _lost[part] = ascii(error)[:100]
            if _recording:
                _report(len(_lost) == 1)


def guarded(part: str) -> Callable[[Callable[..., T]], Callable[..., T | None]]:
    """Make a function call `give_up` and return None instead of raising an exception."""

    def decorate(action: Callable[..., T]) -> Callable[..., T | None]:
        @functools.wraps(action)
        def guard(*args: Any, **kwargs: Any) -> T | None:
            try:
                return action(*args, **kwargs)
            except Exception as error:
                give_up(part, error)
                return None

        return guard

    return decorate


def start_reporting() -> None:
    """Report failures from now on. Only ranks call this: launchers and workers import torch too."""
    global _recording
    _recording = True
    if _lost:
        with contextlib.suppress(OSError):
            _report(True)
