"""Tells what the given paths hold, and reads it."""

from __future__ import annotations

from pathlib import Path

from vapro_analysis.job import Job

from ..errors import InputError
from ..launch.run import UNRECORDED
from .chunks import is_rank_file
from .recording import read_recording
from .table import read_table
from .table_files import read_table_files

TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"}


def _is_recording(path: Path) -> bool:
    if path.is_dir():
        return (path / UNRECORDED).exists() or any(path.rglob("*.vapro")) or not _tables_in(path)
    return not path.is_file() or not path.stat().st_size or is_rank_file(path)


def _tables_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(each for each in path.rglob("*") if TABLE_SUFFIXES & set(each.suffixes))


def read_paths(paths: list[Path], launch: int | None) -> Job:
    if not paths or any(map(_is_recording, paths)):
        return read_recording(paths, launch)
    if launch is not None:
        raise InputError("only a recording has launches; leave the launch out")
    warnings: list[str] = []
    files = list(dict.fromkeys(file for path in paths for file in _tables_in(path)))
    job = read_table(read_table_files(files, warnings), str(files[0]))
    job.warnings[:0] = warnings
    return job
