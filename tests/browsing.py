"""Drives a real browser. All tests of a process share it, and it loads a page only once."""

import atexit
import json
import tempfile
from functools import cache
from pathlib import Path

from harness import need, need_module

WIDTHS = {"desktop": 1280, "phone": 390}
SETTLE = "requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(arguments[0])))"


@cache
def browser():
    need_module("selenium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium", "chromium")
    for argument in ("--headless=new", "--no-sandbox", "--window-size=1280,1000"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    service = webdriver.ChromeService(need("chromedriver", "chromium-driver"))
    driver = webdriver.Chrome(options, service)
    atexit.register(driver.quit)
    driver.set_network_conditions(offline=True, latency=0, throughput=0)
    driver.report = None
    return driver


@cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


def settle(page):
    """Waits until the page has drawn itself again."""
    page.execute_async_script(SETTLE)


def set_media(page, theme="light", media="screen"):
    features = [{"name": "prefers-color-scheme", "value": theme}]
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})
    settle(page)


def load(report, device="desktop"):
    page = browser()
    # Without `mobile`, the browser does not widen its window to fit a page that is too wide.
    size = {"width": WIDTHS[device], "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    page.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": device == "phone"})
    if page.report is not report:
        path = _folder() / f"{len(list(_folder().iterdir()))}.html"
        report.to_html(path)
        page.get(path.as_uri())
        page.report, page.bytes = report, path.stat().st_size
    set_media(page)
    return page


def assert_quiet(page):
    """The page raised no error and asked no server."""
    assert [each for each in page.get_log("browser") if each["level"] == "SEVERE"] == []
    events = (json.loads(each["message"])["message"] for each in page.get_log("performance"))
    requests = (each for each in events if each["method"].endswith("requestWillBeSent"))
    urls = [each["params"]["request"]["url"] for each in requests]
    assert not [url for url in urls if url.startswith(("http", "ws"))]


def find(page, selector):
    return page.find_element("css selector", selector)


def each(page, selector, expression):
    """The value of a JavaScript expression of `e`, for every element that matches."""
    script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
    return page.execute_script(script, selector)


def texts(page, selector):
    found = each(page, selector, "e.innerText ?? e.textContent")
    return [" ".join(text.replace("\N{ZERO WIDTH SPACE}", "").split()) for text in found]


def centre(page, selector):
    """Scrolls to the element, and gives the middle of it in the window."""
    each(page, selector, "e.scrollIntoView({block: 'center'})")
    settle(page)
    (box,) = each(page, selector, "e.getBoundingClientRect().toJSON()")
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def click(page, selector):
    centre(page, selector)
    find(page, selector).click()
    settle(page)


def open_all(page):
    each(page, "details", "e.open = true")
    settle(page)


def until(page, condition):
    from selenium.webdriver.support.ui import WebDriverWait

    WebDriverWait(page, 60, 0.05).until(lambda _: page.execute_script(f"return {condition}"))


# Gives each word whose letters or digits lie on two lines.
BROKEN_WORDS = """
const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  const node = walker.currentNode;
  if (node.parentElement.closest("script, style, svg")) continue;
  for (const match of node.data.matchAll(/--[a-z][a-z-]+|[A-Z]?[a-z0-9]{2,}/g)) {
    const range = new Range();
    range.setStart(node, match.index);
    range.setEnd(node, match.index + match[0].length);
    const lines = new Set([...range.getClientRects()].map((box) => Math.round(box.top)));
    if (lines.size > 1) broken.push(match[0]);
  }
}
return broken;
"""


def assert_fits(page):
    """Nothing is wider than the window or than its cell, and no word is cut in two."""
    assert (
        page.execute_script(
            "return document.documentElement.scrollWidth - document.documentElement.clientWidth"
        )
        == 0
    )
    too_wide = "e.scrollWidth > e.clientWidth + 1 ? e.innerText : null"
    assert not any(each(page, "td, th, .grid > *, .tables > *", too_wide))
    broken = page.execute_script(BROKEN_WORDS)
    assert not broken, broken


def brightness(page, selector, style):
    """From 0 to 255."""
    (colour, *_) = each(page, selector, f"getComputedStyle(e).{style}")
    return sum(map(float, colour[colour.index("(") + 1 : -1].split(",")[:3])) / 3
