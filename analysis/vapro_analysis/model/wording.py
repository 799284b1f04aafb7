"""Numbers and lists as a person would say them, for the sentences of a finding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .columns import Array

# A larger ratio says only that the baseline was close to zero.
MAX_FACTOR = 100


def duration(seconds: float) -> str:
    """Less than a nanosecond is a rounding error, and is shown as zero."""
    if abs(seconds) < 1e-9:
        return "0.0 s"
    if seconds < 0:
        return f"-{duration(-seconds)}"
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 300:
        return f"{seconds / 60:.1f} min"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    if seconds >= 0.01:
        return f"{seconds * 1e3:.0f} ms"
    return f"{seconds * 1e3:.2g} ms" if seconds >= 1e-6 else f"{seconds * 1e9:.0f} ns"


def factor(slowdown: float) -> str:
    if slowdown > MAX_FACTOR:
        return f"over {MAX_FACTOR}"
    decimals = 2 if slowdown < 1.2 else 1 if slowdown < 20 else 0
    return f"{slowdown:.{decimals}f}"


def times_as_long(slowdown: float) -> str:
    return f"{factor(slowdown)} times as long"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int) -> str:
    """For example "a, b and c", or "a, b and 5 more"."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def _runs(ranks: Sequence[int]) -> list[Array]:
    ordered = np.sort(ranks)
    return np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1) if len(ordered) else []


def rank_spans(ranks: Sequence[int]) -> list[str]:
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in _runs(ranks)]


def rank_list(ranks: Sequence[int], most: int = 6) -> str:
    """For example "rank 3" or "ranks 0-7, 12"."""
    text, rest = ", ".join(rank_spans(ranks)[:most]), sum(map(len, _runs(ranks)[most:]))
    return f"rank{'s' * (len(ranks) > 1)} {text}" + (f" and {rest} more" if rest else "")
