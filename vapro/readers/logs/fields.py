"""Turns the text that a line's groups captured into numbers and seconds."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vapro_analysis.model.columns import Array

from ..tables.columns import UNITS
from .lines import Texts, groups_of

TIMES = ("duration", "interval", "elapsed", "cpu", "timestamp")
CLOCK = (
    r"^(?:(?P<days>\d+)(?:-| days?, ))?(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[\d.,]+)$"
)
CLOCK_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
GROUPED = r"^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
# Enough values to show how many decimals a program prints.
SAMPLE = 50


def numbers(texts: Texts) -> Array:
    """NaN for what is no number. A comma marks decimals, unless it groups thousands."""
    try:
        values = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.utf8_rtrim(texts, ",")
        grouped = pc.match_substring_regex(texts, GROUPED)
        texts = pc.if_else(grouped, *(pc.replace_substring(texts, ",", new) for new in ("", ".")))
        is_number = pc.match_substring_regex(texts, r"^-?\d+\.?\d*([eE][-+]?\d{1,3})?$")
        values = pc.if_else(is_number, texts, None).cast(pa.float64())
    return np.asarray(values.to_numpy(zero_copy_only=False))


def is_clock(text: str) -> bool:
    """Whether it is a time of day, or a length such as 12:05."""
    return bool(re.match(CLOCK, text))


def clock_seconds(texts: Texts) -> Array:
    parts = {name: numbers(each) for name, each in groups_of(texts, CLOCK).items()}
    seconds = parts.pop("seconds")
    return np.asarray(seconds + sum(CLOCK_UNITS[n] * np.nan_to_num(v) for n, v in parts.items()))


def _date_seconds(texts: Texts) -> Array:
    texts = pc.replace_substring(texts, ",", ".")
    try:
        dates = texts.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        dates = pd.to_datetime(texts.to_pandas(), errors="coerce", format="ISO8601").to_numpy()
    return np.asarray((dates - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def last_digit(sample: list[str]) -> float:
    """What the last printed digit of these values is worth."""
    found = [re.search(r"(?:[.,](\d*))?(?:[eE]([-+]?\d\d?))?$", text) for text in sample]
    return min((10.0 ** (int(m[2] or 0) - len(m[1] or "")) for m in found if m), default=0.0)


def _seconds(texts: Texts, unit: Array | float) -> tuple[Array, Array | float]:
    """The values, and their resolution."""
    sample = [text for text in texts.drop_null()[-SAMPLE:].to_pylist() if text]
    if sample and ":" in sample[0]:
        convert = clock_seconds if is_clock(sample[0]) else _date_seconds
        return convert(texts), last_digit(sample)
    return numbers(texts) * unit, last_digit(sample) * unit


def values_of(groups: Mapping[str, Texts]) -> dict[str, Array]:
    """Columns under the groups' plain names. Each time has its resolution in `<name>_tick`."""
    unit: Array | float = 1.0
    if "unit" in groups:
        is_ms = pc.equal(groups["unit"], "ms").to_numpy(zero_copy_only=False)
        unit = np.where(is_ms, UNITS["ms"], 1.0)
    columns: dict[str, Array] = {}
    for group, texts in groups.items():
        name, _, suffix = group.partition("_")
        if name == "unit" or texts.null_count == len(texts):
            continue
        if name == "series":
            columns[name] = _series(texts)
        elif name in TIMES:
            columns[name], tick = _seconds(texts, UNITS[suffix] if suffix else unit)
            columns[f"{name}_tick"] = np.broadcast_to(tick, len(texts))
        else:
            columns[name] = numbers(texts)
    return columns


def _series(bars: Texts) -> Array:
    """A number for each progress bar, from its title and its length. The title may count epochs."""
    names = pc.replace_substring_regex(bars.fill_null(""), r"[ \d/:\[\]]*%\|.*/", " ")
    coded = names.dictionary_encode()
    digests = pd.util.hash_array(coded.dictionary.to_numpy(zero_copy_only=False))
    return np.asarray((digests >> np.uint64(12)).astype(float)[coded.indices.to_numpy()])
