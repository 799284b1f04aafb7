"""Opens files as people save them: compressed or not, and in any common encoding."""

from __future__ import annotations

import codecs
import gzip
import zlib
from pathlib import Path

from ..errors import InputError

# Both are far above real traces, which compress about 20 times.
MAX_BYTES = 8 << 30
MAX_EXPANSION = 500
HEAD_BYTES = 1 << 18
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _unzipped(path: Path, most: int | None, warnings: list[str]) -> bytes:
    limit = min(max(path.stat().st_size * MAX_EXPANSION, 64 << 20), MAX_BYTES)
    parts, size = [], 0
    with gzip.open(path) as file:
        try:
            while (most is None or size < most) and (part := file.read1(1 << 20)):
                parts.append(part)
                if (size := size + len(part)) > limit:
                    raise InputError(f"{path}: expands past {limit >> 20:,} MB; unzip it yourself")
        except (EOFError, gzip.BadGzipFile, zlib.error):
            if not parts:
                raise InputError(f"{path}: a damaged gzip file; copy it again") from None
            warnings.append(f"{path.name} is cut short or damaged, and was read as far as it goes.")
    return b"".join(parts)


def read_bytes(path: Path, warnings: list[str], most: int | None = None) -> bytes:
    """A file's content, or about its first `most` bytes."""
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] == b"\x1f\x8b":
                return _unzipped(path, most, warnings)
            if most is None and path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: larger than {MAX_BYTES >> 30} GB; cut it down first")
            return file.read(most)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check that it can be read") from None


def decode(data: bytes) -> str:
    encoding = next((name for mark, name in MARKS if data.startswith(mark)), None)
    for offset, wide in enumerate(("utf-16-be", "utf-16-le")):
        if not encoding and data[offset:400:2].count(0) > 0.8 * len(data[1:400:2]) > 0:
            encoding = wide if 0 not in data[1 - offset : 40 : 2] else None
    if encoding:
        return data.decode(encoding, "replace")
    try:
        # Not final: the file may end inside a character.
        return codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
