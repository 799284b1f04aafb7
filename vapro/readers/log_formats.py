"""The step times in the logs of well-known programs."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import pandas as pd

NUMBER = r"(\d[\d,]*(?:\.\d*)?(?:[eE][-+]?\d+)?)"
# What a program does between two steps now and then.
INTERLUDE = re.compile(
    r"\b(val(idation)? loss|saving (the )?checkpoint|evaluating|validation)\b", re.I
)


@dataclass
class Stretch:
    """The time from one line of a log to the next."""

    step: float  # the last one in it
    seconds: float
    steps: float = 1
    name: str = "step"
    size: float = 1  # what one step's time should scale with


Lines = list[str]


def _number(text: str) -> float:
    grouped = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text)
    return float(text.replace(",", "" if grouped else ".", -1 if grouped else 1).partition(",")[0])


def _matches(lines: Lines, hint: str, pattern: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each step's line, once however many ranks print it, and what to call the step."""
    search, name = re.compile(pattern).search, "step"
    recent: list[str] = []
    for line in lines:
        if hint in line and (match := search(line)):
            if match["step"] not in recent:
                recent = [*recent[-2:], match["step"]]
                yield match, name if recent[1:] else "step"
                name = "step"
        elif len(line) < 300 and INTERLUDE.search(line):
            name = "step with an evaluation or checkpoint"


def _differences(points: list[tuple[float, float, str, float]]) -> Iterator[Stretch]:
    """From each step's number, running time, name and size. Either count may begin again."""
    for (before, then, _, _), (step, now, name, size) in pairwise(points):
        if step > before:
            yield Stretch(step, now - then if now >= then else now, step - before, name, size)


def megatron(lines: Lines) -> Iterator[Stretch]:
    pattern = rf"iteration +(?P<step>\d+) */.*elapsed time per iteration \((m?s)\): *{NUMBER}"
    found = list(_matches(lines, "elapsed time per", pattern))
    steps = pd.Series([int(match["step"]) for match, _ in found], dtype=float)
    gaps = steps.diff()
    gaps = gaps.where(gaps > 0, gaps[gaps > 0].median() if (gaps > 0).any() else 1)
    for (match, name), step, gap in zip(found, steps, gaps, strict=True):
        batch = re.search(r"global batch size: *(\d+)", match.string)
        seconds = _number(match[3]) / (1e3 if match[2] == "ms" else 1)
        yield Stretch(step, seconds * gap, gap, name, float(batch[1]) if batch else 1)


def nanogpt(lines: Lines) -> Iterator[Stretch]:
    for match, name in _matches(lines, "iter ", rf"iter (?P<step>\d+): loss .*?time {NUMBER} ?ms"):
        yield Stretch(float(match["step"]), _number(match[2]) / 1e3, 1, name)
    for match, _ in _matches(
        lines, " ms", rf"step +(?P<step>\d+)(?:/\d+)? *[|:].*?\W{NUMBER} ms\b"
    ):
        yield Stretch(float(match["step"]), _number(match[2]) / 1e3)
    # The speed runs print a running time, which stops for validation.
    running = _matches(lines, "train_time", rf"step:(?P<step>\d+)/\d+ .*?train_time:{NUMBER}ms")
    points = [(float(m["step"]), _number(m[2]) / 1e3, "step", 1.0) for m, _ in running]
    yield from _differences(
        [(0, 0, "step", 1), *points] if points and points[0][0] == 1 else points
    )


def torchtitan(lines: Lines) -> Iterator[Stretch]:
    stamp = r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?)"
    found = _matches(lines, "loss:", rf"{stamp}.*?step: *(?P<step>\d+) +loss:.*\b[tw]ps:")
    yield from _differences(
        [
            (float(m["step"]), pd.Timestamp(m[1].replace(",", ".")).timestamp(), n, 1)
            for m, n in found
        ]
    )


def _mllog_events(lines: Lines) -> Iterator[tuple[float, str, dict[str, object]]]:
    for line in lines:
        if old := re.search(r":::MLL (\d+\.?\d*) (\w+):", line):
            yield float(old[1]), old[2], {}
        elif ":::MLLOG {" in line:
            try:
                event = json.JSONDecoder().raw_decode(line.partition(":::MLLOG ")[2])[0]
                yield (
                    float(event["time_ms"]) / 1e3,
                    str(event["key"]),
                    dict(event.get("metadata") or {}),
                )
            except (KeyError, RecursionError, TypeError, ValueError):
                yield 0, "damaged", {}


def mlperf(lines: Lines) -> Iterator[Stretch]:
    # Some reference codes print the time of every so many steps, which is finer than the events.
    sampled = rf"(?:TRAIN|Epoch:) \[(?P<step>\d+\]\[ *\d+)/(\d+)\]\s+Time +{NUMBER}"
    if found := [match for line in lines if "Time" in line and (match := re.search(sampled, line))]:
        for where, match in {match["step"]: match for match in found}.items():
            epoch, step = map(int, where.split("]["))
            yield Stretch(epoch * int(match[2]) + step, _number(match[3]), name="sampled step")
        return
    events = list(_mllog_events(lines))
    keys = [key for _, key, _ in events]
    mark = max(("train_loss", "tracked_stats", "block_stop", "epoch_stop"), key=keys.count)
    since, began, place, step = None, None, None, 0
    for time, key, details in events:
        here = [details.get(name) for name in ("samples_count", "step", "step_num", "epoch_num")]
        if key in ("run_start", "eval_start"):
            since, began = (time, None) if key == "run_start" else (since, began or time)
        elif key == "eval_stop" and began and since:
            yield Stretch(step, max(time - began, 0), 0, "evaluation")
            since, began = since + time - began, None
        elif key == mark and (here != place or here == [None] * 4):
            step, place = step + 1, here
            if since and time > since:
                yield Stretch(step, time - since)
            since = time


def _thermo_tables(lines: Lines) -> Iterator[tuple[list[str], list[list[float]]]]:
    header: list[str] = []
    rows: list[list[float]] = []
    for line in [*lines, "Loop time"]:
        words = line.split()
        if multi := re.match(rf"-+ Step +(\d+) -+ CPU = +{NUMBER}", line):
            header, words = ["Step", "CPU"], [multi[1], multi[2]]
        heads = "Step" in words[:3] and len(words) > 1 and all(word[0].isalpha() for word in words)
        if heads or line.startswith("Loop time"):
            if rows:
                yield header, rows
            header, rows = [] if line.startswith("Loop time") else words, []
        elif (
            len(words) == len(header)
            and words
            and re.fullmatch(r"[-+.,\deEnaif ]+", " ".join(words))
        ):
            try:
                rows.append([float(word.replace(",", ".")) for word in words])
            except ValueError:
                continue


def thermo(lines: Lines) -> Iterator[Stretch]:
    for header, rows in _thermo_tables(lines):
        table = dict(zip(header, zip(*rows, strict=True), strict=True))
        steps, ones = table["Step"], [1.0] * len(rows)
        # Runs of different lengths are different stages of a simulation.
        name = f"run of {steps[-1] - steps[0]:.0f} steps"
        if "CPU" in table:
            sizes = table.get("Np") or table.get("Atoms") or ones
            yield from _differences(
                list(zip(steps, table["CPU"], [name] * len(rows), sizes, strict=True))
            )
        elif "S/CPU" in table:
            for before, step, rate in zip(steps, steps[1:], table["S/CPU"][1:], strict=False):
                if rate > 0 and step > before:
                    yield Stretch(step, (step - before) / rate, step - before, name)


@dataclass
class Format:
    title: str
    signature: str
    parse: Callable[[Lines], Iterator[Stretch]]
    without_times: str = "It has fewer than two lines with a step's time."


FORMATS = (
    Format("Megatron-LM", r"elapsed time per iteration \(m?s\)", megatron),
    Format("torchtitan", r"step: *\d+ +loss:[^\n]*\b[tw]ps:", torchtitan),
    Format(
        "nanoGPT",
        r"train_time:\d|iter \d+: loss [^\n]*time \d"
        r"|step +\d+(/\d+)? *[|:][^\n]*loss[^\n]*\d ms\b",
        nanogpt,
    ),
    Format("MLPerf", r":::MLL(OG)? |(TRAIN|Epoch:) \[\d+\]\[ *\d+/\d+\]\s+Time", mlperf),
    Format(
        "LAMMPS or SPARTA",
        r"(LAMMPS|SPARTA) \(\d|Loop time of |Per MPI rank memory| Step +\d+ -+ CPU ="
        r"|\bStep +(\S+ +){0,30}(S/)?CPU\b",
        thermo,
        "Its thermo table has no step times. Add the `cpu` keyword to thermo_style "
        "(stats_style in SPARTA).",
    ),
)
