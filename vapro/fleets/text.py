"""A fleet's summary for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from ..reports.text import Line, wrapped
from ..words import counted
from .overview import Overview, event_sentence

MOST_SUSPECTS, MOST_EVENTS, MOST_SKIPPED = 10, 5, 5
BLANK = ("", "")


def _more(count: int, what: str) -> Iterator[Line]:
    if count > 0:
        yield f"The JSON and HTML reports list {counted(count, f'more {what}')}.", "dim"


def _suspects(overview: Overview, width: int) -> Iterator[Line]:
    for number, host in enumerate(overview.suspects[:MOST_SUSPECTS], 1):
        yield BLANK
        style = "bold" if host.recovered else "bold red"
        yield from wrapped(f"{number}. {host.host}{' (recovered)' * host.recovered}", width, style)
        for sentence in overview.about(host):
            yield from wrapped(sentence, width, indent="   ")
    yield from _more(len(overview.suspects) - MOST_SUSPECTS, "suspect")
    if overview.commands:
        yield BLANK
        yield "To keep one job, or all jobs, off these hosts, use one of:", ""
        # Not wrapped, so that they can be pasted.
        yield from ((f"   {command}", "cyan") for command in overview.commands)


def _events(overview: Overview, width: int) -> Iterator[Line]:
    if overview.events:
        yield BLANK
        yield "Faults that many jobs shared, for which no host is blamed:", "bold"
    costliest = sorted(overview.events, key=lambda event: -event.lost_node_hours)
    for event in costliest[:MOST_EVENTS]:
        yield from wrapped(event_sentence(event), width, indent="   ")
    yield from _more(len(overview.events) - MOST_EVENTS, "event")


def summary(overview: Overview, width: int = 80) -> Iterator[Line]:
    yield from wrapped(f"vapro: {overview.verdict}.", width, "bold")
    yield from wrapped(f"{overview.scope}.", width, "dim")
    yield from _suspects(overview, width)
    yield from _events(overview, width)
    if overview.skipped or overview.warnings:
        yield BLANK
    for each in overview.skipped[:MOST_SKIPPED]:
        yield from wrapped(f"Skipped {each.path}: {each.reason}", width, "yellow")
    yield from _more(len(overview.skipped) - MOST_SKIPPED, "skipped path")
    for warning in overview.warnings:
        yield from wrapped(warning, width, "yellow")


def print_summary(overview: Overview, file: TextIO) -> None:
    console = Console(file=file, soft_wrap=True)
    for line, style in summary(overview, min(max(console.width, 64), 110)):
        fitting = line.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.print(Text(fitting, style))
