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
# What a reader sees of the phases whose names do not explain themselves.
PHASE_NAMES = {"other": "rest of the step"}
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

    @classmethod
    def of_numbers(cls, numbers: list[int]) -> Rows:
        """For a source that has no events, and so names no hosts."""
        return cls(np.arange(len(numbers)), np.array(numbers), [""] * len(numbers))

    @property
    def host_starts(self) -> Array:
        return np.flatnonzero(run_starts(np.array(self.hosts, object)))

    def spans(self, finding: Finding) -> list[tuple[int, int]]:
        """The first and last row of each run of culprits. Very many become one."""
        first, stop = runs(np.isin(self.numbers, finding.ranks))
        if len(first) > MAX_SPANS:
            first, stop = first[:1], stop[-1:]
        return list(zip(first.tolist(), (stop - 1).tolist(), strict=True))


def literal(text: str, most: int) -> str:
    """For matplotlib, which reads a formula between dollar signs."""
    return printable(text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")
