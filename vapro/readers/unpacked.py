"""Gives a library that opens files itself a plain copy of a compressed one."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError
from .text import byte_parts, read_bytes

MAGIC_BYTES = 16


@contextmanager
def unpacked(path: Path, warnings: list[str]) -> Iterator[Path]:
    content = read_bytes(path, [], MAGIC_BYTES)[:MAGIC_BYTES]
    with path.open("rb") as file:
        is_plain = file.read(MAGIC_BYTES) == content
    if is_plain:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="vapro-") as folder:
        copy = Path(folder, "unpacked")
        try:
            with copy.open("wb") as file:
                file.writelines(byte_parts(path, warnings))
        except OSError as error:
            raise InputError(
                f"{path}: cannot be unpacked ({error.strerror}); set TMPDIR to a folder with "
                "enough free space"
            ) from None
        yield copy
