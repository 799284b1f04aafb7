"""What a reader is: it knows its files by their first bytes, and opens them as launches."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from .catalog import Catalog
from .text import HEAD_BYTES, decode, read_bytes

# A larger rank in any file is damage.
MAX_RANKS = 1 << 24


@dataclass(frozen=True)
class Request:
    """What the user asked for, beside the paths."""

    columns: Mapping[str, str]  # a table's own header for each of vapro's names
    whole: bool  # a large job must not be cut into windows
    warnings: list[str] = field(default_factory=list)  # readers add those for every launch


@dataclass
class Head:
    """The beginning of a file, decompressed."""

    path: Path
    columns: Mapping[str, str]  # as in `Request`

    @cached_property
    def data(self) -> bytes:
        return read_bytes(self.path, [], HEAD_BYTES)

    @cached_property
    def text(self) -> str:
        return decode(self.data)

    @cached_property
    def is_json(self) -> bool:
        """Whether it begins as a JSON object, or as a list of them, perhaps in a code fence."""
        return bool(re.match(r"(```\w*)?\s*(\[\s*)?\{", self.text))


def _never(head: Head) -> bool:
    return False


@dataclass(frozen=True)
class Reader:
    title: str  # for messages: "x.csv is an event table"
    owns: Callable[[Head], bool]
    open: Callable[[list[Path], Request], Catalog]
    # A weaker claim, which counts only for a file that no reader owns.
    may_own: Callable[[Head], bool] = _never
    has_columns: bool = False
    has_launches: bool = False
    # A job's own output often lies beside its traces, and then gives way to them.
    gives_way: bool = False
