"""Guesses a pattern for an unknown log. A guess is too often wrong to be used unasked."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.settings import MIN_REPEATS

from .applications import DATE
from .lines import COLOURS

MAX_LINE = 500
SHAPES = 8
CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
VALUE = re.compile(rf"(\d{{4}}-\d\d-\d\d[ T]{CLOCK}|{CLOCK}|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)")
LABEL = re.compile(r"[A-Za-z][\w/()\[\]]*[^\w]{0,6}$")
UNIT = r"(ms|us|ns|s|secs?|seconds|min)"
STEP_WORDS = re.compile(r"(?i)step|iter|\bit\b|batch|update|cycle")
TIME_WORDS = re.compile(rf"(?i)time|took|elapsed|duration|wall|\b{UNIT}/")
OTHER_TIMES = re.compile(r"(?i)\beta\b|remain|left|data|avg|average")


@dataclass
class _Field:
    """One of the values in lines of one shape."""

    place: int
    label: str  # the word before it, with what stands between them
    after: str
    texts: list[str]

    @property
    def values(self) -> Array:
        return np.array([float(re.sub(r"[- T:,]", "", t) if ":" in t else t) for t in self.texts])

    @property
    def rises(self) -> bool:
        """Nearly always, since a log may hold several runs."""
        change = np.diff(self.values.clip(max=1e30))
        return bool(np.mean(change < 0) < 0.1 and np.mean(change > 0) > 0.3)

    def regex(self, group: str, value: str) -> str:
        label = r"\s+".join(re.escape(word) for word in self.label.split())
        return rf"{label}\s*(?P<{group}>{value})" if label else rf"(?P<{group}>{value})"


def _fields(lines: list[list[str]]) -> list[_Field]:
    """Each line is split into text and values, in turn."""
    first = lines[0]
    return [
        _Field(
            place,
            label[0] if (label := LABEL.search(first[place - 1][-60:])) else "",
            first[place + 1],
            [line[place] for line in lines],
        )
        for place in range(1, len(first), 2)
    ]


def _time_part(field: _Field) -> tuple[int, str] | None:
    """How good a time the field is, the best first, and its part of the pattern."""
    text = field.texts[0]
    if len(set(field.texts)) < 2 or OTHER_TIMES.search(field.label):
        return None
    if ":" in text:
        is_length = text.count(":") == 1 or TIME_WORDS.search(field.label)
        if is_length and field.label:
            return 2, field.regex("elapsed" if field.rises else "duration", "[0-9:.]+")
        whole = DATE if "-" in text else r"(?P<timestamp>\d+:\d\d:\d\d(?:[.,]\d+)?)"
        return (3, whole) if field.rises else None
    unit = re.match(rf" ?{UNIT}\b", field.after) or re.search(rf"(?:\b|_){UNIT}\b", field.label)
    is_rate = re.search(r"/ ?s(ec)?\b", field.label)
    if not field.label or is_rate or not (unit or TIME_WORDS.search(field.label)):
        return None
    # Without a unit, a time that rises is more likely the simulated one.
    if field.rises and not unit and not re.search(r"(?i)elapsed|wall", field.label):
        return None
    group = ("elapsed" if field.rises else "duration") + f"_{unit[1] if unit else 's'}"
    return int(not unit), field.regex(group, r"[0-9.]+(?:[eE][-+]?\d+)?")


def _guess(lines: list[list[str]]) -> str | None:
    fields = _fields(lines)
    times = [(*part, each.place) for each in fields if (part := _time_part(each))]
    if not times:
        return None
    quality, time, place = min(times, key=lambda each: each[0])
    parts = {place: time}
    counters = (
        each
        for each in fields
        if each.place != place and STEP_WORDS.search(each.label) and each.texts[0].isdigit()
    )
    if step := next((each for each in counters if each.rises), None):
        parts[step.place] = step.regex("step", r"\d+")
    elif quality > 2:  # any log has timestamps
        return None
    return r".*?\b".join(parts[place] for place in sorted(parts))


def pattern_advice(text: str) -> str:
    """The end of a refusal: a ready option for the log that begins with this text, or nothing."""
    shapes: dict[str, list[list[str]]] = defaultdict(list)
    for line in re.sub(COLOURS, "", text).splitlines():
        parts = VALUE.split(line[:MAX_LINE])
        shapes["#".join("".join(each.split()).rstrip("-") for each in parts[::2])].append(parts)
    for lines in sorted(shapes.values(), key=len, reverse=True)[:SHAPES]:
        lines = [each for each in lines if len(each) == len(lines[0])]
        pattern = _guess(lines) if len(lines) >= MIN_REPEATS else None
        if pattern and pattern.isprintable() and re.search(pattern, "".join(lines[0])):
            return (
                ". This pattern may work, but check that it picks the right number and unit: "
                f"--pattern {shlex.quote(pattern)}"
            )
    return ""
