"""Names the frames of sampled stacks, and the users of competing processes.

The names are saved with a recording, for when it is read on another machine or after a rebuild.
"""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ...folders import FILE_MODE
from .binaries import function_names, has_lines, open_binary, readable
from .chunks import RankFile

SAVED = "frames.json"
PATIENCE_S = 120

# A function, its file and its line. One address has several where functions were inlined.
Name = tuple[str, str | None, int | None]
# The note of a module or of a Python function, and an offset or a line in it.
Place = tuple[dict[str, Any], int]


class _Saved(msgspec.Struct):
    frames: dict[str, list[Name]]
    users: dict[str, str]


def _from_debug_information(module: str, offsets: list[int]) -> dict[int, list[Name]]:
    output, found = "", defaultdict[int, list[Name]](list)
    if tool := shutil.which("addr2line"):
        command = [tool, "--addresses", "--functions", "--inlines", f"--exe={module}"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            addresses = "\n".join(map(hex, offsets)).encode()
            done = subprocess.run(command, input=addresses, capture_output=True, timeout=PATIENCE_S)
            output = done.stdout.decode(errors="replace")
    for address, block in re.findall(r"(?m)^0x(\w+)\n((?:(?!0x).*\n)*)", output):
        for function, file, line in re.findall(r"(?m)^([^?\n].*)\n([^?\n].*):(\d+).*", block):
            found[int(address, 16)].append((readable(function), file, int(line) or None))
    return found


def _look_up(module: str, build_id: str, offsets: list[int]) -> list[list[Name]]:
    library, functions, exact = os.path.basename(module), [""] * len(offsets), {}
    with open_binary(module, build_id) as elf:
        if elf:
            functions = function_names(elf, offsets)
            exact = _from_debug_information(module, offsets) if has_lines(elf) else {}
    return [
        exact.get(offset) or [(function or f"(unnamed code in {library})", library, None)]
        for offset, function in zip(offsets, functions, strict=True)
    ]


def _key(note: dict[str, Any], offset: int) -> str:
    return f"{note['build_id'] or note['module']}+{offset:#x}"


class FrameNamer:
    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(folders)
        self._frames: dict[str, list[Name]] = {}
        self._users: dict[str, str] = {}

    def _load(self) -> None:
        while self._folders:
            # The names are a convenience: without them the binaries are tried.
            with contextlib.suppress(OSError, msgspec.DecodeError):
                saved = msgspec.json.decode((self._folders.pop() / SAVED).read_bytes(), type=_Saved)
                self._frames |= saved.frames
                self._users |= saved.users

    def learn(self, places: Iterable[Place]) -> None:
        self._load()
        modules: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for note, offset in places:
            if "module" in note and (key := _key(note, offset)) not in self._frames:
                modules[note["module"], note["build_id"]][key] = offset
        for (module, build_id), new in modules.items():
            names = _look_up(module, build_id, list(new.values()))
            self._frames.update(zip(new, names, strict=True))

    def names(self, note: dict[str, Any], place: int) -> list[Name]:
        """Of a place that was learned, the innermost first."""
        if "module" in note:
            return self._frames[_key(note, place)]
        return [(str(note["function"]), str(note["file"]), place or None)]

    def user(self, uid: int) -> str | None:
        self._load()
        if uid >= 0 and str(uid) not in self._users:
            self._users[str(uid)] = str(uid)
            with contextlib.suppress(KeyError):
                self._users[str(uid)] = pwd.getpwuid(uid).pw_name
        return self._users.get(str(uid))

    def save(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            if self._frames or self._users:
                (folder / SAVED).touch(FILE_MODE)
                (folder / SAVED).write_text(
                    json.dumps({"frames": self._frames, "users": self._users})
                )


def places_in(file: RankFile) -> Iterator[Place]:
    """Every place in the file's stacks."""
    pairs = {(code, place) for code, place in file.heartbeat.get("stack", [])}
    if file.has("frames"):
        _, rows = file.table("frames")
        pairs.update(zip(rows["code"].tolist(), rows["place"].tolist(), strict=True))
    return ((file.code[code], place) for code, place in pairs if code in file.code)
