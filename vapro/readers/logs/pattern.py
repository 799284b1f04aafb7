"""Reads any log by the user's regular expression: as the job's steps, or as a table of events."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from vapro_analysis.model.columns import Array
from vapro_analysis.settings import MIN_REPEATS

from ...errors import InputError
from ..catalog import Catalog
from ..progress import each_file
from ..tables.columns import UNITS, Cells, has_times, meaning, tidy
from ..tables.files import join_tables
from ..tables.job import read_table
from .application import Application
from .fields import SAMPLE, TIMES, clock_seconds, is_clock, last_digit
from .job import ONLY_STEP_TIMES, entries_of
from .launches import assemble
from .lines import MAX_LINE, Block, blocks, ranks_of
from .order import usual_gap
from .points import DAY_S
from .reader import catalog_of
from .scan import Found, find_marks

# The groups that are no column of an event table.
LOG_TIMES = re.compile(r"(elapsed|timestamp|interval)_?(\w*)")
SERIES_GROUPS = {"step", "work", "time", *TIMES} - {"cpu"}
USERS_LOG = Application("text", counts_on=True)
Groups = dict[str, tuple[str, float]]  # what each group of the pattern means, and its unit


def _compiled(pattern: str) -> tuple[re.Pattern[str], Groups]:
    try:
        # Other languages write a named group without the P.
        compiled = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"the pattern is not a regular expression ({error}); correct it") from None
    groups: Groups = {}
    for group in sorted(compiled.groupindex):
        own = LOG_TIMES.fullmatch(group)
        known = (own[1], UNITS[own[2]]) if own and own[2] in UNITS else meaning(group)
        if not known:
            raise InputError(
                f"the pattern's group {group!r} is not a column of an event table; rename it"
            )
        groups[group] = known
    names = {name for name, _ in groups.values()}
    if not has_times(names) and names.isdisjoint(("elapsed", "timestamp", "interval")):
        raise InputError(
            "the pattern captures no time; add a group such as (?P<duration_ms>[0-9.]+), or "
            "`elapsed` or `timestamp` for a running time"
        )
    return compiled, groups


def _matches(block: Block, pattern: re.Pattern[str]) -> pd.DataFrame:
    """The groups' text, by the number of the line."""
    search, lines = pattern.search, block.lines.to_pylist()
    found = {
        number: match.groups()
        for number, line in enumerate(lines, block.first)
        if (match := search(line[:MAX_LINE]))
    }
    table = pd.DataFrame(list(found.values()), list(found), range(1, pattern.groups + 1), object)
    return table[list(pattern.groupindex.values())].set_axis(list(pattern.groupindex), axis=1)


def _sample(texts: pd.Series[str]) -> list[str]:
    return [text.strip() for text in texts.iloc[-SAMPLE:] if isinstance(text, str)]


def _seconds(texts: pd.Series[str], unit: float, cells: Cells) -> tuple[Array, float]:
    """Numbers, clock times, lengths such as 12:05, or dates; and their resolution."""
    sample = _sample(texts)
    if sample and is_clock(sample[0]):
        seconds = clock_seconds(pa.array(texts.str.strip(), pa.string()))
        if np.isnan(seconds).any():
            raise cells.refuse(
                texts, np.isnan(seconds), "it must be a time in the same format as the others"
            )
        return seconds, last_digit(sample)
    if sample and re.fullmatch(r"[A-Za-z]?\d\d[-/]?\d\d \d\d:\d\d:\d\d[.,\d]*", sample[0]):
        # A date without a year, as glog writes it.
        return _seconds(texts.str.split().str[-1], unit, cells)
    cells.learn_decimal([texts])
    times = cells.times(texts, unit, required=True)
    if times.dtype.kind == "M":
        return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s"), last_digit(sample)
    is_plain = all(re.fullmatch(r"[\d.]+", text) for text in sample)
    return times, last_digit(sample) * unit * is_plain


def _no_match(path: Path) -> InputError:
    return InputError(f"{path}: the pattern matches no line; test it on a line of the log")


def _found(
    path: Path, pattern: re.Pattern[str], groups: Groups, notes: list[str]
) -> Iterator[Found]:
    cells, matched = Cells(str(path), "line"), 0
    for block in blocks(path, notes):
        texts = _matches(block, pattern)
        rows = texts.index.to_numpy(np.int64) - block.first
        points = {"line": block.first + rows, "rank": ranks_of(block.lines.take(rows))}
        for group, (name, unit) in groups.items() if len(rows) else ():
            if name in TIMES:
                points[name], tick = _seconds(texts[group], unit, cells)
                points[f"{name}_tick"] = np.full(len(rows), tick)
                if name != "timestamp" and (points[name] < 0).any():
                    raise cells.refuse(texts[group], points[name] < 0, "a time cannot be negative")
            else:
                counts = texts[group].str.replace(r"[,_](?=\d{3}\b)", "", regex=True)
                points[name] = cells.numbers(counts)
        matched += len(rows)
        yield Found(pd.DataFrame(points), find_marks(block, USERS_LOG, rows))
    if not matched:
        raise _no_match(path)


def _with_time_resolved(path: Path, pattern: re.Pattern[str], groups: Groups) -> Groups:
    """A group named `time` is a duration, unless it only rises."""
    group = next((group for group, (name, _) in groups.items() if name == "time"), None)
    if group is None:
        return groups
    if any(name in TIMES for name, _ in groups.values()):
        return {each: known for each, known in groups.items() if each != group}
    found = (_matches(block, pattern)[group] for block in blocks(path, []))
    texts = next((each for each in found if len(each)), None)
    if texts is None:
        raise _no_match(path)
    times = _seconds(texts, 1.0, Cells(str(path), "line"))[0]
    changes = np.diff(times)
    is_running = np.sum(changes > 0) >= 2 * MIN_REPEATS and np.mean(changes < 0) < 0.02
    is_clock_time = is_running and ":" in _sample(texts)[0]
    name = "timestamp" if is_clock_time else "elapsed" if is_running else "duration"
    return groups | {group: (name, groups[group][1])}


def _mean_note(steps: float) -> str:
    return (
        f"The log has a line every {steps:,.0f} steps. The duration on each line was read as the "
        "mean of those steps. If it is their total, name the group `interval`."
    )


def _is_mean(groups: Groups) -> bool:
    return {name for name, _ in groups.values()}.intersection(TIMES) == {"duration"}


def _open_series(path: Path, pattern: re.Pattern[str], groups: Groups) -> Catalog:
    notes: list[str] = []
    groups = _with_time_resolved(path, pattern, groups)
    log = assemble(_found(path, pattern, groups, notes), USERS_LOG)
    if log.counted_on:
        notes.append(
            f"In {path.name} the step numbers restart {log.counted_on} times. The steps were "
            "numbered as one continuous run."
        )
    if log.repeats:
        notes.append(
            f"{log.repeats:,} lines repeat a step, and were left out. To keep them, add a `rank` "
            "or `name` group to the pattern."
        )
    is_mean = _is_mean(groups)
    if is_mean and len(log.intervals) and not log.merged_steps and log.intervals.steps.median() > 1:
        notes.append(_mean_note(log.intervals.steps.median()))
    return catalog_of(entries_of(path, log, notes), 1)


def _with_durations(texts: pd.DataFrame, groups: Groups, cells: Cells) -> pd.DataFrame:
    """The table's own columns, with a `duration` in place of the groups that only logs have."""
    named = {name: (group, unit) for group, (name, unit) in groups.items()}
    table = texts.drop(columns=[group for group in texts if LOG_TIMES.fullmatch(str(group))])
    if "duration" in named and any(map(is_clock, _sample(texts[named["duration"][0]]))):
        group, unit = named["duration"]
        return table.drop(columns=group).assign(duration=_seconds(texts[group], unit, cells)[0])
    if has_times(set(named)):
        return table
    name = next(name for name in ("interval", "timestamp", "elapsed") if name in named)
    times = pd.Series(_seconds(texts[named[name][0]], named[name][1], cells)[0], texts.index)
    if name != "interval":
        is_time_of_day = name == "timestamp" and times.max() <= DAY_S
        times = times.groupby(texts[named["rank"][0]] if "rank" in named else 0 * times).diff()
        times = times.mask(is_time_of_day & (times < -DAY_S / 2), times + DAY_S)
    return table.assign(duration=times)[times >= 0]


def _counting_on(step: pd.Series[float], path: Path, warnings: list[str]) -> pd.Series[float]:
    """Steps that begin again continue instead."""
    back = -step.diff()
    if again := int((back > 0).sum()):
        warnings.append(
            f"In {path.name} the step numbers restart {again} times. The steps were numbered as "
            "one continuous run."
        )
        return step + (back + usual_gap(step.to_numpy())).where(back > 0, 0).cumsum()
    return step


def _open_table(
    paths: list[Path], pattern: re.Pattern[str], groups: Groups, warnings: list[str]
) -> Catalog:
    tables = []
    for path in each_file(paths):
        texts = pd.concat([_matches(block, pattern) for block in blocks(path, warnings)])
        if texts.empty:
            raise _no_match(path)
        cells = Cells(str(path), "line")
        table = tidy(_with_durations(texts, groups, cells), cells)
        warnings += cells.warnings
        if "step" in table and ("rank" not in table or table["rank"].nunique() == 1):
            table["step"] = _counting_on(table.step, path, warnings)
        tables.append(table)
    table = join_tables(tables, paths)
    are_steps = not {"kind", "name"} & set(table)
    steps = usual_gap(np.unique(table.step.dropna())) if are_steps and "step" in table else 1.0
    if steps > 1 and "start" not in table and _is_mean(groups):
        table["duration"] *= steps
        warnings.append(_mean_note(steps))
    job = read_table(table, str(paths[0]))
    if len(job.ranks) == 1 and are_steps:
        job.step_times, job.is_whole_job = table.duration.to_numpy() / steps, True
        job.step_numbers = np.nan_to_num(table.get("step", np.arange(len(table)))).astype(float)
        warnings.append(ONLY_STEP_TIMES)
    return Catalog.of(job)


def open_matches(paths: list[Path], pattern: str, warnings: list[str]) -> Catalog:
    """Several files are the ranks of one job."""
    compiled, groups = _compiled(pattern)
    names = [name for name, _ in groups.values()]
    if len(paths) == 1 and set(names) <= SERIES_GROUPS and len(set(names)) == len(names):
        return _open_series(paths[0], compiled, groups)
    return _open_table(paths, compiled, groups, warnings)
