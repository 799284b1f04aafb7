"""Draws the map of speed by rank and time, as the page does."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import PercentFormatter

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.result import Result, Views

from .. import words
from . import heat
from .layout import OUTLINE, Rows, literal

MAX_BANDS = 128
MAX_LABELS = 16
MAX_HOST_BORDERS = 32
HATCH = "#AAB1B9"


def label_rows(ax: Axes, rows: Rows, findings: list[Finding]) -> None:
    """Culprits are labelled first, and always with their host."""
    count = len(rows.hosts)
    step = 2 ** max(int(np.ceil(np.log2(count / MAX_LABELS))), 0)
    culprits = [first for finding in findings for first, _ in rows.spans(finding)]
    shown: list[int] = []
    for row in (*culprits, *range(0, count, step)):
        if all(abs(row - other) >= step for other in shown):
            shown.append(row)
    shown.sort()
    names, before = [], ""
    for row in shown:
        host = rows.hosts[row]
        has_host = host and (host != before or row in culprits)
        names.append(f"{literal(host, 18)} · " * bool(has_host) + f"rank {rows.numbers[row]}")
        before = host
    ax.set_yticks(shown, names)
    ax.set_ylim(count - 0.5, -0.5)
    ax.set_xlabel("seconds")


def _draw_hang(ax: Axes, hang: Finding, rows: Rows, end: float) -> list[Patch]:
    """Returns its entries for the legend."""
    waiting = ax.axvspan(hang.start_s, end, fc="#E3C7E1", label="held up by the hang")
    margin = max(0.5, len(rows.hosts) / 100)
    for first, last in rows.spans(hang):
        size = end - hang.start_s, last - first + 2 * margin
        ax.add_patch(Rectangle((hang.start_s, first - margin), *size, fc=heat.HANG, zorder=3))
    return [Patch(fc=heat.HANG, label="caused the hang"), waiting]


def _draw_speed_key(ax: Axes) -> None:
    stops = [*heat.LIGHT.finding, (heat.NORMAL, heat.LIGHT.normal), (100, heat.LIGHT.normal)]
    colours = LinearSegmentedColormap.from_list("speed", [(at / 100, c) for at, c in stops])
    speeds = ScalarMappable(Normalize(0, 1), colours)
    ax.figure.colorbar(speeds, ax=ax, label="speed", format=PercentFormatter(1), pad=0.015)


def draw_map(ax: Axes, result: Result, views: Views, category: str, rows: Rows) -> None:
    cells = heat.map_cells(views, result.findings, category, rows)
    bands, height = heat.worst_of_bands(cells, MAX_BANDS)
    behind = Rectangle((0, 0), 1, 1, fc="white", ec=HATCH, hatch="////", lw=0, label="not judged")
    behind.set(transform=ax.transAxes, zorder=-1)
    ax.add_patch(behind)
    ax.imshow(
        np.ma.masked_equal(bands, heat.NOT_JUDGED),
        LinearSegmentedColormap.from_list("vapro", heat.LIGHT.scale()),
        vmin=0,
        vmax=heat.NOT_JUDGED,
        aspect="auto",
        interpolation="nearest",
        extent=(0, views.wall_s, len(bands) * height - 0.5, -0.5),
    )
    for border in rows.host_starts[1:] if len(rows.host_starts) <= MAX_HOST_BORDERS else ():
        ax.axhline(border - 0.5, color="white", linewidth=1.5)
    margin = max(0.5, len(rows.hosts) / 100)
    outlined = [f for f in result.findings if f.category == category and f.kind != "hang"]
    for finding in outlined:
        for first, last in rows.spans(finding):
            size = finding.end_s - finding.start_s, last - first + 2 * margin
            corner = finding.start_s, first - margin
            ax.add_patch(Rectangle(corner, *size, fill=False, edgecolor=OUTLINE, zorder=3))

    start, end = heat.time_range(result)
    key = [Patch(fc=heat.LIGHT.no_finding, label="slower, but no finding"), behind]
    if (cells == heat.WARM_UP).any():
        key.insert(0, Patch(fc=heat.LIGHT.warm_up, label="warm-up"))
    if hang := heat.hang_of(result):
        key = _draw_hang(ax, hang, rows, end) + key
    if (cells < heat.NORMAL).any():
        _draw_speed_key(ax)
    else:
        key.insert(0, Patch(fc=heat.LIGHT.normal, label="normal"))
    label_rows(ax, rows, [hang, *outlined] if hang else outlined)
    ax.set_xlim(start, end)
    place = {"bbox_to_anchor": (0, 1), "borderaxespad": 0.2, "columnspacing": 1}
    ax.legend(handles=key, loc="lower left", ncols=6, frameon=False, fontsize="small", **place)
    ax.set_title(f"{words.CATEGORY_NAMES[category]}: speed by rank and time", loc="left", pad=22)
