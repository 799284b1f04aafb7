"""A long event table as parts that can be read apart, each in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from .columns import Cells, mapped, meaning, renamed
from .files import PARQUET, parquet_errors, read_frame

BATCH_ROWS = 1 << 18
PART_ROWS = 1 << 20


@dataclass
class Part:
    cells: Cells
    rows: int
    source: pd.DataFrame | tuple[Path, list[int]]  # or a Parquet file and its row groups
    first_row: int = 0
    rank: int | None = None  # if the file's name gives it

    def _frames(self, headers: list[str]) -> Iterator[pd.DataFrame]:
        if isinstance(self.source, pd.DataFrame):
            own = self.source.loc[:, self.source.columns.isin(headers)]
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
        import pyarrow.parquet as pq

        return list(pq.read_schema(self.source[0]).names)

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
        for frame in self._frames(headers):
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


def file_parts(path: Path, columns: Mapping[str, str], warnings: list[str]) -> list[Part]:
    """Of a Parquet file, this reads little more than the index."""
    with path.open("rb") as file:
        if file.read(len(PARQUET)) != PARQUET:
            return frame_parts(*read_frame(path, columns, warnings))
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


def whole_frame(parts: list[Part]) -> tuple[pd.DataFrame, Cells]:
    """One file's parts as they were."""
    frames = [part.source for part in parts if isinstance(part.source, pd.DataFrame)]
    if frames:
        return pd.concat(frames) if frames[1:] else frames[0], parts[0].cells
    return read_frame(Path(parts[0].cells.source), {}, [])
