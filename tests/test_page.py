"""report.html in a real browser."""

import json
from pathlib import Path

import pandas as pd
import pytest

import vapro
from harness import need, need_module
from simulator import Fault, Simulation

FAULTS = Fault("compute", (1,), (0.2, 0.45), 2), Fault("io", (6,), (0.6, 0.85), 6)
HOSTILE = '</script><img src=x onerror="window.broken=1"><b>$x$ {{7*7}} %{z}\x1b[31m'


@pytest.fixture(scope="module")
def browser():
    need_module("selenium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium", "chromium")
    for argument in ("--headless=new", "--no-sandbox", "--window-size=1280,1000"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    service = webdriver.ChromeService(need("chromedriver", "chromium-driver"))
    with webdriver.Chrome(options, service) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.fixture
def show(browser):
    def load(report):
        report.to_html("report.html")
        browser.get(Path("report.html").absolute().as_uri())
        return browser

    yield load
    assert [each for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []
    events = (json.loads(each["message"])["message"] for each in browser.get_log("performance"))
    urls = [
        e["params"]["request"]["url"] for e in events if e["method"].endswith("requestWillBeSent")
    ]
    assert not [url for url in urls if url.startswith(("http", "ws"))]


def find(page, selector):
    return page.find_element("css selector", selector)


def until(page, condition):
    from selenium.webdriver.support.ui import WebDriverWait

    WebDriverWait(page, 60).until(lambda _: page.execute_script(f"return {condition}"))


def test_the_map_zooms_and_a_finding_opens(show):
    from selenium.webdriver import ActionChains

    report = vapro.analyze(Simulation(faults=FAULTS).table())
    page, wall = show(report), report.to_dict()["wall_s"]
    assert "lost" in find(page, "h1").text.lower() and "rank 1" in find(page, ".lead").text
    assert not page.find_elements("css selector", "#finding-2 .durations svg")
    find(page, "#finding-2 summary").click()
    until(page, "document.querySelector('#finding-2 .durations .point')")
    assert "waited for rank 6" in find(page, "#finding-2").text

    area, io = find(page, "#map-compute .nsewdrag"), "document.getElementById('map-io').layout"
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
    drag = ActionChains(page).move_to_element_with_offset(area, -200, -40).click_and_hold()
    drag.move_by_offset(100, 30).move_by_offset(100, 30).release().perform()
    until(page, f"{io}.xaxis.range[0] > {0.1 * wall} && {io}.xaxis.range[1] < {0.6 * wall}")
    ActionChains(page).move_to_element(find(page, "#map-compute .nsewdrag")).perform()
    until(page, "document.querySelector('.hovertext')?.textContent.includes('normal speed')")


def test_names_stay_text(show):
    table = Simulation(faults=FAULTS).table()
    table = table.assign(host=HOSTILE + table.host.astype(str), name=HOSTILE + table.name)
    page = show(vapro.analyze(table.assign(path=HOSTILE)))
    page.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert page.execute_script("return !window.broken && !document.querySelector('img')")
    assert "<b>$x$ {{7*7}}" in find(page, "#finding-2").text


@pytest.mark.parametrize("rows", [2, 300])
def test_a_lone_series_and_one_too_short_to_judge(show, rows):
    page = show(vapro.analyze(pd.DataFrame({"duration": [0.1] * rows})))
    assert find(page, ".verdict").text.lower() == ("normal" if rows > 2 else "insufficient data")


def test_a_comparison(show):
    slow = Simulation(seed=1, compute_s=0.039).table()
    assert "baseline" in find(show(vapro.compare(Simulation().table(), slow)), "main").text


def test_a_thousand_ranks_fit_in_a_small_file(show):
    fault = Fault("compute", (517,), (0.3, 0.7), 2)
    page = show(vapro.analyze(Simulation(ranks=1024, steps=60, faults=(fault,)).table()))
    assert Path("report.html").stat().st_size < 8e6 and "rank 517" in find(page, ".lead").text
    assert "the slowest of 8 ranks" in find(page, "#maps").text
