"""Checks how a user wants an analysis narrowed and tuned."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from vapro_analysis.model.job import Job
from vapro_analysis.settings import THRESHOLDS, Selection, Settings

from .errors import InputError
from .words import rank_list

SHARES = ("min_cost", "false_alarm")


def parse_ranks(text: str) -> list[int]:
    ranks: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r" *(\d{1,7})(?:-(\d{1,7}))? *", part)
        if not (span := match and range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise InputError(f"--ranks {text}: not a list of ranks; write it like 0-7,12")
        ranks += span
    return ranks


def _number(name: str, value: Any) -> float:
    try:
        if not math.isnan(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} is {value!r}; it must be a number")


def checked_settings(thresholds: Mapping[str, Any] | None) -> Settings:
    settings = {}
    for name, value in (thresholds or {}).items():
        if name not in THRESHOLDS:
            raise InputError(f"there is no threshold {name!r}; choose from {', '.join(THRESHOLDS)}")
        # The rest are factors, like a finding's slowdown. The engine counts from 0.
        low, high, example = (0, 1, 0.05) if name in SHARES else (1, 1000, 1.2)
        settings[name] = _number(name, value) - low
        if not 1e-9 <= settings[name] < high - low:
            raise InputError(
                f"{name} is {value}; it must be between {low} and {high}, such as {example}"
            )
    return Settings().with_thresholds(settings)


def checked_ranks(job: Job, ranks: Any) -> frozenset[int]:
    try:
        chosen = frozenset(map(operator.index, ranks if isinstance(ranks, Iterable) else [ranks]))
    except TypeError:
        raise InputError(f"ranks is {ranks!r}; give whole numbers, as in range(8)") from None
    present = [rank.number for rank in job.ranks] or list(range(job.size))
    if chosen.isdisjoint(present):
        has = rank_list(present) if present else "no ranks"
        raise InputError(f"none of the chosen ranks has events; the job has {has}")
    return chosen


def checked_options(job: Job, ranks: Any, start_s: Any, end_s: Any, thresholds: Any) -> Settings:
    start = 0.0 if start_s is None else max(_number("the start", start_s), 0.0)
    end = math.inf if end_s is None else _number("the end", end_s)
    if end <= start:
        raise InputError(f"the end ({end:g} s) is not after the start ({start:g} s); swap them")
    selection = Selection(None if ranks is None else checked_ranks(job, ranks), start, end)
    return replace(checked_settings(thresholds), selection=selection)


def described(settings: Settings) -> str:
    chosen = settings.selection
    who = "all ranks" if chosen.ranks is None else rank_list(sorted(chosen.ranks))
    until = "the end" if chosen.end == math.inf else f"{chosen.end:g} s"
    return f"{who}, from {chosen.start:g} s to {until}"
