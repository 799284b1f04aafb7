"""Reads step times from text logs: those of known programs, or any by a regular expression."""

from __future__ import annotations

import re
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from vapro_analysis.model.job import Job

from ..errors import InputError
from .catalog import Catalog, Entry
from .log_formats import FORMATS, Format, Lines
from .progress import each_file
from .tables.columns import UNITS, Cells, has_times, meaning, tidy
from .tables.files import join_tables
from .tables.job import read_table
from .text import decode, read_bytes

COLOURS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# What torchrun, srun, mpirun, pdsh and log collectors put before a line.
PREFIXES = re.compile(
    r"(?:\[(?:rank|default)? ?\d+\][: ]|\[\S+,\d+\]<std\w+>: ?| *\d+: |[a-z][\w.-]*\d[\w.-]*: "
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z )+"
)
MAX_LINE = 4000
RUNNING = re.compile(r"(?:elapsed|timestamp)_?(\w*)")
ONLY_STEP_TIMES = (
    "The log has only the job's step times. They cannot show which rank was slow, whether in "
    "compute, communication or IO, or why: `vapro run` can."
)


def _plain(text: str) -> str:
    # Ranks that write one file over NFS leave runs of zeros in it.
    return COLOURS.sub("", text).replace("\u00a0", " ").replace("\0", "")


def _split(text: str) -> Lines:
    return [line[:MAX_LINE] for line in re.split(r"\r\n?|\n", _plain(text))]


def _lines(path: Path, warnings: list[str]) -> Lines:
    return _split(decode(read_bytes(path, warnings)))


def format_of(text: str) -> Format | None:
    text = "\n".join(_split(text))
    return next((each for each in FORMATS if re.search(each.signature, text)), None)


def _without_prefix(line: str) -> str:
    found = PREFIXES.match(line)
    return line[found.end() :] if found else line


def _counting_on(step: pd.Series[float], path: Path, warnings: list[str]) -> pd.Series[float]:
    """Steps that begin again continue instead."""
    back = -step.diff()
    if again := int((back > 0).sum()):
        warnings.append(f"In {path.name} the steps begin again {again} times, and were counted on.")
        usual = step.diff()[back < 0].median()
        return step + (back + (usual if usual > 0 else 1)).where(back > 0, 0).cumsum()
    return step


def _stretches(path: Path, warnings: list[str]) -> tuple[pd.DataFrame, Format]:
    lines = _lines(path, warnings)
    known = format_of("\n".join(lines))
    assert known
    # A last line that lacks its end, and is shorter than the one before, may have lost digits.
    if (
        len(lines) > 1
        and 0 < len(lines[-1].strip()) < 0.9 * len(lines[-2].strip())
        and lines[-1][-1].isdigit()
    ):
        warnings.append(f"{path.name} ends in the middle of a line, which was left out.")
        lines.pop()
    try:
        rows = [asdict(each) for each in known.parse([_without_prefix(line) for line in lines])]
    except (OverflowError, ValueError) as error:
        raise InputError(f"{path}: a damaged {known.title} log ({error}); drop that line") from None
    table = pd.DataFrame(rows, columns=["step", "seconds", "steps", "name", "size"])
    sound = np.isfinite(table.drop(columns="name").to_numpy(float)).all(axis=1)
    return table.iloc[np.flatnonzero(sound)], known


def open_logs(paths: list[Path]) -> Catalog:
    """Each file is a launch of its own."""
    entries = []
    for path in each_file(paths):
        warnings: list[str] = []
        table, known = _stretches(path, warnings)
        read = partial(_read_log, path, table, known, warnings)
        entries.append(Entry(path.name, len(table), read))
    return Catalog(entries, holder="The logs are")


def _read_log(path: Path, table: pd.DataFrame, known: Format, notes: list[str]) -> Job:
    warnings = list(notes)
    if table.empty:
        warnings.append(f"{path.name} is a {known.title} log. {known.without_times}")
        return Job(warnings=warnings)
    events = {
        "step": _counting_on(table.step, path, warnings),
        "duration": table.seconds.clip(lower=0),
        "name": table["name"],
        "work": table.steps * table["size"],
    }
    job = read_table(pd.DataFrame(events), str(path))
    job.step_times, job.is_whole_job = (
        (table.seconds / table.steps)[table.steps > 0].to_numpy(),
        True,
    )
    job.step_numbers = events["step"][table.steps > 0].to_numpy(float)
    warnings.append(ONLY_STEP_TIMES)
    if (table["name"] == "sampled step").any():
        warnings.append("It times only some of the steps, and times here add up those alone.")
    job.warnings[:0] = warnings
    return job


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        # Other languages write a named group without the P.
        compiled = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the pattern is not a regular expression ({error}); correct it") from None
    running = {n for n in compiled.groupindex if (m := RUNNING.fullmatch(n)) and m[1] in UNITS}
    names = {name: meaning(name) for name in set(compiled.groupindex) - running}
    if unknown := [name for name, known in names.items() if not known]:
        raise InputError(
            f"the pattern's group {min(unknown)!r} is no column of an event table; rename it"
        )
    if not running and not has_times({known[0] for known in names.values() if known}):
        raise InputError(
            "the pattern captures no time; add a group such as (?P<duration_ms>[0-9.]+), or "
            "`elapsed` or `timestamp` for a running time"
        )
    return compiled


def _from_running_time(frame: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    name = next((name for name in frame if RUNNING.fullmatch(str(name))), None)
    if name is None or has_times({known[0] for each in frame if (known := meaning(each))}):
        return frame
    cells.learn_decimal([frame[name]])
    times = cells.times(frame[name], UNITS[RUNNING.sub(r"\1", str(name))], required=True)
    if times.dtype.kind == "M":
        times = (times - times.min()) / np.timedelta64(1, "s")
    length = (
        pd.Series(times, frame.index)
        .groupby(frame["rank"] if "rank" in frame else 0 * times)
        .diff()
    )
    return frame.assign(duration=length)[length >= 0]


def read_matches(paths: list[Path], pattern: str, warnings: list[str]) -> Job:
    search, tables = _compiled(pattern).search, []
    for path in each_file(paths):
        matches = enumerate(map(search, _lines(path, warnings)), 1)
        rows = {number: match.groupdict() for number, match in matches if match}
        if not rows:
            raise InputError(f"{path}: the pattern matches no line; try it on one of them")
        cells, frame = Cells(str(path), "line"), pd.DataFrame.from_dict(rows, orient="index")
        table = tidy(_from_running_time(frame, cells), cells)
        if "step" in table and ("rank" not in table or table["rank"].nunique() == 1):
            table["step"] = _counting_on(table.step, path, warnings)
        tables.append(table)
    table = join_tables(tables, paths)
    job = read_table(table, str(paths[0]))
    if len(job.ranks) == 1 and not {"kind", "name"} & set(table):
        job.step_times, job.is_whole_job = table.duration.to_numpy(), True
        job.step_numbers = np.nan_to_num(table.get("step", np.arange(len(table)))).astype(float)
        warnings.append(ONLY_STEP_TIMES)
    return job
