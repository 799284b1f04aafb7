"""The command's outputs, the notebook view, and the page in a real browser."""

import json
import shlex
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import vapro
from cluster import finding, report, save
from harness import VAPRO, run
from test_page import HOSTILE, browser, find, show, until  # noqa: F401

NASTY = HOSTILE + '\n"$(touch pwned)",\\'


def jobs(bad="node2", text="app"):
    hosts = ["node1", bad, "node10", "node3"]
    for number in range(24):
        host = hosts[number % 4]
        rival = {"name": f"{text}d", "own": False, "cpu_s": 9.0}
        faults = [finding("cpu_contention", [host], 600.0, competitors=[rival])] * (host == bad)
        yield report(number, [host], faults, id=f"{text}-{number}", user=text, program=text)


def gauge(name):
    families = text_string_to_metric_families(Path("fleet.prom").read_text())
    (family,) = (each for each in families if each.name == name)
    return {sample.labels.get("host"): sample.value for sample in family.samples}


def test_the_command_writes_every_output():
    outputs = ["--json", "jobs/fleet.json", "--html", "fleet.html", "--prometheus", "fleet.prom"]
    Path(save(jobs()), "fleet.json").write_text("{}")
    text = run([*VAPRO, "fleet", "jobs", *outputs]).stdout
    assert "1 suspect among 4 hosts" in text and "since 2027-01-01 01:00" in text
    assert "appd (6 jobs)" in text and "Skipped" not in text
    commands = [shlex.split(line) for line in text.splitlines() if line.startswith("   s")]
    assert commands[0] == ["sbatch", "--exclude=node2"] and "NodeName=node2" in commands[1]
    assert json.loads(Path("jobs/fleet.json").read_text())["hosts"][0]["host"] == "node2"
    assert gauge("vapro_fleet_host_suspect") == {"node1": 0, "node2": 1, "node3": 0, "node10": 0}
    assert gauge("vapro_fleet_host_lost_node_seconds")["node2"] == 1200
    assert gauge("vapro_fleet_jobs") == {None: 24} and "node2" in Path("fleet.html").read_text()


def test_no_output_overwrites_the_database():
    vapro.fleet(save(jobs()), db="fleet.db")
    message = run([*VAPRO, "fleet", "--db", "fleet.db", "--html", "./fleet.db"], status=2).stderr
    assert message.count("\n") == 1 and vapro.fleet(db="fleet.db").to_dict()["jobs"] == 24


def test_names_stay_text_in_terminals_commands_metrics_and_notebooks():
    save(jobs(NASTY, NASTY))
    text = run([*VAPRO, "fleet", "jobs", "--prometheus", "fleet.prom"]).stdout
    assert "<b>$x$" in text and "\x1b" not in text and "sbatch" not in text
    (suspect,) = (host for host, value in gauge("vapro_fleet_host_suspect").items() if value)
    assert suspect.endswith('"$(touch pwned)",\\')
    fleet = vapro.fleet("jobs")
    assert fleet.hosts.host[0] == NASTY and fleet.to_dict()["exclude"] == ""
    view = fleet._repr_html_()
    assert "&lt;img" in view and "<img" not in view and "<script" not in view and "<svg" in view


def test_a_host_opens_to_its_jobs(show):  # noqa: F811
    page = show(vapro.fleet(save(jobs())))
    assert find(page, "h1").text == "1 suspect among 4 hosts"
    names = [each.text for each in page.find_elements("css selector", ".host .name")]
    assert names == ["node2", "node1", "node3", "node10"]
    assert find(page, "#host-0 path[fill='#9a3200']").size["width"] > 100
    assert not page.find_elements("css selector", "#host-1 path[fill='#9a3200']")

    find(page, "#host-1 summary").click()
    find(page, ".suspect a").click()
    until(page, "document.querySelectorAll('.jobs').length == 2")
    rows = [each.text for each in page.find_elements("css selector", "#host-0 tbody tr")]
    assert len(rows) == 6 and rows[0].startswith("app-21") and "CPU contention" in rows[0]
    assert "not blamed" in find(page, "#host-1 tbody").text

    find(page, "#filter").send_keys("e1")
    shown = [each for each in page.find_elements("css selector", ".host") if each.is_displayed()]
    assert [each.get_attribute("id") for each in shown] == ["host-1", "host-3"]


def test_names_stay_text_in_the_page(show):  # noqa: F811
    Path(save(jobs(NASTY, NASTY)), "<img src=x onerror=window.broken=1>").write_text("?")
    page = show(vapro.fleet("jobs"))
    find(page, "#host-0 summary").click()
    until(page, "document.querySelector('.jobs')")
    assert page.execute_script("return !window.broken && !document.querySelector('img, b')")
    cells = page.find_elements("css selector", "#host-0 td")[:3]
    for element in (*cells, find(page, ".suspect a"), find(page, ".suspect p")):
        assert "<b>$x$ {{7*7}}" in element.text
    assert "<img src=x" in find(page, "#skipped").text
