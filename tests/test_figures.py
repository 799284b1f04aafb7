"""The figures for a notebook say what the page says, and their axes can be read."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import page_samples as samples
from vapro.reports import axes, heat, markup


def drawn(method, *arguments):
    ax = method(*arguments, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return ax


def labels(texts):
    return [each.get_text() for each in texts]


def test_the_distribution_of_jitter_counts_its_spikes():
    ax = drawn(samples.three_faults().plot.distribution, 0)
    assert ax.patches[0].get_data().values.sum() == 15 and "spike" in ax.get_xlabel()


def test_a_huge_factor_is_shown_as_times():
    ticks = labels(drawn(samples.huge_factor().plot.distribution).get_xticklabels())
    assert len(ticks) >= 4 and ticks[-1] == "10 ms"


def test_the_map_of_a_clean_run_has_warm_up_and_no_fault():
    ax = drawn(samples.clean().plot.heatmap)
    assert ax.images[0].get_array().min() == heat.WARM_UP
    assert "warm-up" in labels(ax.get_legend().get_texts())


def test_the_map_and_the_notebook_show_a_hang():
    report = samples.hang()
    ax = drawn(report.plot.heatmap)
    assert ax.get_xlim()[1] == pytest.approx(report.to_dict()["wall_s"])
    assert "node1 · rank 5" in labels(ax.get_yticklabels())
    assert "global_sum" in report._repr_html_() and "critical" in report._repr_html_()


@pytest.mark.parametrize("decades", [1.1, 1.5, 2, 3, 5, 7.5, 12])
def test_a_log_axis_has_enough_ticks_wherever_it_begins(decades):
    for low in np.geomspace(1e-9, 1, 50):
        assert 4 <= len(axes.log_ticks(low, low * 10**decades)) <= axes.MOST_TICKS


@pytest.mark.parametrize("error", [-9.9e-14, 3e-12, -2e-8])
def test_a_rounding_error_is_shown_as_zero(error):
    assert markup.duration(error) == markup.duration(0) and markup.signed(error) == markup.signed(0)
    assert axes.time_label(error) == "0"
