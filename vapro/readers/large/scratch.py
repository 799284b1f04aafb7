"""Temporary files that hold columns, for tables whose rows must be regrouped."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vapro_analysis.model.columns import Array

from ...errors import InputError


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked worker
        shutil.rmtree(path, ignore_errors=True)


class Scratch:
    """A private folder, which is removed with this object. Copies sent to workers only name it."""

    def __init__(self, near: Path | None) -> None:
        """It is made in the folder `near` if that can be written to, and else in TMPDIR."""
        usable = near if near and os.access(near, os.W_OK) else None
        with _explained(usable or Path(tempfile.gettempdir())):
            self.path = Path(tempfile.mkdtemp(prefix=".vapro-", dir=usable)).absolute()
        weakref.finalize(self, _remove, str(self.path), os.getpid())


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{folder}: {error.strerror}; a large table needs temporary files, so set TMPDIR to a "
            "folder that has free space and that all workers can read"
        ) from None


def _narrowed(values: Array) -> Array:
    """One value if all are equal, and whole numbers in as few bytes as hold them."""
    if len(values) < 2:
        return values
    if values.dtype.kind == "f":
        bits = values.view(f"i{values.itemsize}")
        return values[:1] if bits[0] == bits[-1] and np.all(bits == bits[0]) else values
    low, high = int(values.min()), int(values.max())
    if low == high:
        return values[:1]
    narrow = np.min_scalar_type(-max(high + 1, -low))
    return values.astype(narrow) if narrow.itemsize < values.itemsize else values


@dataclass(frozen=True)
class _Place:
    type: str
    stored_type: str
    offset: int
    length: int
    value: float | None  # if it is the same in all rows


@dataclass(frozen=True)
class Stored:
    """Columns in a file."""

    scratch: Scratch  # the folder lasts while anything that the leading process wrote is in use
    name: str
    places: dict[str, _Place]

    @classmethod
    def write(cls, scratch: Scratch, name: str, columns: dict[str, Array]) -> Stored:
        places = {}
        with _explained(scratch.path), (scratch.path / name).open("wb") as file:
            for key, values in columns.items():
                narrow = np.ascontiguousarray(_narrowed(values))
                value = narrow[0].item() if len(narrow) == 1 else None
                types = values.dtype.str, narrow.dtype.str
                places[key] = _Place(*types, file.tell(), len(values), value)
                file.write(narrow.data)
        return cls(scratch, name, places)

    def read_into(self, columns: dict[str, Array], first: int = 0) -> None:
        """Fill the arrays with their columns' rows from `first` on."""
        with _explained(self.scratch.path), (self.scratch.path / self.name).open("rb", 0) as file:
            for key, target in columns.items():
                place = self.places[key]
                if place.value is not None:
                    target[:] = place.value
                    continue
                is_direct = target.dtype.str == place.stored_type
                values = target if is_direct else np.empty(len(target), place.stored_type)
                file.seek(place.offset + first * values.itemsize)
                if file.readinto(values.data) != values.nbytes:
                    raise InputError(
                        f"{file.name}: a temporary file was cut short; run the command again"
                    )
                if not is_direct:
                    target[:] = values

    def read(self, *keys: str) -> dict[str, Array]:
        """Those columns, or else all."""
        places = {key: self.places[key] for key in keys or self.places}
        columns = {key: np.empty(place.length, place.type) for key, place in places.items()}
        self.read_into(columns)
        return columns

    def remove(self) -> None:
        (self.scratch.path / self.name).unlink(missing_ok=True)
