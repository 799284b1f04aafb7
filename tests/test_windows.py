"""A job's windows together hold what the whole job holds. Windows are made small for that."""

import gc
import pickle
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vapro
from forger import ALLREDUCE, READ, WORLD, LongJob, calls_chunk
from random_recordings import record_random
from simulator import PATTERNS, Simulation
from vapro.exports.table import write_parquet
from vapro.preparing.jobs import open_jobs
from vapro.readers.large.memory import cut_job
from vapro_analysis.model.job import Kind, Pattern
from vapro_analysis.model.window import Window

WINDOW = 900
LANE = ["rank", "thread"]


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", WINDOW)
    monkeypatch.setattr("vapro.readers.large.sizes.EVENTS_A_RANK", 1)
    monkeypatch.setattr("vapro.readers.recording.bulk.SLICE_BYTES", 30_000)
    monkeypatch.setattr("vapro.readers.recording.large.recorded.BATCH_BYTES", 12_000)
    monkeypatch.setattr("vapro.readers.tables.parts.PART_ROWS", 2500)
    monkeypatch.setattr("vapro.readers.tables.parts.BATCH_ROWS", 1013)


def read(path, *, whole=False):
    return open_jobs([Path(path)], None, None, {}, whole=whole).read_one(None)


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
    links = links[links.pattern >= Pattern.ALL].sort_values("posted", kind="stable")
    calls, turns = defaultdict(set), Counter()
    for link in links.itertuples():
        series = link.window, link.group, link.tag, link.members
        turns[series, link.me] += 1
        calls[(*series, turns[series, link.me])].add(link.post)
    return {frozenset(posts) for key, posts in calls.items() if len(posts) == key[3]}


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

    def check_links(self, *, is_recording=True):
        """Gives the shares of the messages and of the collectives that are still paired."""
        fields = ["pattern", "post", "members", "me", "peer", "size", "done"]
        fields += ["group", "tag"] * is_recording
        true = {*self.true_links[fields].itertuples(index=False, name=None)}
        known = self.links[self.links.done.notna()]
        assert {*known[fields].itertuples(index=False, name=None)} <= true
        is_collective = [each.pattern >= Pattern.ALL for each in (self.links, self.true_links)]
        assert is_collective[0].sum() == is_collective[1].sum() or not is_recording
        shares = []
        for find in (message_pairs, whole_collectives):
            found, true = find(self.links), find(self.true_links)
            assert found <= true
            shares.append(len(found) / len(true) if true else 1)
        return shares

    def check_readings(self, gauges_overlap=True):
        for index, rank in enumerate(self.whole.ranks):
            parts = [window.readings[index] for window in self.windows]
            found = [{"samples": p.samples, "gauges": p.gauges, **p.logs} for p in parts]
            for name, true in {"samples": rank.samples, "gauges": rank.gauges, **rank.logs}.items():
                logs = [pd.DataFrame(each[name]) for each in found if each.get(name)]
                if not len(true.get("time", ())):
                    assert not any(map(len, logs))
                    continue
                if name == "gauges" and gauges_overlap:
                    assert all(a.time.iloc[-1] == b.time.iloc[0] for a, b in pairwise(logs))
                    logs[1:] = [each[1:] for each in logs[1:]]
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


@pytest.mark.parametrize("torch", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_windows_hold_a_job_that_was_read_whole(seed, torch):
    record_random("run", seed, torch=torch)
    both = Both(read("run", whole=True), cut_job(read("run", whole=True)))
    both.check_events()
    both.check_readings()
    both.check_job()
    assert min(both.check_links(is_recording=False)) > 0.6


def test_windows_hold_an_export():
    record_random("run", 2, parts=["halo", "collective"])
    write_parquet(read("run", whole=True), Path("events"))
    both = Both.of("events")
    both.check_events()
    both.check_readings()
    assert both.check_links() == [1, 1]
    assert not both.job.warnings


def check_table(table):
    table.to_parquet("events", row_group_size=700)
    both = Both.of("events")
    both.check_events()
    both.check_readings(gauges_overlap=False)  # each row has a reading
    both.check_job()
    assert max(len(window.events) for window in both.windows) < 1.7 * WINDOW
    return both.check_links(is_recording=False)


def with_evidence(table):
    share = np.random.default_rng(0).random(len(table)) ** 8
    spent = (table.end - table.start) * share
    return table.assign(throttled_s=spent, gc_s=spent * (share > 0.5), minor_faults=3)


@pytest.mark.parametrize("order", ["step", "rank", "random"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_windows_hold_a_table(pattern, order):
    steps = 300 if pattern == "bsp" else 100
    table = with_evidence(Simulation(pattern, 8, steps, skew_s=5).table())
    if pattern == "workers":  # its steps are not in the order of time
        table = Simulation(pattern, 8, steps).table().drop(columns="step")
    if order != "step":
        table = (
            table.sort_values(["rank", "start"])
            if order == "rank"
            else table.sample(frac=1, random_state=0)
        )
    assert min(check_table(table)) >= (0.95 if pattern == "workers" else 1)


@pytest.mark.parametrize("absent", [["step"], ["start", "end"], ["step", "start", "end"]])
@pytest.mark.parametrize("pattern", ["bsp", "pipeline"])
def test_a_table_is_cut_whatever_it_lacks(pattern, absent):
    table = Simulation(pattern, 8, 200, skew_s=5).table().eval("duration = end - start")
    assert check_table(table.drop(columns=absent)) == [1, 1]


def test_cuts_by_time_on_clocks_that_disagree_never_mispair():
    table = Simulation("pipeline", 8, 200, skew_s=0.1).table().drop(columns="step")
    messages, collectives = check_table(table.sample(frac=1, random_state=0))
    assert messages > 0.9 and 0.5 < collectives < 1


@pytest.mark.parametrize("absent", [[], ["start", "end"]])
def test_epochs_and_rows_without_a_step_keep_their_place(absent):
    table = Simulation("bsp", 8, 300).table().eval("duration = end - start").drop(columns=absent)
    blank = (table.name == "load") & (table.step % 5 == 0)
    assert check_table(table.assign(step=(table.step % 100).mask(blank))) == [1, 1]
    assert check_table(table.assign(step=table.step.mask(table.name == "allreduce"))) == [1, 1]


def test_ranks_in_step_wait_for_each_other_in_every_window():
    table = Simulation("bsp", 8, 300).table()
    assert check_table(table[table.name != "allreduce"]) == [1, 1]
    assert len(read("events").windows[-1].read().links) > 100


def test_threads_paths_and_dates_are_the_jobs():
    table = Simulation("bsp", 4, 400).table()
    is_load = table.name == "load"
    table["thread"] = np.where(is_load, "loader", "main")
    table["path"] = ("shard" + (table.step // 70).astype(str)).where(is_load)
    for name in ("start", "end"):
        table[name] = pd.Timestamp("2026-03-01") + pd.to_timedelta(table[name], "s")
    assert check_table(table) == [1, 1]


def test_a_clock_that_was_set_back_does_not_turn_windows_back():
    table = Simulation("bsp", 4, 400).table()
    table.loc[table.step >= 130, ["start", "end"]] -= 100
    events = vapro.load(table).events
    assert events.groupby("rank").step.is_monotonic_increasing.all()
    assert events.end.max() == pytest.approx(Simulation("bsp", 4, 400).wall_s(), rel=0.01)


def test_a_bad_cell_far_into_a_table_is_refused():
    table = Simulation("bsp", 8, 300).table()
    table.loc[5555, "end"] = -1
    table.to_parquet("events", row_group_size=700)
    with pytest.raises(vapro.InputError, match="row 5555; the row ends before it starts"):
        vapro.load("events")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_all_batches_read_days_and_months_alike(form):
    start = pd.Timestamp("2026-03-01 23:30") + pd.to_timedelta(np.arange(3600), "s")
    table = pd.DataFrame({"start": start.strftime("%d/%m/%Y %H:%M:%S"), "duration": 1})
    getattr(table.assign(step=table.index), f"to_{form}")("table", index=False)
    assert vapro.load("table").events.start.tolist() == list(range(3600))


def test_temporary_files_go_with_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    trace = vapro.load(Simulation("bsp", 8, 300).table())
    (folder,) = tmp_path.iterdir()
    assert len(trace.events) == 7200
    del trace
    gc.collect()
    assert not folder.exists()


def test_the_events_of_a_trace_are_whole(monkeypatch):
    record_random("run", 3)
    found = vapro.load("run").events
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", 10**6)
    assert_close(found, vapro.load("run").events)
    assert "lacks the calls' partners" in vapro.load(found).warnings[-1]


@pytest.mark.parametrize("earlier_wait_s, hangs", [(0, True), (20, True), (100, False)])
def test_a_hang_is_seen_in_the_last_events(earlier_wait_s, hangs):
    """Rank 1 stays away from a collective for a minute. It may have been late before."""
    job = LongJob(Simulation("bsp", 8, 3000, skew_s=5))
    for rank, writer in enumerate(job.writers("run")):
        site, start, end, tag = (column[:-2] for column in job.calls(rank))
        start[3001:] += earlier_wait_s * 10**9
        end[3000:] += earlier_wait_s * 10**9
        waits = [[0, ALLREDUCE, int(end[-1]) + 10**6, WORLD, 0, 3000]] * (rank != 1)
        writer.add(site, start, end, tag, int(end[-1]))
        for second in range(2, 60, 2):
            writer.append(b"", int(end[-1]) + second * 10**9, open_calls=waits)
    whole, job = read("run", whole=True), read("run")
    assert max(len(rank.events) for rank in job.ranks) < 300
    assert bool(job.issued) == hangs
    assert (job.issued, job.groups) == (whole.issued, whole.groups)


def record_a_burst(gap_ns):
    """In the middle of the run, another thread of rank 3 makes 5,000 reads."""
    job = LongJob(Simulation("bsp", 4, 600))
    for rank, writer in enumerate(job.writers("run")):
        writer.add(*job.calls(rank), int(job.ends[-1]) + 2000, complete=True)
        if rank == 3:
            start = job.ends[300] + gap_ns * np.arange(5000)
            reads = {"site": np.full(5000, READ), "start": start, "end": start + 10}
            parts = ({n: c[at : at + 500] for n, c in reads.items()} for at in range(0, 5000, 500))
            data = b"".join(calls_chunk(part, thread=1) for part in parts)
            writer.append(data, int(job.ends[-1]) + 3000, complete=True)


def test_a_burst_on_one_rank_makes_more_windows():
    record_a_burst(gap_ns=10**5)
    both = Both.of("run")
    both.check_events()
    assert max(len(window.events) for window in both.windows) < 1.7 * WINDOW


def test_a_burst_within_one_step_leaves_no_window_empty():
    record_a_burst(gap_ns=100)
    both = Both.of("run")
    both.check_events()
    assert all(len(window.events) for window in both.windows)
    assert vapro.analyze("run").verdict == "normal"


def test_events_that_end_together_leave_no_window_empty():
    """By a clock of whole seconds, most of these events take no time."""
    starts = np.minimum(np.arange(2 * WINDOW), 10)
    ends = np.minimum(starts + 1, 10)
    pd.DataFrame({"start": starts, "end": ends}).to_parquet("events")
    windows = cut_job(read("events", whole=True)).windows
    assert [len(window.read().events) for window in windows] == [2 * WINDOW]


def test_a_file_that_is_cut_short_or_still_grows():
    record_random("run", 1, parts=["halo", "collective"])
    first, second, *_ = sorted(Path("run").iterdir())
    first.write_bytes(first.read_bytes()[: first.stat().st_size // 2])
    whole, job = read("run", whole=True), read("run")
    with second.open("ab") as file:
        file.write(calls_chunk(dict.fromkeys(("site", "start", "end"), np.ones(1, int))))
    both = Both(whole, job)
    both.check_events()
    assert job.warnings == whole.warnings and "cut short" in job.warnings[0]
    second.write_bytes(b"")
    with pytest.raises(vapro.InputError, match="changed while it was read"):
        job.windows[0].read()


@pytest.mark.parametrize("name", ["format-1", "format-1-mpi", "format-1-torch"])
def test_windows_hold_real_recordings(name, monkeypatch):
    path = Path(__file__).parent / "recordings" / name
    whole = read(path, whole=True)
    events = sum(len(rank.events) for rank in whole.ranks)
    monkeypatch.setattr("vapro.readers.large.sizes.WINDOW_EVENTS", events // 7)
    both = Both(whole, read(path))
    both.check_events()
    both.check_readings()
    both.check_job()
    assert min(both.check_links()) > 0.6
