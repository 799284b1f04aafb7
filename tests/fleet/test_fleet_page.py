"""The fleet's page on a desktop and on a phone, in both themes."""

import pytest

import vapro
from browsing import WIDTHS, assert_fits, assert_quiet, brightness, load, open_all, set_media
from cluster import finding, report, save

HOSTS = [f"node{number}-rack12.hpc.example-university.org" for number in range(4)]


def jobs():
    for number in range(24):
        host = HOSTS[number % 4]
        faults = [finding("cpu_contention", [host], 600.0)] * (host == HOSTS[2])
        yield report(number, [host], faults, id=f"job-{number}", user="alice", program="lmp")


@pytest.mark.parametrize("device", WIDTHS)
def test_it_fits_and_has_a_dark_theme(device):
    page = load(vapro.fleet(save(jobs())), device)
    open_all(page)
    assert_fits(page)
    for theme, is_dark in (("dark", True), ("light", False)):
        set_media(page, theme)
        for element in ("body", ".axis", ".command", ".strip", ".state-0"):
            assert (brightness(page, element, "backgroundColor") < 60) == is_dark
        assert (brightness(page, "#host-1 path:last-child", "fill") < 128) == is_dark
    assert_quiet(page)
