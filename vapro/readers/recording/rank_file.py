"""One rank's file, gone through a slice at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from vapro_analysis.model.columns import Array, latest, run_starts

from .bulk import Chunks, Decoder, as_pieces, scan, slices
from .chunks import RankFile
from .notes import Catalogue, FileNotes
from .ticks import Clock

# Up to this many, comparing narrow numbers is faster than looking them up.
FEW_SITES = 12


@dataclass(frozen=True)
class FilePart:
    """A file as it was when the job was opened. A running job's may have grown since."""

    path: Path
    length: int
    start_s: float  # on the first rank's clock


class CallSlice:
    """Some consecutive chunks of calls. Columns are decoded when they are first asked for."""

    def __init__(self, place: slice, decoder: Decoder, own: FileNotes) -> None:
        self.place = place  # among the file's chunks of calls
        self.decoder, self._own = decoder, own

    def __getitem__(self, name: str) -> Array:
        return self.decoder.whole(name)

    @cached_property
    def site(self) -> Array:
        """As places in the notes."""
        return self._own.sites(self["site"])

    def at(self, sites: Array) -> Array:
        """Which rows are at the sites, given as a mask of the notes'."""
        numbers = [number for number, place in self._own.site_places.items() if sites[place]]
        if len(numbers) > FEW_SITES:
            return np.asarray(sites[self.site])
        found = np.zeros(len(self["site"]), bool)
        for number in numbers:
            found |= self["site"] == number
        return found

    @cached_property
    def call_site(self) -> Array:
        """The further rows of a call have its site too."""
        return self.site if self.site.all() else self.site[latest(self.site > 0).clip(min=0)]

    @cached_property
    def _running(self) -> tuple[Array, Array]:
        return self.decoder.running("gap", "duration")

    def chunk_of(self, rows: Array) -> Array:
        return np.searchsorted(self.decoder.stops, rows, "right")

    def ticks(self, rows: Array) -> Array:
        """When the rows end."""
        total, base = self._running
        return np.asarray(total[rows] + base[self.chunk_of(rows)])


class ScannedFile:
    def __init__(self, part: FilePart) -> None:
        self.file, self.chunks = scan(part.path, part.length)
        self.clock = Clock(self.file, part.start_s)
        self.catalogue = Catalogue()
        self.own = FileNotes(self.file, self.catalogue)
        self.notes = self.own.notes
        self.calls = self.chunks.take(np.flatnonzero(self.chunks.table == 0))

    def decoders(self, chunks: Chunks, table: int) -> Iterator[tuple[slice, Decoder]]:
        names = self.file.facts["tables"][table]["columns"]
        for place, data, own in slices(self.file.path, chunks):
            yield place, Decoder(data, own, names)

    def call_slices(self) -> Iterator[CallSlice]:
        for place, decoder in self.decoders(self.calls, 0):
            yield CallSlice(place, decoder, self.own)

    def with_calls(self, chosen: Array) -> RankFile:
        """The file as if it held only the chosen chunks of calls."""
        chunks = self.calls.take(chosen)
        pieces = [
            p for _, data, own in slices(self.file.path, chunks) for p in as_pieces(data, own)
        ]
        by_thread = np.argsort(self.calls.thread, kind="stable")
        follows_gap = np.empty(len(chosen), bool)
        follows_gap[by_thread] = ~np.roll(chosen[by_thread], 1)
        follows_gap[by_thread[run_starts(self.calls.thread[by_thread])]] = False
        for piece, passed_over in zip(pieces, follows_gap[chosen].tolist(), strict=True):
            piece.passed_over = passed_over
        return replace(self.file, pieces=self.file.pieces | {0: pieces})
