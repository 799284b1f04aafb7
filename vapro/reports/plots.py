"""`Report.plot`: figures with matplotlib."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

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
from . import charts
from .graph_plot import draw_graph
from .layout import COLOURS, OUTLINE, PHASE_COLOURS, PHASE_NAMES, Rows, literal
from .map_plot import draw_map, label_rows
from .step_plot import draw_steps
from .time_tables import window_at

TIMELINE_RANKS = 16
TIMELINE_EVENTS = 120
# With more steps than this in view, their numbers would overlap.
NUMBERED_STEPS = 24


def map_size(ranks: int) -> tuple[float, float]:
    return 9, min(2.0 + 0.18 * ranks, 4.8)


def _axes(ax: Axes | None, size: tuple[float, float] = (7, 3.2)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    return ax


def _draw_histogram(ax: Axes, histogram: charts.Histogram) -> None:
    groups = (
        ("other repeats" if any(histogram.own) else "repeats", histogram.rest, "other"),
        ("in the finding", histogram.own, "compute"),
    )
    for name, heights, colour in groups:
        if any(heights):
            ax.stairs(
                heights, histogram.edges, fill=True, alpha=0.7, fc=COLOURS[colour], label=name
            )
    if histogram.normal is not None:
        ax.axvline(histogram.normal, color=OUTLINE, linestyle="--", label="normal")
        ax.legend(frameon=False)
    x, y = histogram.x, histogram.y
    ax.set_xscale("log" if x.is_log else "linear")
    ax.minorticks_off()
    ax.set_xticks(x.ticks, x.labels)
    ax.set_yticks(y.ticks, y.labels)
    ax.set(xlim=(x.low, x.high), ylim=(y.low, y.high))
    ax.set(xlabel=histogram.x_title, ylabel=histogram.y_title)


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
            raise InputError(f"finding {number or 0} has no timed repeats to draw")
        return found

    def _events_at(self, time: float) -> Observation:
        """Of a long job, only the window that holds that time is read."""
        job, views = self._job, self._views
        if not job.windows:
            return observe(job)
        return observe(job, window_at(job, views, time).read(), views.origin)

    def heatmap(self, category: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Speed by rank and time, by default in the first finding's category."""
        views, findings = self._views, self._result.findings
        at_fault = (each.category for each in findings if each.kind != "hang")
        category = category or next(at_fault, "compute")
        if category not in CATEGORIES:
            raise InputError(f"there is no category {category!r}; use {', '.join(CATEGORIES)}")
        rows = Rows.of(self._job, views.selection.ranks)
        ax = _axes(ax, map_size(len(rows.hosts)))
        draw_map(ax, self._result, views, category, rows)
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
                style = {"facecolor": colour, "label": PHASE_NAMES.get(name, name)}
                _draw_boxes(ax, left[own], right[own], row[own], 0.8, **style)
        _draw_step_edges(ax, observation, row, seen)
        _draw_collections(ax, observation, thread_row, np.array([start_s, end_s]))
        label_rows(ax, rows, findings)
        ax.set_xlim(start_s, end_s)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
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
        """How slow a finding's repeats were, or how long its spikes were.

        Without findings, it shows the repeats of the code that took the most time.
        """
        if finding is not None or self._result.findings:
            chosen = self._finding(finding or 0)
            if spikes := charts.spikes_of(self._job, chosen, self._views.repeats_of(chosen)):
                ax = _axes(ax)
                _draw_histogram(ax, charts.spike_histogram(spikes))
                which = "Spikes" if spikes.is_complete else "The longest spikes"
                ax.set_title(literal(f"{which} in {chosen.site}", 70), loc="left")
                return ax
        repeats = self._repeats(finding)
        ax = _axes(ax)
        _draw_histogram(ax, charts.repeat_histogram(repeats))
        ax.set_title(literal(repeats.site, 70), loc="left")
        return ax

    def breakdown(self, finding: int | None = None, *, ax: Axes | None = None) -> Axes:
        """Where a finding's excess went. Without findings, the time lost by category."""
        if finding is None and not self._result.findings:
            if (seconds := self._result.lost_by_category) is None:
                raise InputError("nothing in this job was judged, so there is nothing to draw")
            title = "Time lost"
        else:
            if not (seconds := words.breakdown(self._finding(finding or 0))):
                raise InputError(f"finding {finding or 0} has no extra time to draw")
            title = literal(words.title(self._job, self._result.findings[finding or 0]), 70)
        ax = _axes(ax, (7, 1.3 + 0.35 * len(seconds)))
        lengths = [max(round(each, 6), 0.0) for each in seconds.values()]
        bars = ax.barh(list(seconds), lengths, 0.6, color=COLOURS["compute"])
        ax.bar_label(bars, [words.duration(each) for each in lengths], padding=3)
        ax.set_xlim(0, 1.2 * max(*lengths, 1e-3))
        ax.invert_yaxis()
        ax.set_xlabel("extra seconds, beyond normal")
        ax.set_title(title, loc="left")
        return ax

    def graph(self, *, ax: Axes | None = None) -> Axes:
        """The state graph's heaviest edges. Width is time, and the slow ones are coloured."""
        edges = self._views.tables["graph"]
        ax = _axes(ax, (9, 5.5))
        draw_graph(ax, edges)
        return ax
