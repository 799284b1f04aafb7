"""A report's tables and figures, and the notebooks that show them."""

import io
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import vapro
from harness import need, need_module
from simulator import Fault, Simulation

FAULTS = Fault("compute", (1,), (0.2, 0.45), 2), Fault("io", (6,), (0.6, 0.85), 6)
FIGURES = ("heatmap", "timeline", "distribution", "breakdown", "graph")
NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.fixture(scope="module")
def table():
    return Simulation(faults=FAULTS).table()


def test_the_tables_agree_on_the_culprits(table):
    report = vapro.analyze(table)
    scores = report.scores.set_index("rank")
    assert (scores.compute.idxmin(), scores.io.idxmin()) == (1, 6)
    assert report.fragments.iloc[0][["site", "rank"]].tolist() == ["solve", 1]
    assert report.clusters.excess_s.sum() == pytest.approx(report.fragments.excess_s.sum())
    assert ("load", "solve") in set(zip(report.graph.source, report.graph.target, strict=True))


@pytest.mark.parametrize(
    "options, ranks",
    [
        ({"ranks": range(4, 8)}, [[6]]),
        ({"end_s": 5}, [[1]]),
        ({"ranks": [1], "start_s": 6}, []),
        ({"thresholds": {"min_cost": 0.1}}, [[1]]),
        ({"thresholds": {"min_slowdown": 100, "min_spike": 100}}, []),
        ({"thresholds": {"min_slowdown": 1.1}, "start_s": "0"}, [[1], [6]]),
        ({}, [[1], [6]]),
    ],
)
def test_an_analysis_is_narrowed_and_tuned(table, options, ranks):
    assert vapro.analyze(table, **options).findings.ranks.tolist() == ranks


@pytest.mark.parametrize(
    "options, message",
    [
        ({"ranks": [99]}, "none of the chosen ranks has events; the job has ranks 0-7"),
        ({"ranks": "1"}, "ranks is '1'; give whole numbers"),
        ({"start_s": 1e9}, r"the run ends at [\d.]+ s; choose an earlier start"),
        ({"start_s": 2, "end_s": 1}, r"the end \(1 s\) is not after the start \(2 s\)"),
        ({"thresholds": {"min_slowdown": 0.2}}, "min_slowdown is 0.2; it must be between 1 and"),
        ({"columns": {"solve": "name"}}, "'solve' is not a column.*; write name=solve"),
        ({"thresholds": {"cost": 1}}, "there is no threshold 'cost'; choose from min_cost"),
        ({"thresholds": {"min_cost": "x"}}, "min_cost is 'x'; it must be a number"),
        ({"thresholds": {"min_cost": 2}}, "min_cost is 2; it must be between 0 and 1"),
    ],
)
def test_options_that_make_no_sense_are_refused(table, options, message):
    with pytest.raises(vapro.InputError, match=message):
        vapro.analyze(table, **options)


@pytest.mark.parametrize("faults", [FAULTS, ()])
def test_figures_draw_on_the_given_axes_whatever_the_names(faults):
    table, odd = Simulation(faults=faults).table(), r"$\nonsense{$ <script>"
    report = vapro.analyze(table.assign(name=odd + table.name, host=odd + table.host.astype(str)))
    for name in FIGURES:
        ax = Figure().subplots()
        assert getattr(report.plot, name)(ax=ax) is ax and ax.has_data() | bool(ax.texts)
        ax.figure.savefig(io.BytesIO(), format="png")
    assert "<script>" not in report._repr_html_() and "<img" in report._repr_html_()


def test_a_job_too_short_to_judge_has_empty_tables_and_no_figures():
    report = vapro.analyze(pd.DataFrame({"duration": [1, 2]}))
    assert report.scores.empty and report.graph.empty and "insufficient" in report._repr_html_()
    for name in FIGURES:
        with pytest.raises(vapro.InputError, match="nothing to draw"):
            getattr(report.plot, name)()


@pytest.mark.alone
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_names_its_culprit(path):
    for module in ("nbclient", "ipykernel", "torch", "mpi4py"):
        need_module(module)
    need("mpirun", "openmpi-bin")
    import nbclient
    import nbformat

    notebook = nbformat.read(path, 4)
    nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in each for each in shown) >= 2
    assert any("degradation, rank 1" in each.get("text/html", "") for each in shown)


def test_a_decorator_without_a_name_is_refused():
    with pytest.raises(TypeError, match="needs a name"):
        vapro.section(len)
