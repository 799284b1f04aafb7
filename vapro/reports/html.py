"""The HTML report: one file that needs no network. Also its short form for a notebook."""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import jinja2

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Repeats, Result
from vapro_analysis.model.wording import MAX_FACTOR
from vapro_analysis.severity import severity_of, worst
from vapro_analysis.views.repeats import SingleRepeats

from .. import words
from . import charts, heat, markup, page_data
from .axes import SHORTEST_S
from .comparison import Comparison, opening, sentences, splits
from .environment import environment
from .layout import PHASE_COLOURS, PHASE_NAMES
from .stack_tree import MAX_GROUPS, Branch, stack_tree
from .time_tables import slowest_steps, time_table

ASSETS = Path(__file__).with_name("page")


@dataclass
class Card:
    """A finding, with all that its part of the page shows."""

    number: int
    finding: Finding
    severity: str
    extra_s: float
    repeats: Repeats | None
    spikes: charts.Spikes | None
    stacks: list[Branch]

    @classmethod
    def of(cls, job: Job, result: Result, number: int) -> Card:
        finding = result.findings[number - 1]
        severity = severity_of(finding.kind, finding.lost_s, result.wall_s, finding.confidence)
        repeats = result.views.repeats_of(finding) if result.views else None
        spikes, stacks = charts.spikes_of(job, finding, repeats), stack_tree(finding.stacks)
        return cls(number, finding, severity, charts.extra_s(finding), repeats, spikes, stacks)

    @property
    def has_single_repeats(self) -> bool:
        return isinstance(self.repeats, SingleRepeats)

    @property
    def own_slowdown(self) -> float | None:
        """That of the repeats in its charts, if a reader would see it differ from the headline."""
        if not (self.repeats and self.finding.slowdown):
            return None
        table = self.repeats.table
        own = table[table.affected & table.culprit]
        slowdown = float(own.duration.sum() / max(own.baseline.sum(), SHORTEST_S))
        differs = abs(slowdown / self.finding.slowdown - 1) > 0.1
        return slowdown if differs and 1 < slowdown <= MAX_FACTOR else None

    def chart_data(self, job: Job) -> dict[str, Any] | None:
        if self.spikes:
            return page_data.spike_charts(job, self.spikes)
        if not self.repeats:
            return None
        window = [self.finding.start_s, self.finding.end_s]
        return page_data.repeat_charts(self.repeats) | {"window": window}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        finalize=markup.as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals |= {"words": words, "heat": heat, "opening": opening, "splits": splits}
    templates.globals |= {"phase_colours": PHASE_COLOURS, "phase_names": PHASE_NAMES}
    templates.globals |= {"most_stacks": MAX_GROUPS}
    templates.filters |= markup.FILTERS
    return templates


def _plotly() -> str:
    """Found without importing the package, which is slow."""
    spec = util.find_spec("plotly")
    folder = Path(spec.origin).parent if spec and spec.origin else Path()
    return (folder / "package_data" / "plotly.min.js").read_text("utf-8")


def _facts(job: Job, result: Result, comparison: Comparison | None) -> dict[str, Any]:
    started = None
    if result.start_unix is not None and 0 < result.start_unix < 2**34:
        started = datetime.fromtimestamp(result.start_unix, timezone.utc)
    cards = [Card.of(job, result, index + 1) for index in range(len(result.findings))]
    return {
        "job": job,
        "result": result,
        "comparison": comparison,
        "started": started,
        "cards": cards,
        "severity": worst(card.severity for card in cards),
        "hung": heat.hang_of(result) is not None,
        "environment": environment(job),
    }


def page(job: Job, result: Result, comparison: Comparison | None = None) -> str:
    facts = _facts(job, result, comparison)
    data = {
        "maps": page_data.maps(job, result),
        "charts": [card.chart_data(job) for card in facts["cards"]],
        "wall": result.wall_s or 0,
        "isWholeJob": job.is_whole_job,
    }
    template = _templates().get_template("report.html")
    return template.render(
        **facts,
        data=data,
        time=time_table(job, result),
        step_table=slowest_steps(job, result),
        steps=words.step_summary(job, result.step_times),
        hosts={rank.number: rank.host for rank in job.ranks},
        calls=sorted(job.calls.items(), key=lambda item: -item[1]),
        version=metadata.version("vapro"),
        plotly=_plotly(),
    )


def notebook_view(job: Job, result: Result, comparison: Comparison | None) -> str:
    """Without scripts, which a notebook drops until it is trusted."""
    from matplotlib.figure import Figure

    from .plots import Plots, map_size

    image = None
    if result.views:
        figure, file = Figure(map_size(len(job.ranks)), layout="constrained"), io.BytesIO()
        Plots(job, result).heatmap(ax=figure.subplots())
        figure.savefig(file, format="png", dpi=110)
        image = base64.b64encode(file.getvalue()).decode()
    template = _templates().get_template("notebook.html")
    return template.render(
        **_facts(job, result, comparison),
        image=image,
        sentences=list(sentences(comparison)) if comparison else [],
    )
