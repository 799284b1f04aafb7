"""`Report.plot`: figures with matplotlib."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from vapro_analysis.model.columns import Array
from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import CATEGORIES, Job, Kind
from vapro_analysis.model.result import Repeats, Result, Views
from vapro_analysis.model.timeline import interleave, of_gaps
from vapro_analysis.views.steps import PHASES, phase_of_pieces, step_table
from vapro_analysis.waiting.observation import Observation, observe

from .. import words
from ..errors import InputError
from ..options import checked_ranks
from .graph_plot import draw_graph
from .layout import (
    COLOURS,
    OUTLINE,
    PHASE_COLOURS,
    SCALE,
    Rows,
    histogram_edges,
    literal,
    worst_of_bands,
)
from .step_plot import draw_steps

MAP_BANDS = 128
TIMELINE_RANKS = 16
TIMELINE_EVENTS = 120
# With more steps than this in view, their numbers would overlap.
NUMBERED_STEPS = 24


def map_size(ranks: int) -> tuple[float, float]:
    return 9, min(1.7 + 0.18 * ranks, 4.5)


def _axes(ax: Axes | None, size: tuple[float, float] = (7, 3.2)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def _label_rows(ax: Axes, rows: Rows) -> None:
    shown = range(0, len(rows.hosts), 2 ** max(int(np.ceil(np.log2(len(rows.hosts) / 16))), 0))
    hosts = [rows.hosts[row] for row in shown]
    names = [
        f"{literal(host, 18)} · rank " if host and host != before else "rank "
        for host, before in zip(hosts, ["", *hosts], strict=False)
    ]
    ax.set_yticks(shown, [f"{n}{rows.numbers[r]}" for n, r in zip(names, shown, strict=True)])
    ax.set_ylim(len(rows.hosts) - 0.5, -0.5)
    ax.set_xlabel("seconds")


def _draw_boxes(
    ax: Axes, left: Array, right: Array, row: Array, height: float, **style: Any
) -> None:
    x = np.column_stack([left, left, right, right])
    y = row[:, None] + np.array([-1, 1, 1, -1]) * height / 2
    ax.add_collection(PolyCollection(list(np.stack([x, y], axis=-1)), lw=0, **style))


def _activities(observation: Observation) -> dict[str, tuple[str, Array]]:
    """What a timeline tells apart: each one's colour and pieces."""
    timeline = observation.timeline
    if not any(site.phase for site in timeline.job.sites):
        return {name: (COLOURS[name], timeline.category == n) for n, name in enumerate(CATEGORIES)}
    phase = phase_of_pieces(timeline)
    return {name: (PHASE_COLOURS[name], phase == n) for n, name in enumerate(PHASES)}


def _draw_step_edges(ax: Axes, observation: Observation, row: Array, seen: Array) -> None:
    """`row` and `seen` are columns over pieces."""
    timeline = observation.timeline
    step = np.repeat(timeline.events.step, 2)
    begins = np.flatnonzero(seen & (np.diff(step, prepend=np.nan) > 0))
    if not len(begins):
        return
    time = timeline.piece_start[begins]
    ax.vlines(time, row[begins] - 0.5, row[begins] + 0.5, OUTLINE, linewidth=0.8, label="step")
    first = begins[row[begins] == row[begins].min()]
    if len(first) <= NUMBERED_STEPS:
        for piece in first.tolist():
            place = timeline.piece_start[piece], row[piece] - 0.4
            ax.text(*place, f" {step[piece]:.0f}", va="top", fontsize="x-small", clip_on=True)


def _draw_collections(ax: Axes, observation: Observation, row: Array, span: Array) -> None:
    """`row` is by thread."""
    if pauses := observation.logs.get("pauses"):
        end, own = pauses["time"], row[pauses["thread"]]
        start = end - pauses["duration_s"]
        if np.any(seen := (own >= 0) & (end > span[0]) & (start < span[1])):
            style = {"facecolor": "black", "label": "garbage collection", "zorder": 2}
            _draw_boxes(ax, start[seen], end[seen], own[seen] + 0.3, 0.2, **style)


class Plots:
    """Each method draws on `ax`, or on a new figure, and returns the Axes.

    A `finding` is a row number of `Report.findings`.
    """

    def __init__(self, job: Job, result: Result) -> None:
        self._job, self._result = job, result

    @property
    def _views(self) -> Views:
        if self._result.views is None:
            raise InputError("nothing in this job was judged, so there is nothing to draw")
        return self._result.views

    def _finding(self, number: int) -> Finding:
        findings = self._result.findings
        if number not in range(len(findings)):
            raise InputError(f"there is no finding {number!r}; this report has {len(findings)}")
        return findings[number]

    def _repeats(self, number: int | None) -> Repeats:
        if number is None and not self._result.findings:
            found = self._views.heaviest
        else:
            finding = self._finding(number or 0)
            found = self._views.repeats_of(finding)
        if found is None:
            raise InputError(
                f"finding {number or 0} rests on no fragment, so there is none to draw"
            )
        return found

    def _events_at(self, time: float) -> Observation:
        """Of a long job, only the window that holds that time is read."""
        job, views = self._job, self._views
        if not job.windows:
            return observe(job)
        ends = views.window_ends
        if job.needs_summaries:  # its windows were not judged
            ends = [window.span[1] - views.origin for window in job.windows]
        number = min(int(np.searchsorted(ends, time)), len(job.windows) - 1)
        return observe(job, job.windows[number].read(), views.origin)

    def heatmap(self, category: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Speed by rank and time, by default in the first finding's category."""
        views, findings = self._views, self._result.findings
        category = category or (findings[0].category if findings else "compute")
        if category not in CATEGORIES:
            raise InputError(f"there is no category {category!r}; use {', '.join(CATEGORIES)}")
        rows, wall = Rows.of(self._job, views.selection.ranks), views.wall_s
        ax = _axes(ax, map_size(len(rows.hosts)))
        cells, height = worst_of_bands(views.maps[category][rows.index], MAP_BANDS)
        unjudged = {"facecolor": "white", "edgecolor": "#AAB1B9", "hatch": "////", "linewidth": 0}
        ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=-1, **unjudged))  # type: ignore[arg-type]
        image = ax.imshow(
            cells,
            LinearSegmentedColormap.from_list("vapro", list(SCALE)),
            vmin=0,
            vmax=1,
            aspect="auto",
            interpolation="nearest",
            extent=(0, wall, len(cells) * height - 0.5, -0.5),
        )
        ax.figure.colorbar(image, ax=ax, label="speed", format=PercentFormatter(1), pad=0.015)
        for start in rows.host_starts[1:] if len(rows.host_starts) <= 32 else ():
            ax.axhline(start - 0.5, color="white", linewidth=1.5)
        margin = max(0.5, len(rows.hosts) / 100)
        for finding in (each for each in findings if each.category == category):
            for first, last in rows.spans(finding):
                size = finding.end_s - finding.start_s, last - first + 2 * margin
                corner = finding.start_s, first - margin
                ax.add_patch(Rectangle(corner, *size, fill=False, edgecolor=OUTLINE, zorder=3))
        _label_rows(ax, rows)
        ax.set_xlim(views.selection.start, min(views.selection.end, wall))
        ax.set_title(f"{words.CATEGORY_NAMES[category]} (hatched: not judged)", loc="left")
        return ax

    def _timeline_ranks(self, ranks: Iterable[int] | None) -> frozenset[int]:
        if ranks is not None:
            return checked_ranks(self._job, ranks)
        views, findings = self._views, self._result.findings
        present = [
            n for n in (rank.number for rank in self._job.ranks) if views.selection.has_rank(n)
        ]
        centre = findings[0].ranks[0] if findings and findings[0].ranks else present[0]
        return frozenset(sorted(present, key=lambda n: abs(n - centre))[:TIMELINE_RANKS])

    def timeline(
        self,
        *,
        ranks: Iterable[int] | None = None,
        start_s: float | None = None,
        end_s: float | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """What each rank did. By default, the ranks and calls around the first finding's start."""
        wall, findings = self._views.wall_s, self._result.findings
        rows = Rows.of(self._job, self._timeline_ranks(ranks))
        middle = findings[0].start_s if findings else wall / 2
        observation = self._events_at(next(t for t in (start_s, end_s, middle) if t is not None))
        timeline, events, waiting = (
            observation.timeline,
            observation.timeline.events,
            observation.waiting,
        )
        span = TIMELINE_EVENTS * timeline.length / np.diff(timeline.thread_bounds).max()
        if start_s is None and end_s is None and timeline.in_scope.any():
            middle = max(middle, timeline.piece_start[timeline.in_scope].min() + span / 2)
        if start_s is None:
            start_s = max(middle - span / 2 if end_s is None else end_s - span, timeline.span[0])
        end_s = min(start_s + span, timeline.span[1]) if end_s is None else end_s
        if not start_s < min(end_s, wall):
            raise InputError(f"that window is empty; the run is {wall:.4g} s long")
        row = np.full(len(self._job.ranks), -1)
        row[rows.index] = np.arange(len(rows.index))
        thread_row = np.where(timeline.active, row[timeline.thread_rank], -1)
        row = thread_row[timeline.piece_thread]
        seen = (row >= 0) & (timeline.piece_end > start_s) & (timeline.piece_start < end_s)
        seen &= interleave(True, events.kind != Kind.HOLE)
        gaps = events.start if self._job.gaps_are_waits else of_gaps(timeline.piece_start)
        ready = interleave(gaps, np.where(waiting.explained, waiting.ready, events.end))
        parts = {
            name: (colour, ready, timeline.piece_end, seen & pieces)
            for name, (colour, pieces) in _activities(observation).items()
        } | {"waiting": (COLOURS["waiting"], timeline.piece_start, ready, seen)}
        ax = _axes(ax, map_size(len(rows.hosts)))
        for name, (colour, left, right, which) in parts.items():
            own = np.flatnonzero(which & (right > left))
            if len(own) or name not in PHASES or name in CATEGORIES:
                _draw_boxes(ax, left[own], right[own], row[own], 0.8, facecolor=colour, label=name)
        _draw_step_edges(ax, observation, row, seen)
        _draw_collections(ax, observation, thread_row, np.array([start_s, end_s]))
        _label_rows(ax, rows)
        ax.set_xlim(start_s, end_s)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False)
        return ax

    def steps(self, *, ranks: Iterable[int] | None = None, ax: Axes | None = None) -> Axes:
        """Each step's time by rank and phase. By default, the ranks around the first culprit."""
        table = step_table(self._job)
        if ranks is None and self._result.views is None:
            ranks = sorted(set(table["rank"]))[:TIMELINE_RANKS]
        table = table[table["rank"].isin(self._timeline_ranks(ranks))] if len(table) else table
        if table.empty:
            raise InputError("this job's steps are not numbered, so there are none to draw")
        ax = _axes(ax, (9, min(2 + 0.7 * table["rank"].nunique(), 9)))
        draw_steps(ax, table)
        return ax

    def distribution(self, finding: int | None = None, *, ax: Axes | None = None) -> Axes:
        """A finding's costliest fragment against its baseline. Without findings, the heaviest."""
        found = self._repeats(finding)
        repeats = found.table[found.table.baseline > 0]
        site, ratios = found.site, (repeats.duration / repeats.baseline).to_numpy()
        affected = repeats.affected.to_numpy()
        ax, edges = _axes(ax), histogram_edges(ratios, affected)
        groups = ("normal", ~affected, "other"), ("in the finding", affected, "compute")
        for name, which, colour in groups:
            if which.any():
                shares = np.histogram(ratios[which].clip(*edges[[0, -1]]), edges)[0] / which.sum()
                ax.stairs(shares, edges, fill=True, alpha=0.7, color=COLOURS[colour], label=name)
        ax.axvline(1, color=OUTLINE, linestyle="--", label="baseline")
        ax.set_xscale("log" if edges[-1] > 8 * edges[0] else "linear")
        ax.set(xlabel="time over baseline", ylabel="share of repeats")
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
        ax.set_title(literal(site, 70), loc="left")
        ax.legend(frameon=False)
        return ax

    def breakdown(self, finding: int | None = None, *, ax: Axes | None = None) -> Axes:
        """Where a finding's excess went. Without findings, the time lost by category."""
        if finding is None and not self._result.findings:
            if (seconds := self._result.lost_by_category) is None:
                raise InputError("nothing in this job was judged, so there is nothing to draw")
            title = "Time lost"
        else:
            if not (seconds := words.breakdown(self._finding(finding or 0))):
                raise InputError(
                    f"finding {finding or 0} rests on no fragment, so there is none to draw"
                )
            title = literal(words.title(self._job, self._result.findings[finding or 0]), 70)
        ax = _axes(ax, (7, 1.3 + 0.35 * len(seconds)))
        bars = ax.barh(list(seconds), list(seconds.values()), 0.6, color=COLOURS["compute"])
        ax.bar_label(bars, [words.duration(each) for each in seconds.values()], padding=3)
        ax.invert_yaxis()
        ax.margins(x=0.15)
        ax.set_xlabel("seconds beyond the baseline")
        ax.set_title(title, loc="left")
        return ax

    def graph(self, *, ax: Axes | None = None) -> Axes:
        """The state graph's heaviest edges. Width is time, and the slow ones are coloured."""
        edges = self._views.tables["graph"]
        ax = _axes(ax, (9, 5.5))
        draw_graph(ax, edges)
        return ax
