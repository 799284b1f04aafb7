"""Finds which application wrote a log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from vapro_analysis.settings import MIN_REPEATS

from .application import COMMON_MARKS, HANG, Application
from .applications import APPLICATIONS
from .lines import Block, Texts, any_of, rows_with

# Lines with step times can come after megabytes of a program's settings.
SEARCHED_CHARACTERS = 64 << 20
# Any program can hang before its first step, or print its steps in a way of its own.
ONLY_A_HANG = Application(
    "PyTorch",
    signature=COMMON_MARKS[HANG],
    without_times="vapro does not know how this program prints its step times. To analyse "
    "them too, give --pattern.",
)


def _count(lines: Texts, application: Application) -> int:
    rows = rows_with(lines, application.line)
    if application.unless:
        rows = np.delete(rows, rows_with(lines.take(rows), application.unless))
    found = len(rows_with(lines.take(rows), application.also) if application.also else rows)
    # One header stands for a whole table.
    return found * MIN_REPEATS if application.has_tables else found


def application_of(source: Iterable[Block], *, by_signature: bool = True) -> Application | None:
    """The first with enough lines, else the one with the most, else one whose signature shows."""
    counts: Counter[int] = Counter()
    rivals, searched = len(APPLICATIONS), 0
    signed: list[Texts] = []
    for block in source:
        lines = block.lines.take(
            rows_with(block.lines, any_of(each.line for each in APPLICATIONS[:rivals]))
        )
        for index, application in enumerate(APPLICATIONS[:rivals] if len(lines) else ()):
            counts += Counter({index: _count(lines, application)})
            if counts[index] >= MIN_REPEATS:
                rivals = index
                break
        if by_signature and not counts:
            signatures = any_of(each.signature for each in (*APPLICATIONS, ONLY_A_HANG))
            signed.append(block.lines.take(rows_with(block.lines, signatures)[:1000]))
        searched += len(block.text)
        if not rivals or searched >= SEARCHED_CHARACTERS:
            break
    if counts:
        return APPLICATIONS[rivals if rivals < len(APPLICATIONS) else counts.most_common(1)[0][0]]
    if not signed:
        return None
    lines = pa.concat_arrays(signed)
    known = (each for each in (*APPLICATIONS, ONLY_A_HANG) if each.signature)
    return next((each for each in known if len(rows_with(lines, each.signature))), None)
