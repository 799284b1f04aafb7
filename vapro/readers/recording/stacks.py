"""Turns recorded places into frames, and tells the program's code from that of libraries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

from vapro_analysis.model.sightings import Frame, Owner, Stack

from .frames import FrameNamer, Place

RUNTIME_MODULE = re.compile(
    r"(ld|linux-vdso|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|c\+\+|gcc_s|gfortran|quadmath|gomp|i?omp5?"
    r"|imf|svml|ifcore\w*|intlc|jemalloc|tcmalloc\w*|python[\d.]*))[-.]"
)
RUNTIME_FILE = re.compile(
    r"/include/c\+\+/|/lib/gcc/|/usr/include/\S*bits/|/lib/python3[\d.]*/|^<frozen"
)
LIBRARY_FILE = re.compile(r"/(site|dist)-packages/|^<(?!string>|stdin>)")
COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
COLLECTOR_FILE = re.compile(r"/vapro_collectors/")


def _owner(note: dict[str, Any], function: str, file: str) -> Owner:
    module = str(note.get("module", ""))
    if RUNTIME_MODULE.match(os.path.basename(module)) or function == "_start":
        return Owner.RUNTIME
    if "-packages/" not in module + file and RUNTIME_FILE.search(module + " " + file):
        return Owner.RUNTIME
    return Owner.LIBRARY if LIBRARY_FILE.search(module or file) else Owner.PROGRAM


def called_from(inner: Stack, outer: Stack) -> Stack:
    """Python gives a comprehension a frame, but it is a line of the function around it."""
    if inner and outer and inner[-1].function in COMPREHENSIONS and inner[-1].file == outer[0].file:
        return (*inner[:-1], inner[-1]._replace(function=outer[0].function), *outer[1:])
    return inner + outer


def frames_of(places: Iterable[Place], namer: FrameNamer) -> Stack:
    """The namer must have learned the places."""
    return tuple(
        Frame(function, file, line, int(_owner(note, function, file or "")))
        for note, place in places
        for function, file, line in namer.names(note, place)
        if not COLLECTOR_FILE.search(file or "")
    )
