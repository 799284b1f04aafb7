"""Marks sections of Python code, through the preloaded library."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from contextlib import ContextDecorator

# The recording holds only a mark's name, so the name says what kind of mark it is.
INPUT_PREFIX, DECLARED_WORK = "input: ", b"(declared work)"


@functools.cache
def _marker() -> Callable[[int, bytes, int, float], None] | None:
    try:
        # PyDLL keeps the interpreter lock, so that a mark never yields to another thread.
        mark = ctypes.PyDLL(None).vapro_mark_v1
    except (AttributeError, OSError, TypeError):
        return None
    mark.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_double]
    mark.restype = None
    return mark


class section(ContextDecorator):
    """Mark code that repeats, as a context manager or a decorator.

    `work` is whatever its time should scale with. With `kind="input"`, all of its time is a wait
    for data. Outside `vapro run` this does nothing.
    """

    def __init__(self, name: str, *, work: float | None = None, kind: str | None = None) -> None:
        if callable(name):  # or the decorated function would silently never run
            raise TypeError('a section needs a name; write @vapro.section("name")')
        if kind not in (None, "input"):
            raise ValueError(f'there is no kind of section {kind!r}; use "input", or leave it out')
        self._name = f"{INPUT_PREFIX if kind else ''}{name}".encode(errors="replace")
        self._work = float(work or 0)

    def __enter__(self) -> None:
        if mark := _marker():
            mark(1, self._name, len(self._name), self._work)

    def __exit__(self, *exception: object) -> None:
        if mark := _marker():
            mark(0, self._name, len(self._name), 0.0)


def declare_work(cost: float) -> None:
    """Say what the current step's time should scale with. Outside `vapro run` this does nothing.

    For packed sequences, that is about the sum of the squares of the documents' lengths.
    """
    if mark := _marker():
        mark(1, DECLARED_WORK, len(DECLARED_WORK), float(cost))
