"""Draws the state graph, with its sites on a circle in the order in which they run."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from ..words import duration
from .layout import COLOURS, OUTLINE, literal

MAX_SITES = 12
# An edge with this share of its time beyond the baseline is marked.
SLOW = 0.05


def _sites(edges: pd.DataFrame) -> list[str]:
    """Those of the heaviest edges, each followed by its commonest successor."""
    left = list(dict.fromkeys(edges[["source", "target"]].to_numpy().ravel()))[:MAX_SITES]
    common = edges.sort_values("count", ascending=False, kind="stable")
    ordered: list[str] = []
    while left:
        after = common.target[common.source.isin(ordered[-1:]) & common.target.isin(left)]
        ordered.append(after.iloc[0] if len(after) else left[0])
        left.remove(ordered[-1])
    return ordered


def draw_graph(ax: Axes, edges: pd.DataFrame) -> None:
    sites = _sites(edges)
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(sites)) / max(len(sites), 1)
    place = dict(zip(sites, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    shown = edges[edges.source.isin(sites) & edges.target.isin(sites)]
    for edge in shown.to_dict("records"):
        start, end = place[edge["source"]], place[edge["target"]]
        share = edge["total_s"] / max(edges.total_s.max(), 1e-300)
        is_slow = share > SLOW and edge["excess_s"] > SLOW * edge["total_s"]
        bend, middle = 0.15, (start + end) / 2 + 0.075 * (end - start)[::-1] * (1, -1)
        if edge["source"] == edge["target"]:
            across = 0.1 * start[::-1] * (1, -1)
            bend, middle, start, end = -1.8, 0.72 * start, start + across, start - across
        arrow = FancyArrowPatch(
            tuple(start),
            tuple(end),
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=14,
            shrinkA=7,
            shrinkB=7,
            linewidth=0.7 + 4 * share,
            color=COLOURS["compute" if is_slow else "other"],
        )
        ax.add_patch(arrow)
        if share > SLOW:
            text = f"{edge['count']:,} in {duration(edge['total_s'])}"
            text += f"\n{duration(edge['excess_s'])} too long" * is_slow
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            ax.text(middle[0], middle[1], text, ha="center", va="center", size=8, bbox=box)
    for site, (x, y) in place.items():
        ax.plot(x, y, "o", color=OUTLINE)
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        ax.text(1.1 * x, 1.12 * y, literal(site, 40), ha=side, va="center", size=9)
    ax.set(xlim=(-2.2, 2.2), ylim=(-1.25, 1.25), aspect="equal")
    ax.axis("off")
    left_out = len({*edges.source, *edges.target}) - len(sites)
    ax.set_title(
        "Which call follows which" + f" ({left_out} more are not shown)" * bool(left_out),
        loc="left",
    )
