"""Opens files as people save them: compressed or not, and in any common encoding."""

from __future__ import annotations

import codecs
import io
import os
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import chardet
from xopen import xopen

from ..errors import InputError

# Both are far above real traces, which compress about 20 times.
MAX_BYTES = 8 << 30
MAX_EXPANSION = 500
HEAD_BYTES = 1 << 18
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
ZIP_MAGIC = b"PK\x03\x04"


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Its files, without the attributes that macOS adds for each."""
    files = [each for each in archive.infolist() if not each.is_dir()]
    return [each for each in files if not each.filename.startswith("__MACOSX/")]


def _unpacked(file: io.BufferedReader, stack: ExitStack) -> io.BufferedIOBase:
    """A zip of several files, such as a spreadsheet, stays as it is."""
    if file.peek(4).startswith(ZIP_MAGIC):
        archive = stack.enter_context(zipfile.ZipFile(file))
        members = zip_members(archive)
        file.seek(0)
        content = archive.open(members[0]) if len(members) == 1 else file
    else:
        content = xopen(file, "rb", threads=0)
    stack.callback(content.close)
    return content  # type: ignore[return-value]


def _open(path: Path) -> io.BufferedReader:
    try:
        # Opened by descriptor it has no name, so its content alone says how it is compressed.
        return open(os.open(path, os.O_RDONLY), "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check that it can be read") from None


def byte_parts(path: Path, warnings: list[str]) -> Generator[bytes, None, None]:
    """A file's content, part by part."""
    with ExitStack() as stack:
        file, size = stack.enter_context(_open(path)), 0
        limit = max(path.stat().st_size * MAX_EXPANSION, 64 << 20)
        try:
            content = _unpacked(file, stack)
            while part := content.read1(HEAD_BYTES):
                size += len(part)
                if size > limit:
                    raise InputError(
                        f"{path}: it unpacks to more than {limit >> 20:,} MB; unzip it first"
                    )
                yield part
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor that xopen may pick has errors of its own
            if not size:
                raise InputError(f"{path}: cannot be unpacked ({error}); copy it again") from None
            warnings.append(
                f"{path.name} is cut short or damaged. Only its readable part was used."
            )


def read_bytes(path: Path, warnings: list[str], most: int | None = None) -> bytes:
    """A file's content, or about its first `most` bytes."""
    too_large = InputError(
        f"{path}: the file is larger than {MAX_BYTES >> 30} GB; give a smaller part of it"
    )
    content = io.BytesIO()
    with closing(byte_parts(path, warnings)) as parts:
        for part in parts:
            content.write(part)
            if most is not None and content.tell() >= most:
                break
            if most is None and max(content.tell(), path.stat().st_size) > MAX_BYTES:
                raise too_large
    return content.getvalue()


def encoding_of(data: bytes) -> str:
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=ENCODINGS, no_match_encoding="utf-8"
    )
    # ASCII may go on as UTF-8. It names none for text with runs of zeros, as NFS leaves them.
    return (found["encoding"] or "utf-8").replace("ascii", "utf-8")


def decode(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace")


def text_parts(path: Path, warnings: list[str]) -> Iterator[str]:
    """A file's text, part by part. Lines end in a line feed, whatever they ended in."""
    encoding = encoding_of(read_bytes(path, [], HEAD_BYTES))
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    for part in byte_parts(path, warnings):
        yield decoder.decode(part)
    yield decoder.decode(b"", final=True)
