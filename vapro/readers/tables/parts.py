"""A long event table as parts that can be read apart, each in batches."""

from __future__ import annotations

import itertools
import os
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ...workers import may_be_remote
from ..large.scratch import Scratch, Stored
from .columns import Cells, mapped, meaning, renamed
from .files import PARQUET, parquet_errors, read_frames, read_parquet, without_footer

BATCH_ROWS = 1 << 18
PART_ROWS = 1 << 20
# A last row is compared with this many before it, to see whether it holds totals.
FOOTER_SAMPLE = 10_000


def scratch_for(folder: Path) -> Scratch:
    """Workers on other machines see the table's folder, and not this machine's /tmp."""
    return Scratch(folder if may_be_remote() and "TMPDIR" not in os.environ else None)


@dataclass
class Spooled:
    """A block of a long text file, which was parsed and put aside in a temporary file."""

    stored: Stored
    headers: list[str]  # of all blocks: rows in JSON need not have every key

    def read(self) -> pd.DataFrame:
        frame: pd.DataFrame = pickle.loads(self.stored.read("frame")["frame"].tobytes())
        return frame if list(frame.columns) == self.headers else frame.reindex(columns=self.headers)


@dataclass
class Part:
    cells: Cells
    rows: int
    source: pd.DataFrame | Spooled | tuple[Path, list[int]]  # a Parquet file and its row groups
    first_row: int = 0
    rank: int | None = None  # if the file's name gives it

    def _frames(self, headers: list[str]) -> Iterator[pd.DataFrame]:
        if not isinstance(self.source, tuple):
            frame = self.source.read() if isinstance(self.source, Spooled) else self.source
            own = frame.loc[:, frame.columns.isin(headers)]
            yield from (own.iloc[at : at + BATCH_ROWS] for at in range(0, len(own), BATCH_ROWS))
            return
        import pyarrow as pa
        import pyarrow.parquet as pq

        (path, groups), at = self.source, self.first_row
        with parquet_errors(path):
            texts = (pa.string(), pa.large_string())
            coded = [each.name for each in pq.read_schema(path) if each.type in texts]
            with pq.ParquetFile(path, read_dictionary=coded) as file:
                for batch in file.iter_batches(BATCH_ROWS, groups, headers, use_threads=False):
                    frame = batch.to_pandas(ignore_metadata=True, split_blocks=True)
                    yield frame.set_axis(pd.RangeIndex(at, at := at + len(frame)))

    @property
    def headers(self) -> list[str]:
        if isinstance(self.source, pd.DataFrame):
            return list(self.source.columns)
        if isinstance(self.source, Spooled):
            return self.source.headers
        import pyarrow.parquet as pq

        return list(pq.read_schema(self.source[0]).names)

    def head(self, headers: list[str], rows: int) -> pd.DataFrame:
        """The first rows of those columns, as the file has them."""
        return next(self._frames(headers), pd.DataFrame(columns=headers)).iloc[:rows]

    def batches(
        self, columns: Mapping[str, str], only: tuple[str, ...] = ()
    ) -> Iterator[pd.DataFrame]:
        """With the user's `columns` under vapro's names, and perhaps `only` some of those."""
        given = {str(each).strip().lower() for each in columns.values()}
        headers = [
            header
            for header in self.headers
            if str(header).strip().lower() in given
            or ((known := meaning(mapped(header, columns))) and (not only or known[0] in only))
        ]
        left = self.rows
        for whole in self._frames(headers):
            frame, left = whole.iloc[: max(left, 0)], left - len(whole)
            frame = renamed(frame, columns, self.cells) if columns else frame
            yield frame if self.rank is None else frame.assign(rank=self.rank)


def frame_parts(frame: pd.DataFrame, cells: Cells) -> list[Part]:
    if len(frame) > BATCH_ROWS:
        cells.learn_dates(frame)
    slices = (frame.iloc[at : at + PART_ROWS] for at in range(0, len(frame), PART_ROWS))
    return [Part(cells, len(each), each) for each in slices] or [Part(cells, 0, frame)]


def _learn_dates(path: Path, groups: int, cells: Cells) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with parquet_errors(path), pq.ParquetFile(path) as file:
        texts = [
            each for each in file.schema_arrow if each.type in (pa.string(), pa.large_string())
        ]
        if times := [t.name for t in texts if (meaning(t.name) or [""])[0] in ("start", "end")]:
            cells.learn_dates(file.read_row_groups(sorted({0, groups - 1}), times[:1]).to_pandas())


def _text_parts(path: Path, columns: Mapping[str, str], warnings: list[str]) -> list[Part]:
    """A file of several blocks is never in memory as a whole."""
    frames = read_frames(path, columns, warnings)
    first, cells = next(frames)
    if not (second := next(frames, None)):
        return frame_parts(first, cells)
    scratch, headers, parts, samples = scratch_for(path.parent), list(first.columns), [], []
    for number, (frame, _) in enumerate(itertools.chain([(first, cells), second], frames)):
        headers += [header for header in frame.columns if header not in headers]
        content = np.frombuffer(pickle.dumps(frame), np.uint8)
        stored = Stored.write(scratch, f"text-{number}", {"frame": content})
        parts.append(Part(cells, len(frame), Spooled(stored, headers)))
        samples.append(frame.iloc[np.linspace(0, len(frame) - 1, min(len(frame), 8), dtype=int)])
    cells.learn_dates(pd.concat(samples))
    return parts


def file_parts(path: Path, columns: Mapping[str, str], warnings: list[str]) -> list[Part]:
    """Of a Parquet file, this reads little more than the index."""
    with path.open("rb") as file:
        if file.read(len(PARQUET)) != PARQUET:
            return _text_parts(path, columns, warnings)
    import pyarrow.parquet as pq

    with parquet_errors(path):
        index = pq.read_metadata(path)
    cells, groups, rows, first, parts = Cells(str(path), "row"), [], 0, 0, []
    for number in range(index.num_row_groups):
        groups.append(number)
        rows += index.row_group(number).num_rows
        if rows >= PART_ROWS or number == index.num_row_groups - 1:
            parts.append(Part(cells, rows, (path, groups), first))
            groups, rows, first = [], 0, first + rows
    if first > BATCH_ROWS:
        _learn_dates(path, index.num_row_groups, cells)
    return parts or [Part(cells, 0, (path, []))]


def leave_out_footer(part: Part, columns: Mapping[str, str]) -> bool:
    """For the last part of a table that is read in batches. True if it ended in totals."""
    end, count = part, 0
    if isinstance(part.source, tuple):
        end = replace(part, source=(part.source[0], part.source[1][-2:]))
    if batches := deque(end.batches(columns), maxlen=2):
        rows = pd.concat(batch.iloc[-FOOTER_SAMPLE:] for batch in batches)
        count = len(rows) - len(without_footer(rows, part.cells, {}))
    part.rows -= count
    return count > 0


def whole_frame(parts: list[Part], columns: Mapping[str, str]) -> tuple[pd.DataFrame, Cells]:
    """One file's parts as they were."""
    sources = [part.source for part in parts if not isinstance(part.source, tuple)]
    frames = [each.read() if isinstance(each, Spooled) else each for each in sources]
    cells = parts[0].cells
    frames = frames or [read_parquet(Path(cells.source), [])]
    return without_footer(pd.concat(frames) if frames[1:] else frames[0], cells, columns), cells
