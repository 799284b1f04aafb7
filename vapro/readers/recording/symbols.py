"""Names call sites, from the binaries or from the names saved with a recording."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ...folders import FILE_MODE
from .chunks import is_rank_file, read_rank_file, reading

if TYPE_CHECKING:
    from vapro_analysis.model.job import Site

NAMES = "names.json"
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


def _build_id(elf: Any) -> str:
    notes = (note for part in elf.iter_segments("PT_NOTE") for note in part.iter_notes())
    return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")


def _functions(elf: Any, offsets: list[int]) -> list[str]:
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    if table is None or elf.elfclass != 64:
        return [""] * len(offsets)
    # pyelftools takes seconds over a large library's symbols, so they are read as an array.
    symbols = np.frombuffer(table.data(), SYMBOL)
    symbols = symbols[symbols["info"] & 15 == FUNCTION]
    starts, ends = symbols["value"], symbols["value"] + symbols["size"]
    holders = (symbols["name"][(starts < offset) & (offset <= ends)] for offset in offsets)
    return [readable(table.stringtable.get_string(int(h[0]))) if len(h) else "" for h in holders]


def _lines(elf: Any, module: str, offsets: list[int]) -> list[str]:
    tool, lines = shutil.which("addr2line"), []
    if tool and elf.get_section_by_name(".debug_line"):
        # A return address is the instruction after the call.
        command = [tool, "--basenames", f"--exe={module}", *(hex(at - 1) for at in offsets)]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, capture_output=True, timeout=20, check=True)
            lines = done.stdout.decode(errors="replace").splitlines()
    if len(lines) != len(offsets):
        return [""] * len(offsets)
    return [match[0] if (match := re.match(r"[^?]+:[1-9]\d*", line)) else "" for line in lines]


def _look_up(module: str, build_id: str, offsets: list[int]) -> list[tuple[str, str]]:
    with contextlib.suppress(OSError, ELFError, ValueError, OverflowError):
        if os.path.isfile(module):
            with open(module, "rb") as file:
                elf = ELFFile(file)
                # A rebuilt binary would give wrong names, which is worse than none.
                if _build_id(elf) == build_id:
                    names = _functions(elf, offsets), _lines(elf, module, offsets)
                    return list(zip(*names, strict=True))
    return [("", "")] * len(offsets)


def _key(note: dict[str, Any]) -> str:
    return f"{note['build_id'] or note['module']}+{note['offset']:#x}"


class Namer:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._names: dict[str, tuple[str, str]] = {}
        for folder in folders:
            # The names are a convenience: without them the binaries are tried.
            with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
                for key, (function, line) in json.loads((folder / NAMES).read_bytes()).items():
                    self._names[key] = str(function), str(line)

    def learn(self, notes: Iterable[dict[str, Any]]) -> None:
        modules = defaultdict(list)
        for note in notes:
            if "module" in note and _key(note) not in self._names:
                modules[note["module"], note["build_id"]].append(note)
        for (module, build_id), new in modules.items():
            found = _look_up(module, build_id, [note["offset"] for note in new])
            self._names.update(zip(map(_key, new), found, strict=True))

    def describe(self, operation: str, note: dict[str, Any]) -> Site:
        from vapro_analysis.model.job import (
            Site,
        )  # it loads pandas, which `save_names` does without

        if "section" in note:
            return Site(operation, str(note["section"]))
        if "function" in note:
            function = "" if note["function"] == "<module>" else str(note["function"])
            line = f"{os.path.basename(note['file'])}:{note['line']}" if "file" in note else ""
            via = f" via {note['via']}" if "via" in note else ""
            return Site(operation, function, line + via, scripted=True)
        if "module" not in note:
            return Site(operation)
        function, line = self._names[_key(note)]
        address = f"{os.path.basename(note['module'])}+{note['offset']:#x}"
        return Site(operation, function, line or address)

    def save(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            if self._names:
                (folder / NAMES).touch(FILE_MODE)
                (folder / NAMES).write_text(json.dumps(self._names))


def save_names(folder: Path) -> None:
    """Keep the sites' names with a recording, for when its binaries are rebuilt or out of reach."""
    namer = Namer([folder])
    for path in sorted(folder.rglob("*.vapro")):
        if path.is_file() and is_rank_file(path):
            with reading(path):
                namer.learn(read_rank_file(path).sites.values())
    namer.save(folder)
