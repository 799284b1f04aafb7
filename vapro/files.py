"""Writes a file whole, or not at all."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import InputError

USUAL_MODE = 0o666


def write_whole(path: Path, write: Callable[[Path], object], mode: int = USUAL_MODE) -> None:
    """Replace a file only once its new content is complete. The umask applies to `mode`."""
    if path.suffix == ".vapro":
        raise InputError(f"{path}: that name is for recordings; choose another")
    if str(path) == "-":
        raise InputError("only JSON goes to `-`; name a file")
    # A pipe or a device cannot be replaced.
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f".{path.name[:100]}.{os.getpid()}")
    try:
        try:
            if not in_place:
                draft.touch(mode)
            write(draft)
            if not in_place:
                draft.replace(path)
        finally:
            if not in_place:
                draft.unlink(missing_ok=True)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path}: cannot write ({reason}); choose another file") from None


def write_text(text: str, path: Path, mode: int = USUAL_MODE) -> None:
    write_whole(path, lambda draft: draft.write_text(text, "utf-8", "backslashreplace"), mode)


def write_json(report: dict[str, Any], path: Path, mode: int = USUAL_MODE) -> None:
    """A path of `-` is standard output."""
    text = json.dumps(report, indent=2, allow_nan=False) + "\n"
    if str(path) == "-":
        sys.stdout.write(text)
    else:
        write_text(text, path, mode)
