"""What the HTML report and the figures share: colours, and the rows of a heat map."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array, label, run_starts, runs
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job

from ..errors import printable

# Okabe and Ito's palette, which people with any colour blindness can tell apart.
COLOURS = {
    "compute": "#D55E00",
    "communication": "#0072B2",
    "io": "#009E73",
    "waiting": "#C9CED4",
    "other": "#8A929B",
}
PHASE_COLOURS = {
    "input": "#009E73",
    "forward": "#E69F00",
    "backward": "#D55E00",
    "optimizer": "#CC79A7",
    "checkpoint": "#56B4E9",
    "compilation": "#F0E442",
    "communication": "#0072B2",
    "other": "#8A929B",
}
# By performance. It only darkens, so it survives a grey printer.
SCALE = (
    (0.0, "#3B1000"),
    (0.35, "#9A3200"),
    (0.6, "#EE7B1A"),
    (0.8, "#FDD37A"),
    (0.93, "#E4F0F7"),
    (1.0, "#E4F0F7"),
)
OUTLINE = "#111111"
MAX_SPANS = 24


@dataclass
class Rows:
    """Ranks grouped by host, in the order of each host's first rank."""

    index: Array  # into the job's ranks
    numbers: Array
    hosts: list[str]

    @classmethod
    def of(cls, job: Job, only: frozenset[int] | None = None) -> Rows:
        index = np.flatnonzero([only is None or rank.number in only for rank in job.ranks])
        hosts = np.array([job.ranks[each].host or "" for each in index], object)
        order = np.argsort(label(hosts), kind="stable")
        numbers = np.array([job.ranks[each].number for each in index[order]])
        return cls(index[order], numbers, hosts[order].tolist())

    @property
    def host_starts(self) -> Array:
        return np.flatnonzero(run_starts(np.array(self.hosts, object)))

    def spans(self, finding: Finding) -> list[tuple[int, int]]:
        """The first and last row of each run of culprits. Very many become one."""
        first, stop = runs(np.isin(self.numbers, finding.ranks))
        if len(first) > MAX_SPANS:
            first, stop = first[:1], stop[-1:]
        return list(zip(first.tolist(), (stop - 1).tolist(), strict=True))


def worst_of_bands(cells: Array, most: int) -> tuple[Array, int]:
    """At most that many rows, and how many each stands for. A lone slow rank must stay visible."""
    height = -(-len(cells) // most)
    return np.fmin.reduceat(cells, np.arange(0, len(cells), height)), height


def literal(text: str, most: int) -> str:
    """For matplotlib, which reads a formula between dollar signs."""
    return printable(text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")


def histogram_edges(ratios: Array, affected: Array) -> Array:
    """Even bins, or even in their logarithm where the times differ widely."""
    low, high = np.quantile(ratios, [0.001, 0.999])
    if affected.any():
        low, high = np.quantile(ratios, 0.01), np.quantile(ratios[affected], 0.995)
    low, high = float(np.clip(low, 0.05, 0.95)), max(float(high), 1.05)
    return np.asarray((np.geomspace if high > 8 * low else np.linspace)(low, high, 41))
