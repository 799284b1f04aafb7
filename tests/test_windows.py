"""A job's windows together hold what the whole job holds. Windows are made small for that."""

import pickle
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from random_recordings import record_random
from vapro.readers.sources import open_paths
from vapro_analysis.model.job import Kind, Pattern
from vapro_analysis.model.window import Window

WINDOW = 900
LANE = ["rank", "thread"]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", WINDOW)
    monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    monkeypatch.setattr("vapro.readers.large.bulk.SLICE_BYTES", 30_000)
    monkeypatch.setattr("vapro.readers.large.recorded.BATCH_BYTES", 12_000)


def read(path, *, whole=False):
    return open_paths([Path(path)], None, None, {}, whole=whole).read_one(None)


def tables(job, windows):
    """The events and links of all windows, with events named by their place in their thread."""
    events, links, seen = [], [], Counter()
    for number, window in enumerate(windows):
        own = pd.DataFrame(vars(window.events)).assign(window=number)
        own["rank"] = np.repeat([rank.number for rank in job.ranks], np.diff(window.rank_bounds))
        own["site"] = [job.sites[site] for site in own.site]
        own["path"] = [job.paths[path] if path >= 0 else "" for path in own.path]
        assert own[LANE].equals(own[LANE].sort_values(LANE))
        before = np.array([seen[lane] for lane in zip(own["rank"], own.thread, strict=True)], int)
        turn = own.groupby(LANE).cumcount()
        own["is_copy"] = (before > 0) & (turn == 0)
        own["place"] = before + turn - (before > 0)
        seen.update(own[~own.is_copy].groupby(LANE).size().to_dict())
        names = [*zip(own["rank"], own.thread, own.place, strict=True), None]
        ends = pd.DataFrame(vars(window.links)).assign(window=number)
        assert not own.is_copy[ends.post].any() and not own.is_copy[ends.done[ends.done >= 0]].any()
        ends["posted"] = own.start[ends.post].to_numpy()
        ends["post"], ends["done"] = ([names[row] for row in ends[c]] for c in ("post", "done"))
        events.append(own)
        links.append(ends)
    events = pd.concat(events).sort_values([*LANE, "place", "window"], ignore_index=True)
    return events, pd.concat(links, ignore_index=True)


def message_pairs(links):
    """As the engine pairs them: in each window, in order on each channel."""
    ends = defaultdict(lambda: ([], []))
    for link in links[links.peer >= 0].sort_values("posted", kind="stable").itertuples():
        if link.pattern == Pattern.SEND:
            ends[link.window, link.group, link.me, link.peer, link.tag][0].append(link.post)
        elif link.pattern <= Pattern.PROBE:
            ends[link.window, link.group, link.peer, link.me, link.tag][1].append(link)
    pairs = set()
    for sends, receives in ends.values():
        for link in receives:
            if sends:
                pairs.add((sends.pop(0) if link.pattern == Pattern.RECV else sends[0], link.post))
    return pairs


def whole_collectives(links):
    links = links[links.pattern >= Pattern.ALL]
    turn = links.groupby(["window", "group", "tag", "me"]).cumcount()
    calls = links.groupby(["window", "group", "tag", turn])
    return {frozenset(own.post) for _, own in calls if len(own) == own.members.iloc[0]}


class Both:
    """One job, read whole and in windows."""

    def __init__(self, whole, job):
        self.whole, self.job = whole, job
        assert len(job.windows) > 1 and not whole.windows
        self.windows = [pickle.loads(pickle.dumps(source)).read() for source in job.windows]
        self.true_events, self.true_links = tables(whole, [Window.of_ranks(whole.ranks)])
        self.events, self.links = tables(job, self.windows)

    @classmethod
    def of(cls, path):
        return cls(read(path, whole=True), read(path))

    def check_events(self):
        own = self.events[~self.events.is_copy].reset_index(drop=True)
        assert_close(own.drop(columns="window"), self.true_events.drop(columns="window"))
        copies = self.events[self.events.is_copy]
        originals = self.events.loc[copies.index - 1]
        expected = originals.assign(kind=int(Kind.START), count=0, lag=0, start=originals.end)
        assert len(copies)
        assert_close(*(each.drop(columns=["window", "is_copy"]) for each in (copies, expected)))

    def check_links(self):
        """Gives the shares of the messages and of the collectives that are still paired."""
        fields = ["pattern", "post", "group", "members", "me", "peer", "tag", "size", "done"]
        true = {*self.true_links[fields].itertuples(index=False, name=None)}
        known = self.links[self.links.done.notna()]
        assert {*known[fields].itertuples(index=False, name=None)} <= true
        is_collective = [each.pattern >= Pattern.ALL for each in (self.links, self.true_links)]
        assert is_collective[0].sum() == is_collective[1].sum()
        shares = []
        for find in (message_pairs, whole_collectives):
            found, true = find(self.links), find(self.true_links)
            assert found <= true
            shares.append(len(found) / len(true) if true else 1)
        return shares

    def check_readings(self):
        for index, rank in enumerate(self.whole.ranks):
            parts = [window.readings[index] for window in self.windows]
            found = [{"samples": p.samples, "gauges": p.gauges, **p.logs} for p in parts]
            for name, true in {"samples": rank.samples, "gauges": rank.gauges, **rank.logs}.items():
                logs = [pd.DataFrame(each[name]) for each in found if each.get(name)]
                if not len(true.get("time", ())):
                    assert not any(map(len, logs))
                    continue
                log = pd.concat(logs)
                log = log.sort_values("thread", kind="stable") if "thread" in log else log
                assert_close(log, pd.DataFrame(true))

    def check_job(self):
        job, whole = self.job, self.whole
        for name in ("calls", "missing_ranks", "epoch", "overhead_s", "warnings", "gaps_are_waits"):
            assert getattr(job, name) == getattr(whole, name)
        assert job.phases == pytest.approx(whole.phases, rel=1e-3)
        for rank, true in zip(job.ranks, whole.ranks, strict=True):
            for name in ("number", "host", "clock", "details", "drivers", "device", "role"):
                assert getattr(rank, name) == getattr(true, name)
            assert 0 < len(rank.events) < len(true.events)
        spans = np.array([source.span for source in job.windows])
        assert np.all(np.diff(spans.ravel()) >= 0)


def assert_close(found, expected):
    found, expected = (each.reset_index(drop=True) for each in (found, expected))
    pd.testing.assert_frame_equal(
        found, expected, check_dtype=False, check_like=True, rtol=1e-12, atol=1e-8
    )


@pytest.mark.parametrize("seed", range(16))
def test_windows_hold_a_recording(seed):
    record_random("run", seed, parts=None if seed else ["lagging"])
    both = Both.of("run")
    both.check_events()
    both.check_readings()
    both.check_job()
    assert min(both.check_links()) > 0.6
    assert max(len(window.events) for window in both.windows) < 1.7 * WINDOW


@pytest.mark.parametrize("seed", range(10))
def test_windows_hold_a_torch_recording(seed):
    record_random("run", seed, torch=True)
    both = Both.of("run")
    both.check_events()
    both.check_readings()
    both.check_job()
    assert both.check_links()[1] > 0.95


@pytest.mark.parametrize("torch", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_windows_hold_a_recording_with_dropped_rows(seed, torch):
    record_random("run", seed, torch=torch, drops=True)
    both = Both.of("run")
    both.check_events()
    both.check_readings()
    both.check_job()
    has_holes = [np.any(window.events.kind == Kind.HOLE) for window in both.windows]
    if any(both.links.pattern == Pattern.SEND):
        expected = np.cumsum([False, *has_holes[:-1]]) > 0
        assert [window.follows_hole for window in both.windows] == list(expected)


@pytest.mark.parametrize(
    "parts", [["halo", "collective"], ["halo"], ["polls", "persistent"], ["exchange", "helper"]]
)
def test_cuts_part_no_pair_of_a_regular_program(parts):
    record_random("run", 2, parts=parts)
    both = Both.of("run")
    assert len({rank.clock for rank in both.job.ranks}) > 1
    assert both.check_links() == [1, 1]
    assert both.links.done.notna().all()
