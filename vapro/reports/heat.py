"""Turns the engine's speeds into a map that agrees with the verdict.

Each cell becomes one byte, which says what the cell is and how slow it was. A lower byte matters
more, so the minimum of several rows keeps a finding in sight.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.channels import Channel
from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import CATEGORIES, Job
from vapro_analysis.model.result import Result, Views
from vapro_analysis.settings import MIN_BINS
from vapro_analysis.views.findings import MAX_SPIKES

from .layout import Rows

# A finding's cell holds its speed in percent. Any other cell holds NO_FINDING plus its speed.
WARM_UP, NO_FINDING, NOT_JUDGED = 105, 110, 255
# From this percentage on, a speed is drawn as normal.
NORMAL = 93
# A finding must explain this share of the slowness in its ranks and time to be drawn there.
LEAST_EXPLAINED = 0.25
# As a share of the run.
LONGEST_BIN = 1 / MIN_BINS


@dataclass(frozen=True)
class Palette:
    finding: tuple[tuple[int, str], ...]  # by speed in percent
    normal: str
    no_finding: str
    warm_up: str

    def scale(self) -> list[tuple[float, str]]:
        """The colours of the bytes, from 0 to 1."""
        stops = [
            *self.finding,
            *((NORMAL, self.normal), (WARM_UP - 2, self.normal)),
            *((WARM_UP - 1, self.warm_up), (WARM_UP + 1, self.warm_up)),
            *((NO_FINDING - 1, self.no_finding), (NO_FINDING + 30, self.no_finding)),
            *((NO_FINDING + NORMAL, self.normal), (NOT_JUDGED, self.normal)),
        ]
        return [(byte / NOT_JUDGED, colour) for byte, colour in stops]


# Only findings are orange. In the light theme slower is darker, which survives a grey printer.
LIGHT = Palette(
    finding=((0, "#3B1000"), (35, "#9A3200"), (60, "#EE7B1A"), (80, "#FDD37A")),
    normal="#E4F0F7",
    no_finding="#9DB2C2",
    warm_up="#8FD0B8",
)
DARK = Palette(
    finding=((0, "#FFE9C7"), (35, "#FFB15C"), (60, "#E2711D"), (80, "#8F4A14")),
    normal="#223443",
    no_finding="#587188",
    warm_up="#2E7D63",
)
HANG = "#A23B9B"


def categories_of(finding: Finding) -> set[str]:
    """Its own, and those in which it had side effects."""
    channels = (Channel[name.upper()] for name in finding.breakdown)
    return {finding.category, *(CATEGORIES[channel.category] for channel in channels)}


def _cells_of(finding: Finding, rows: Rows, edges: Array) -> Array:
    """By row and column."""
    during = (edges[1:] > finding.start_s) & (edges[:-1] < finding.end_s)
    is_culprit = np.isin(rows.numbers, finding.ranks) | (not finding.ranks)
    return np.asarray(is_culprit[:, None] & during)


def _explains(finding: Finding, speed: Array) -> bool:
    """A slight, long finding must not take the blame for the program's own slow phases."""
    lost = 1 - speed[~np.isnan(speed)].clip(0, 1)
    if not finding.slowdown or not len(lost):
        return True
    return bool(1 - 1 / finding.slowdown >= LEAST_EXPLAINED * lost.mean())


def _spike_cells(finding: Finding, rows: Rows, edges: Array, is_slow: Array) -> Array:
    """The runs of slow cells that touch a spike. The map spreads a spike over its whole bin."""
    begins = is_slow & ~np.pad(is_slow, ((0, 0), (1, 0)))[:, :-1]
    run = np.cumsum(begins).reshape(is_slow.shape) * is_slow
    touched, is_near = np.zeros((2, *is_slow.shape), bool)
    # Where all of a row is slow for another reason, the run does not end with the bin.
    reach = LONGEST_BIN * edges[-1]
    for spike in finding.spikes:
        before, after = spike.start_s - edges[1:], edges[:-1] - spike.start_s - spike.excess_s
        distance, row = np.maximum(before, after), rows.numbers == spike.rank
        touched[row] |= distance <= 0
        is_near[row] |= distance <= reach
    return np.asarray(np.isin(run, run[touched & is_slow]) & is_near)


def map_cells(views: Views, findings: list[Finding], category: str, rows: Rows) -> Array:
    """The bytes of one category, by row and column."""
    speed = views.maps[category][rows.index]
    edges = np.linspace(0, views.wall_s, speed.shape[1] + 1)
    percent = np.round(100 * np.nan_to_num(speed, nan=1).clip(0, 1)).astype(np.uint8)
    is_slow, is_owned = percent < NORMAL, np.zeros(speed.shape, bool)
    for finding in findings:
        if finding.kind == "hang" or category not in categories_of(finding):
            continue
        if 0 < len(finding.spikes) < MAX_SPIKES:
            is_owned |= _spike_cells(finding, rows, edges, is_slow)
        elif _explains(finding, speed[own := _cells_of(finding, rows, edges)]):
            is_owned |= own
    cells: Array = np.where(is_owned & is_slow, percent, NO_FINDING + percent).astype(np.uint8)
    is_early = edges[:-1] < views.tables["warm_up"].end_s[category]
    # The ranks share their warm-up, so it is drawn on all of them or on none.
    if np.any(is_slow[:, is_early].mean(axis=0) >= 0.5):
        cells[is_early & ~(is_owned & is_slow)] = WARM_UP
    cells[np.isnan(speed)] = NOT_JUDGED
    return cells


def hang_of(result: Result) -> Finding | None:
    return next((each for each in result.findings if each.kind == "hang"), None)


def time_range(result: Result) -> tuple[float, float]:
    """What a map shows. A hang comes after the last event."""
    views, hang = result.views, hang_of(result)
    start, end = (
        (views.selection.start, min(views.selection.end, views.wall_s)) if views else (0, 0)
    )
    if hang:
        # A dump does not say how long a hang lasted. It still gets room on the map.
        end = max(end, hang.end_s, 1.05 * hang.start_s)
    return start, end if end > start else start + 1


def rows_of(job: Job, result: Result) -> Rows:
    if result.views:
        return Rows.of(job, result.views.selection.ranks)
    if len(job.ranks) == job.rank_count > 0:
        return Rows.of(job)
    named = {rank for finding in result.findings for rank in finding.ranks}
    return Rows.of_numbers(sorted(named | {call.rank for call in job.issued}))


def worst_of_bands(cells: Array, most: int) -> tuple[Array, int]:
    """At most that many rows, and how many each stands for. A lone slow rank must stay visible."""
    height = -(-len(cells) // most)
    return np.minimum.reduceat(cells, np.arange(0, len(cells), height)), height
