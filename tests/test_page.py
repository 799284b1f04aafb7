"""report.html in a real browser, at the width of a desktop and of a phone."""

import re
from itertools import pairwise

import pandas as pd
import pytest

import page_samples as samples
import vapro
from browsing import (
    WIDTHS,
    assert_fits,
    assert_quiet,
    brightness,
    browser,
    centre,
    click,
    each,
    find,
    load,
    open_all,
    set_media,
    settle,
    texts,
    until,
)
from simulator import Fault, Simulation
from vapro.reports import heat

FAULTS = Fault("compute", (1,), (0.2, 0.45), 2), Fault("io", (6,), (0.6, 0.85), 6)
HOSTILE = '</script><img src=x onerror="window.broken=1"><b>$x$ {{7*7}} %{z}\x1b[31m'
ARROW_LEFT, ARROW_RIGHT, ARROW_DOWN, ENTER = "\ue012", "\ue014", "\ue015", "\ue007"
UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1}
ODD_NUMBER = re.compile(r"\de[-+]?\d|\d{4,}x|,\d{3}x|\bnan\b|\binf\b|-0\.0 ", re.IGNORECASE)


@pytest.fixture
def show():
    yield load
    assert_quiet(browser())


@pytest.fixture(params=WIDTHS)
def device(request):
    return request.param


def seconds(text):
    """The first time in a text."""
    number, unit = re.search(r"([-+]?[\d.]+) ([nµm]?s)\b", text).groups()
    return float(number) * UNITS[unit]


def traces(page, selector):
    script = "e.data.map(({name, x, y}) => ({name, x, y}))"
    return each(page, selector, script)[0]


def view(page, category="compute"):
    script = "({time: e.layout.xaxis.range, rows: [...e.layout.yaxis.range].reverse()})"
    return each(page, f"#map-{category}", script)[0]


def cells(page, category="compute"):
    """The map's bytes by row, and the time at which each column begins."""
    rows, times = each(page, f"#map-{category}", "[e.data[0].z, e.data[0].x]")[0]
    return pd.DataFrame(rows, columns=times[:-1], dtype=float)


def bar_scales(page, rows):
    """Pixels a second, for the bars that are long enough to measure."""
    script = "[e.querySelector('.bar span').getBoundingClientRect().width, e.innerText]"
    bars = [(width, " ".join(text.split())) for width, text in each(page, rows, script)]
    return [width / abs(seconds(text)) for width, text in bars if width > 8]


def assert_ticks_apart(page):
    boxes = "[...e.querySelectorAll('g.xtick text')].map((t) => t.getBoundingClientRect().toJSON())"
    for labels in each(page, ".chart", boxes):
        assert all(one["right"] < other["left"] for one, other in pairwise(labels))


def assert_readable(page):
    """What holds for every page."""
    open_all(page)
    assert_fits(page)
    assert not ODD_NUMBER.search(" ".join(texts(page, "header, main, svg text")))
    assert "other" not in [text.lower() for text in texts(page, "th, .key span")]
    assert_ticks_apart(page)
    for axis in ("x", "y"):
        assert all(
            n >= 2 for n in each(page, ".chart", f"e.querySelectorAll('g.{axis}tick').length")
        )


@pytest.fixture(params=WIDTHS, scope="class")
def lasting_device(request):
    """A class's tests at one width come together, since a new width draws everything again."""
    return request.param


class TestThreeFaults:
    @pytest.fixture
    def page(self, show, lasting_device):
        page = show(samples.three_faults(), lasting_device)
        each(page, "[data-move=reset][aria-disabled=false]", "e.click()")
        return page

    @pytest.fixture
    def findings(self):
        return samples.three_faults().to_dict()["findings"]

    def test_it_is_readable(self, page):
        assert_readable(page)

    def test_it_follows_the_theme(self, page):
        for theme, is_dark in (("dark", True), ("light", False)):
            set_media(page, theme)
            assert (brightness(page, "body", "backgroundColor") < 60) == is_dark
            assert (brightness(page, "h1", "color") > 200) == is_dark
            assert (brightness(page, ".map .xtick text", "fill") > 200) == is_dark
            scale = each(page, ".map", "e.data[0].colorscale.at(-1)[1]")[0]
            assert scale == (heat.DARK if is_dark else heat.LIGHT).normal

    def test_the_top_gives_the_severity_and_divides_the_loss(self, page, findings):
        report = samples.three_faults().to_dict()
        assert each(page, ".severity", "e.textContent") == [
            each["severity"] for each in (report, *findings)
        ]
        shares = [int(re.search(r"(\d+)%", text)[1]) for text in texts(page, "#shares a")]
        assert shares == [round(100 * f["share_s"] / report["wall_s"]) for f in findings]

    def test_jitter_is_shown_as_its_spikes(self, page, findings):
        open_all(page)
        steps = range(100, 200, 7)
        assert f"{len(steps)} spikes" in texts(page, "#finding-1 summary")[0]
        (histogram,) = traces(page, "#finding-1 .distribution")
        assert sum(histogram["y"]) == len(steps)
        lengths = traces(page, "#finding-1 .durations")[1]["y"]
        assert lengths == pytest.approx([7 * 0.03] * len(steps), rel=0.1)
        assert sum(lengths) == pytest.approx(sum(findings[0]["breakdown"].values()), rel=0.01)
        rows = texts(page, "#finding-1 .spikes tr")[1:]
        assert all(int(re.match(r"rank 29 on node7 (\d+)", row)[1]) in steps for row in rows)
        assert f"lists {len(rows)} of the 15 spikes" in texts(page, "#finding-1 .spikes")[0]

    def test_a_table_of_some_culprits_says_so(self, page):
        open_all(page)
        assert len(texts(page, "#finding-2 .awaited tr")) == 6
        assert "lists 6 of the 8 culprits" in texts(page, "#finding-2 .awaited")[0]
        assert "lists" not in texts(page, "#finding-3 .awaited")[0]

    def test_the_competitor_and_the_code_are_shown(self, page):
        open_all(page)
        (competitor,) = texts(page, "#finding-2 .competitors tr")
        assert competitor == "backup-daemon pid 4711, not part of this job, user alice 6.0 s"
        assert texts(page, "#finding-2 .code tr") == [
            f"{samples.LONG_NAME} pair.cpp:120 70%",
            "memcpy libc.so.6 20%",
            "All other functions 10%",
        ]
        one, other = bar_scales(page, "#finding-2 :is(.competitors, .breakdown) tr")
        assert one == pytest.approx(other, rel=0.03)

    def test_all_the_time_adds_up_on_one_scale(self, page):
        wall = samples.three_faults().to_dict()["wall_s"]
        for column in (2, 3):
            *parts, total = map(seconds, texts(page, f"#time td:nth-child({column})"))
            assert sum(parts) == pytest.approx(wall, rel=0.02) == total
        scales = bar_scales(page, "#time td:has(.bar)")
        assert len(scales) >= 4 and max(scales) < 1.04 * min(scales)

    def test_the_map_marks_the_culprits_and_names_their_hosts(self, page):
        is_marked = cells(page) < heat.NORMAL
        assert is_marked.index[is_marked.any(axis=1)].tolist() == [*range(8, 16), 29]
        assert {"node2 · rank 8", "node7 · rank 29"} <= {*texts(page, "#map-compute .ytick")}
        assert "node5 · rank 22" in texts(page, "#map-io .ytick")

    @pytest.mark.parametrize("place", ["#maps", "#shares"])
    def test_a_number_opens_its_finding(self, page, place):
        each(page, ".finding", "e.open = false")
        click(page, f"{place} a[href='#finding-3']")
        assert each(page, ".finding", "e.open") == [False, False, True]
        assert 0 <= each(page, "#finding-3", "e.getBoundingClientRect().top")[0] < 100
        until(page, "document.querySelector('#finding-3 .durations .point')")

    def test_the_keys_move_the_maps_within_their_data(self, page):
        whole, area = view(page), find(page, "#map-compute")
        assert whole["time"][0] == 0 and whole["rows"] == [-0.5, 31.5]
        area.send_keys("+", ARROW_RIGHT * 3)
        assert view(page, "io")["time"] == pytest.approx([whole["time"][1] / 2, whole["time"][1]])
        area.send_keys("-", "-", ARROW_LEFT)
        assert view(page) == whole
        area.send_keys("+", "0")
        assert view(page) == whole
        each(page, "#finding-2", "e.open = false")
        find(page, "#maps a[href='#finding-2']").send_keys(ENTER)
        assert find(page, "#finding-2").get_attribute("open")

    def test_the_buttons_zoom_and_reset(self, page):
        whole = view(page)
        click(page, "[data-move=in]")
        assert view(page)["time"][0] > 0
        click(page, "[data-move=reset]")
        assert view(page) == whole

    def test_a_finger_scrolls_the_page(self, show):
        page = show(samples.three_faults(), "phone")
        open_all(page)
        for plot in ("#map-compute", "#finding-1 .durations"):
            start, before = centre(page, plot), view(page)
            top = page.execute_script("return scrollY")
            points = [[start | {"y": start["y"] - 20 * n}] for n in range(4)]
            kinds = ["touchStart", *["touchMove"] * 3, "touchEnd"]
            for kind, touches in zip(kinds, [*points, []], strict=True):
                event = {"type": kind, "touchPoints": touches}
                page.execute_cdp_cmd("Input.dispatchTouchEvent", event)
            until(page, f"scrollY > {top} + 20")
            assert view(page) == before

    def test_a_drag_zooms_all_maps_and_cannot_leave_the_data(self, show):
        from selenium.webdriver import ActionChains

        page = show(samples.three_faults())
        find(page, "#map-compute").send_keys("0")
        wall, area = view(page)["time"][1], "#map-compute .nsewdrag"
        centre(page, area)
        mouse = ActionChains(page, 0).move_to_element_with_offset(find(page, area), -200, -40)
        mouse.click_and_hold().move_by_offset(100, 30).move_by_offset(100, 30).release().perform()
        until(page, "document.getElementById('map-io').layout.xaxis.range[0] > 0")
        assert 0.1 * wall < view(page, "io")["time"][0] < view(page, "io")["time"][1] < 0.6 * wall
        ActionChains(page, 0).move_to_element(find(page, area)).perform()
        until(page, "document.querySelector('.hovertext')?.textContent.includes('normal speed')")
        each(page, "#map-compute", "void Plotly.relayout(e, {'xaxis.range': [-50, 50]})")
        settle(page)
        assert view(page)["time"] == [0, wall]

    def test_it_prints_light_and_open_with_each_heading_on_its_table(self, show):
        page = show(samples.three_faults())
        each(page, ".finding", "e.open = false")
        set_media(page, "dark")
        page.execute_script("dispatchEvent(new Event('beforeprint'))")
        set_media(page, "dark", "print")
        try:
            assert all(each(page, ".finding", "e.open"))
            assert brightness(page, "#finding-3 .xtick text", "fill") < 60
            assert_ticks_apart(page)
            assert set(each(page, "h2, h3", "getComputedStyle(e).breakAfter")) == {"avoid"}
            blocks = ".tables > *, .grid > *, #time, figure"
            assert set(each(page, blocks, "getComputedStyle(e).breakInside")) == {"avoid"}
        finally:
            page.execute_script("dispatchEvent(new Event('afterprint'))")
        assert not any(each(page, ".finding", "e.open"))


def test_each_figure_holds_only_its_own_findings_time(show, device):
    report = samples.overlapping_faults()
    page = show(report, device)
    open_all(page)
    assert report.findings.cause.tolist() == ["cpu_contention", "unknown"]
    # The first fault adds 3 x 1.5 times the normal 30 ms to a step, and the second adds half.
    for number, steps, extra_s in ((1, 20, 4.5 * 0.03), (2, 100, 0.5 * 0.03)):
        card = f"#finding-{number}"
        (own,) = (t for t in traces(page, f"{card} .durations") if t["name"] == "in the finding")
        assert own["y"] == pytest.approx([0.03 + extra_s] * steps, rel=0.1)
        for table in ("breakdown", "awaited"):
            (row,) = texts(page, f"{card} .{table} tr")
            assert seconds(row) == pytest.approx(steps * extra_s, rel=0.1)
    assert "This code alone was 5." in texts(page, "#finding-1")[0]


def test_a_clean_run_shows_warm_up_and_no_fault(show, device):
    page = show(samples.clean(), device)
    assert samples.clean().verdict == "normal" and "Warm-up" in texts(page, "#maps .key")[0]
    drawn = cells(page)
    assert not (drawn < heat.NORMAL).any(axis=None)
    is_warm = (drawn == heat.WARM_UP).all()
    assert is_warm.iloc[5] and not is_warm[is_warm.index > 1.5].any()
    # The slowdown that cost nothing is still there to be seen, in grey.
    assert drawn.loc[2, 4.5:5.5].between(heat.NO_FINDING + 60, heat.NO_FINDING + 85).all()
    assert_readable(page)


def test_a_hang_is_drawn_with_its_merged_stacks(show, device):
    (hang,) = samples.hang().to_dict()["findings"]
    page = show(samples.hang(), device)
    (box,) = each(page, "#map-compute", "e.layout.shapes.filter((s) => s.name == 'hang')")[0]
    assert (box["y0"], box["y1"]) == (4.5, 5.5)
    assert [box["x0"], box["x1"]] == pytest.approx([hang["start_s"], hang["end_s"]])
    assert view(page)["time"][1] == pytest.approx(hang["end_s"])
    assert "node1 · rank 5" in texts(page, "#map-compute .ytick")
    assert texts(page, ".merged-stacks > ul > li > div") == [
        "main solver.c:90",
        "advance solver.c:40",
    ]
    assert texts(page, ".stacks .stacks > li") == [
        f"Rank 5 culprit {samples.LONG_NAME} newton.c:12",
        "Ranks 0-4, 6-7 global_sum sum.c:7",
    ]
    assert_readable(page)


def test_a_huge_factor_is_shown_as_times_on_a_log_axis(show, device):
    page = show(samples.huge_factor(), device)
    assert each(page, ".durations", "e.layout.yaxis.type") == ["log"]
    for ticks in (".durations g.ytick", ".distribution g.xtick"):
        values = list(map(seconds, texts(page, ticks)))
        assert len(values) >= 4 and max(values) >= 0.01
    assert_readable(page)


def test_a_comparison_has_one_scale_and_adds_up(show, device):
    page = show(samples.comparison(), device)
    scales = bar_scales(page, "#comparison .thirds tr")
    assert len(scales) >= 4 and max(scales) < 1.04 * min(scales)
    parts = map(seconds, texts(page, "#comparison .thirds > :first-child .number"))
    difference = samples.comparison().to_dict()["difference"]["wall_s"]
    assert sum(parts) == pytest.approx(difference, abs=0.1)
    assert "node1-rack12 · rank 5" in texts(page, "#map-compute .ytick")
    assert_readable(page)


def test_the_slowest_steps_of_a_training_job(show, device):
    page = show(samples.training(), device)
    usual, *rows = texts(page, "#steps tr")[1:]
    assert usual.startswith("Usual") and f"lists {len(rows)} of the 47" in texts(page, "#steps")[0]
    assert {"17 1", "21 1", "24 1", "29 1"} <= {row[:4] for row in rows}
    assert_readable(page)


def test_the_slowest_steps_of_a_job_in_windows_are_those_near_the_finding(show, monkeypatch):
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 500)
    monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    page = show(vapro.analyze(samples.RECORDINGS / "format-1-torch"))
    first, last = re.search(r"from step (\d+) to step (\d+)", texts(page, "#steps")[0]).groups()
    assert 1 < int(last) - int(first) < 40
    assert texts(page, "#steps tr")[2][:4] in {"17 1", "21 1", "24 1", "29 1"}


def test_a_mean_from_summaries_is_not_called_a_repeat(show, device):
    (text,) = texts(show(samples.from_summaries(), device), "#finding-1")
    assert "Each point is the average" in text and "Each repeat" not in text


def test_names_stay_text(show):
    table = Simulation(faults=FAULTS).table()
    table = table.assign(host=HOSTILE + table.host.astype(str), name=HOSTILE + table.name)
    page = show(vapro.analyze(table.assign(path=HOSTILE)), "phone")
    open_all(page)
    assert page.execute_script("return !window.broken && !document.querySelector('img')")
    assert "<b>$x$ {{7*7}}" in find(page, "#finding-2").text
    assert_fits(page)


@pytest.mark.parametrize("rows", [2, 300])
def test_a_lone_series_and_one_too_short_to_judge(show, rows):
    page = show(vapro.analyze(pd.DataFrame({"duration": [0.1] * rows})))
    assert find(page, ".verdict").text.lower() == ("normal" if rows > 2 else "insufficient data")


def test_a_thousand_ranks_fit_in_a_small_file(show):
    fault = Fault("compute", (517,), (0.3, 0.7), 2)
    page = show(vapro.analyze(Simulation(ranks=1024, steps=60, faults=(fault,)).table()))
    assert page.bytes < 8e6 and "rank 517" in find(page, ".lead").text
    assert "the slowest of 8 ranks" in find(page, "#maps").text
    assert "node129 · rank 517" in texts(page, "#map-compute .ytick")
    click(page, "[data-move=in]")
    assert "node129 · rank 517" in texts(page, "#map-compute .ytick")
    before = view(page)["rows"]
    find(page, "#map-compute").send_keys(ARROW_DOWN)
    assert view(page)["rows"][0] > before[0]
