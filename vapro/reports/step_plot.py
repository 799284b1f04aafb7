"""Draws the table of steps: each rank's step times, and where the ranks' time went."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from vapro_analysis.views.steps import PHASES

from .axes import time_label
from .layout import OUTLINE, PHASE_COLOURS, PHASE_NAMES

MAX_COLUMNS = 400
# A band is as high as this quantile of the steps, so that one stall does not flatten the rest.
SHOWN_QUANTILE, HEADROOM = 0.95, 1.5
BAND_FILL = 0.9


def _columns(table: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """With many steps, each column shows the slowest of several. Also gives their number."""
    first = table.step.min()
    width = -(-int(table.step.max() - first + 1) // MAX_COLUMNS)
    table = table.assign(step=first + (table.step - first) // width * width)
    return table.loc[table.groupby(["rank", "step"]).duration.idxmax()], width


def draw_steps(ax: Axes, table: pd.DataFrame) -> None:
    """One band for each rank. A step is a column, stacked by phase."""
    table, width = _columns(table)
    height = min(HEADROOM * table.duration.quantile(SHOWN_QUANTILE), table.duration.max()) or 1.0
    phases = [name for name in PHASES if table[name].any()]
    ranks, edges = sorted(set(table["rank"])), np.arange(table.step.min(), table.step.max() + 1)
    edges = np.append(edges[::width], edges[-1] + width) - 0.5
    for row, rank in enumerate(ranks):
        own = table[table["rank"] == rank].set_index("step").reindex(edges[:-1] + 0.5).fillna(0)
        floor = len(ranks) - 1 - row
        # A step that is too high is shrunk, and keeps its proportions.
        scale = BAND_FILL / np.maximum(own.duration.to_numpy(), height)
        bottom = np.full(len(own), float(floor))
        for name in phases:
            top = bottom + own[name].to_numpy() * scale
            label = PHASE_NAMES.get(name, name) if row == 0 else None
            ax.stairs(top, edges, baseline=bottom, fill=True, fc=PHASE_COLOURS[name], label=label)
            bottom = top
        tall = own.index[own.duration > height] + (width - 1) / 2
        marks = np.full(len(tall), floor + BAND_FILL)
        label = None if row else "too long to show"
        ax.plot(tall, marks, "^", color=OUTLINE, markersize=4, label=label)
    ax.set_yticks(np.arange(len(ranks))[::-1] + BAND_FILL / 2, [f"rank {each}" for each in ranks])
    ax.set(xlim=edges[[0, -1]], ylim=(0, len(ranks)), xlabel="step")
    ax.set_ylabel(f"step time, 0 to {time_label(height)}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
