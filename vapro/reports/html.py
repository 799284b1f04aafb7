"""The HTML report: one file that needs no network. Also its short form for a notebook."""

from __future__ import annotations

import base64
import io
import re
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from vapro_analysis.model.finding import Finding
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Repeats, Result
from vapro_analysis.severity import severity_of, worst
from vapro_analysis.views.repeats import SingleRepeats

from .. import words
from ..errors import printable
from . import charts, heat, page_data
from .axes import time_label
from .comparison import Comparison, opening, sentences, splits
from .environment import environment
from .layout import PHASE_COLOURS, PHASE_NAMES
from .stack_tree import MAX_GROUPS, Branch, stack_tree
from .time_tables import slowest_steps, time_table

ASSETS = Path(__file__).with_name("page")
MAX_TEXT = 2000
# A word that is longer than this does not fit beside another on a phone.
LONG_WORD = 18
# One part of a long name, with the signs after it.
NAME_PART = re.compile(rf"[^/:_.,=-]{{1,{LONG_WORD}}}[/:_.,=-]{{0,3}}|.", re.DOTALL)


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

    def chart_data(self, job: Job) -> dict[str, Any] | None:
        if self.spikes:
            return page_data.spike_charts(job, self.spikes)
        if not self.repeats:
            return None
        window = [self.finding.start_s, self.finding.end_s]
        return page_data.repeat_charts(self.repeats) | {"window": window}


def _text(value: object) -> object:
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value if len(value) <= MAX_TEXT else value[:MAX_TEXT] + " ...")
    return value


def _breakable(text: object) -> Markup:
    """Lets a long name or path go on in the next line after one of its parts."""
    return Markup(" ").join(
        Markup("<wbr>").join(NAME_PART.findall(word)) if len(word) > LONG_WORD else word
        for word in str(_text(text)).split(" ")
    )


def _with_code(text: str) -> Markup:
    """Shows what lies between backticks as code."""
    parts = str(_text(text)).split("`")
    if len(parts) % 2 == 0:
        return _breakable("`".join(parts))
    shown = map(_breakable, parts)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(shown)
    )


def _duration(seconds: float) -> str:
    """Tables hold differences and sums, whose rounding errors must not show."""
    return words.duration(seconds) if seconds >= 1e-3 else time_label(round(seconds, 6))


def _signed(seconds: float) -> str:
    size = _duration(abs(seconds))
    return size if size == "0" else f"{'-' if seconds < 0 else '+'}{size}"


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{max(share, 0):.0%}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        finalize=_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals |= {"words": words, "heat": heat, "opening": opening, "splits": splits}
    templates.globals |= {"phase_colours": PHASE_COLOURS, "phase_names": PHASE_NAMES}
    templates.globals |= {"largest_factor": charts.LARGEST_FACTOR, "most_stacks": MAX_GROUPS}
    templates.filters |= {"duration": _duration, "signed": _signed, "percent": _percent}
    templates.filters |= {"prose": _with_code, "breakable": _breakable}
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
