"""Names call sites, from the binaries or from the names saved with a recording."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...folders import FILE_MODE
from .binaries import function_names, has_lines, open_binary
from .chunks import is_rank_file, read_rank_file, reading
from .frames import FrameNamer, Place, places_in

if TYPE_CHECKING:
    from vapro_analysis.model.job import Site

NAMES = "names.json"


def _lines(elf: Any, module: str, offsets: list[int]) -> list[str]:
    tool, lines = shutil.which("addr2line"), []
    if tool and has_lines(elf):
        command = [tool, "--basenames", f"--exe={module}", *map(hex, offsets)]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, capture_output=True, timeout=20, check=True)
            lines = done.stdout.decode(errors="replace").splitlines()
    if len(lines) != len(offsets):
        return [""] * len(offsets)
    return [match[0] if (match := re.match(r"[^?]+:[1-9]\d*", line)) else "" for line in lines]


def _look_up(module: str, build_id: str, offsets: list[int]) -> list[tuple[str, str]]:
    names = [("", "")] * len(offsets)
    with open_binary(module, build_id) as elf:
        if elf:
            # A return address is the instruction after the call.
            calls = [max(offset - 1, 0) for offset in offsets]
            names = list(zip(function_names(elf, calls), _lines(elf, module, calls), strict=True))
    return names


def _key(note: dict[str, Any]) -> str:
    return f"{note['build_id'] or note['module']}+{note['offset']:#x}"


class Namer:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._names: dict[str, tuple[str, str]] = {}
        folders = list(folders)
        self.frames = FrameNamer(folders)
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
        if note.get("sensor"):
            function = f"{note['sensor']} in {function}" if function else str(note["sensor"])
        return Site(operation, function, line or address)

    def save(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            if self._names:
                (folder / NAMES).touch(FILE_MODE)
                (folder / NAMES).write_text(json.dumps(self._names))


def save_names(folder: Path) -> None:
    """Keep names with a recording, for when its binaries are rebuilt or out of reach."""
    namer, places = Namer([folder]), dict[tuple[str, str, int], Place]()
    for path in sorted(folder.rglob("*.vapro")):
        if path.is_file() and is_rank_file(path):
            with reading(path):
                file = read_rank_file(path)
                namer.learn(file.sites.values())
                for note, offset in places_in(file) if "tables" in file.facts else ():
                    if "module" in note:
                        places[note["module"], note["build_id"], offset] = note, offset
                for note in file.tasks.values():
                    namer.frames.user(int(note["uid"]))
    namer.frames.learn(places.values())
    namer.frames.save(folder)
    namer.save(folder)
