"""The HTML report: one file that needs no network. Also its short form for a notebook."""

from __future__ import annotations

import base64
import io
from datetime import datetime, timezone
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup, escape

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import Job
from vapro_analysis.model.result import Repeats, Result

from .. import words
from ..errors import printable
from .comparison import Comparison, opening, sentences
from .environment import environment
from .layout import COLOURS, OUTLINE, SCALE, Rows, histogram_edges, worst_of_bands

ASSETS = Path(__file__).with_name("page")
# With these, 5 MB of Plotly and twenty findings, a page stays under 8 MB.
MAX_MAP_ROWS = 1024
MAX_POINTS = 1200
MAX_TEXT = 2000
UNJUDGED = 255


def _text(value: object) -> object:
    if isinstance(value, str) and not hasattr(value, "__html__"):
        return printable(value if len(value) <= MAX_TEXT else value[:MAX_TEXT] + " ...")
    return value


def _with_code(text: str) -> Markup:
    """Shows what lies between backticks as code."""
    parts = str(_text(text)).split("`")
    if len(parts) % 2 == 0:
        return escape("`".join(parts))
    shown = (Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts))
    return Markup().join(shown)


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
    templates.globals |= {"words": words, "colours": COLOURS, "opening": opening}
    templates.filters |= {"duration": words.duration, "signed": words.signed, "prose": _with_code}
    return templates


def _plotly() -> str:
    """Found without importing the package, which is slow."""
    spec = util.find_spec("plotly")
    folder = Path(spec.origin).parent if spec and spec.origin else Path()
    return (folder / "package_data" / "plotly.min.js").read_text("utf-8")


def _short(values: Any, digits: int = 4) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in np.asarray(values, float).tolist()]


def _points(repeats: pd.DataFrame) -> dict[str, list[float]]:
    """An even sample, and the slowest, which a sample would miss."""
    if len(repeats) > MAX_POINTS:
        even = np.linspace(0, len(repeats) - 1, MAX_POINTS * 3 // 4).astype(int)
        slowest = np.argsort(-(repeats.duration / repeats.baseline).to_numpy())
        stretch = np.arange(len(repeats))[slowest] * (MAX_POINTS // 4) // len(repeats)
        repeats = repeats.iloc[np.union1d(even, slowest[np.unique(stretch, return_index=True)[1]])]
    columns = {"time": 7, "duration": 4, "baseline": 4, "rank": 9}
    return {name: _short(repeats[name], digits) for name, digits in columns.items()}


def _close_up(found: Repeats) -> dict[str, Any]:
    repeats = found.table[found.table.baseline > 0]
    ratios, affected = (repeats.duration / repeats.baseline).to_numpy(), repeats.affected.to_numpy()
    edges = histogram_edges(ratios, affected)

    def shares(own: Array) -> list[float]:
        return _short(np.histogram(own.clip(edges[0], edges[-1]), edges)[0] / max(len(own), 1), 3)

    return {
        "culprits": _points(repeats[repeats.culprit]),
        "others": _points(repeats[~repeats.culprit]),
        "edges": _short(edges),
        "affected": shares(ratios[affected]),
        "elsewhere": shares(ratios[~affected]),
    }


def _maps(job: Job, result: Result) -> dict[str, Any]:
    if not result.views:
        return {"cells": {}}
    rows, cells, height = Rows.of(job, result.views.selection.ranks), {}, 1
    at_fault = {"compute", *(finding.category for finding in result.findings)}
    for category, performance in result.views.maps.items():
        bands, height = worst_of_bands(performance[rows.index], MAX_MAP_ROWS)
        if np.isfinite(bands).any(axis=0).mean() > 0.02 or category in at_fault:
            percent = np.where(np.isnan(bands), UNJUDGED, np.round(100 * bands.clip(0, 2)))
            cells[category] = base64.b64encode(percent.astype(np.uint8).tobytes()).decode()
    starts = rows.host_starts.tolist()
    wall, selection = result.views.wall_s, result.views.selection
    return {
        "cells": cells,
        "band": height,
        "wall": wall,
        "shown": [selection.start, min(selection.end, wall)],
        "ranks": rows.numbers.tolist(),
        "hostStarts": starts,
        "hosts": [printable(rows.hosts[each][:60]) for each in starts],
        "spans": [rows.spans(finding) for finding in result.findings],
    }


def _facts(job: Job, result: Result, comparison: Comparison | None) -> dict[str, Any]:
    started = None
    if result.start_unix is not None and 0 < result.start_unix < 2**34:
        started = datetime.fromtimestamp(result.start_unix, timezone.utc)
    hung = bool(result.findings) and result.findings[0].kind == "hang"
    return {"job": job, "result": result, "comparison": comparison, "started": started} | {
        "hung": hung,
        "environment": environment(job),
    }


def page(job: Job, result: Result, comparison: Comparison | None = None) -> str:
    findings = result.findings
    found = [result.views.repeats_of(each) if result.views else None for each in findings]
    data = {
        "maps": _maps(job, result),
        "findings": [
            {name: getattr(finding, name) for name in ("kind", "category", "start_s", "end_s")}
            | {"closeUp": each and _close_up(each)}
            for finding, each in zip(findings, found, strict=True)
        ],
        "isWholeJob": job.is_whole_job,
        "scale": SCALE,
        "colours": COLOURS | {"outline": OUTLINE},
    }
    return (
        _templates()
        .get_template("report.html")
        .render(
            **_facts(job, result, comparison),
            data=data,
            close_ups=found,
            steps=words.step_summary(job),
            calls=sorted(job.calls.items(), key=lambda item: -item[1])[:12],
            version=metadata.version("vapro"),
            plotly=_plotly(),
        )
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
    return (
        _templates()
        .get_template("notebook.html")
        .render(
            **_facts(job, result, comparison),
            image=image,
            sentences=list(sentences(comparison)) if comparison else [],
        )
    )
