"""Reads the names of functions from a program or a library."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("", "u1"), ("", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
FUNCTION = 2


@functools.cache
def _demangler() -> Any:
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    demangle.restype = ctypes.c_char_p
    return demangle


def readable(symbol: str) -> str:
    """A linker's name as its author wrote it, without namespaces, templates and parameters."""
    symbol = symbol.split(".")[0]  # compilers add .part.0, .cold and the like
    if fortran := re.fullmatch(r"__(\w+)_MOD_(\w+)", symbol):
        return "::".join(fortran.groups())
    if symbol.startswith("_Z") and (demangle := _demangler()):
        plain = demangle(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
        name = plain.decode(errors="replace") if plain else symbol
        for brackets in (r"<[^<>]*>", r"\([^()]*\)"):
            while re.search(brackets, name):
                name = re.sub(brackets, "", name)
        return "::".join(name.removesuffix(" const").split(" ")[-1].split("::")[-2:]) or symbol
    return symbol.rstrip("_") or symbol


class _Binary(ELFFile):  # type: ignore[misc]
    """pyelftools parses the hash table whenever it lists sections. It is large, and not needed."""

    def _make_gnu_hash_section(self, section_header: Any, name: str) -> Any:
        return Section(section_header, name, self)


def _build_id(elf: Any) -> str:
    notes = (note for part in elf.iter_segments("PT_NOTE") for note in part.iter_notes())
    return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")


@contextlib.contextmanager
def open_binary(module: str, build_id: str) -> Iterator[Any]:
    """Gives None if it cannot be read. Errors in reading a damaged one end the block quietly."""
    unreadable = OSError, ELFError, ValueError, OverflowError
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(*unreadable))
        elf = None
        with contextlib.suppress(*unreadable):
            if os.path.isfile(module):
                found = _Binary(stack.enter_context(open(module, "rb")))
                # A rebuilt binary would give wrong names, which is worse than none.
                elf = found if _build_id(found) == build_id else None
        yield elf


def has_lines(elf: Any) -> bool:
    return bool(elf.get_section_by_name(".debug_line"))


def function_names(elf: Any, offsets: list[int]) -> list[str]:
    """An empty name where no function holds the offset."""
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    if table is None or elf.elfclass != 64:
        return [""] * len(offsets)
    # pyelftools takes seconds over a large library's symbols, so they are read as an array.
    symbols = np.frombuffer(table.data(), SYMBOL)
    symbols = symbols[(symbols["info"] & 15 == FUNCTION) & (symbols["size"] > 0)]
    starts, firsts = np.unique(symbols["value"], return_index=True)
    names = []
    for offset in offsets:
        place = int(np.searchsorted(starts, np.uint64(offset), "right")) - 1
        symbol = symbols[firsts[place]] if place >= 0 else None
        if symbol is not None and offset < symbol["value"] + symbol["size"]:
            names.append(readable(table.stringtable.get_string(int(symbol["name"]))))
        else:
            names.append("")
    return names
