"""From a rank's sums by state to baselines and the ledger."""

from dataclasses import dataclass

import numpy as np
import pytest

from small import in_step
from vapro_analysis.model.channels import Channel
from vapro_analysis.model.intervals import Activity, Intervals, Outliers, PieceSums, RankSummary
from vapro_analysis.model.job import Job, Site
from vapro_analysis.passes import one_by_one
from vapro_analysis.settings import Settings
from vapro_analysis.summaries.passes import FromSummaries

INTERVALS, WIDTH = 64, 2**30 / 1e9
EVERY = np.arange(INTERVALS)


def state(site, seconds, activity=Activity.COMPUTING, interval=EVERY, count=10, **columns):
    """One state's sums in those intervals."""
    is_gap = activity == Activity.COMPUTING
    usual = dict.fromkeys(("section", "variant", "asleep", "size", "earlier_timed"), 0)
    usual |= {"earlier_seconds": 0.0, "is_stall": False, "is_declared": False, "is_shaped": False}
    usual |= {"is_in_span": False, "site": site, "site_before": site if is_gap else -1, "path": -1}
    usual |= {"interval": interval, "activity": activity, "count": count, "timed": count}
    columns = usual | {"seconds": seconds} | columns
    return PieceSums(**{name: np.full(len(interval), each) for name, each in columns.items()})


@dataclass
class Source:
    states: list[PieceSums]

    def read(self):
        pieces, zero, nothing = PieceSums.join(self.states), np.zeros(INTERVALS), np.zeros(0)
        length = np.bincount(pieces.interval, pieces.seconds, INTERVALS)
        ends = (EVERY + 0.99) * WIDTH
        intervals = Intervals(ends, length, zero + WIDTH, zero, zero, zero, zero * np.nan)
        absent = {
            f"{place}_{reason}": zero
            for place in ("gap", "call", "elsewhere")
            for reason in ("queued", "stolen", "asleep", "gc")
        }
        in_calls = pieces.asleep * (pieces.site_before < 0)
        absent["call_asleep"] = np.bincount(pieces.interval, in_calls, INTERVALS)
        names = "elapsed_s", "cpu_s", "system_s", "minor_faults", "major_faults"
        outliers = Outliers(nothing, nothing, nothing, nothing > 0)
        return RankSummary(0.0, intervals, pieces, outliers, absent, dict.fromkeys(names, zero), {})


def excess(*ranks):
    """Each rank's seconds on each channel, given its states."""
    ranks_of_job = in_step(np.ones((3, len(ranks)))).ranks
    sites = [Site(f"call {number}") for number in range(4)]
    job = Job(ranks_of_job, sites, summaries=list(map(Source, ranks)), needs_summaries=True)
    ledger = FromSummaries(job, Settings(), None, one_by_one).fill_ledger().ledger
    nothing = np.zeros((len(ranks), 1))
    return {each: ledger.excess.get(each, nothing).sum(axis=1).tolist() for each in Channel}


def about(*seconds):
    return pytest.approx(seconds, abs=0.01)


def test_waiting_for_a_slow_rank_is_no_slow_transfer():
    late = 0.2 * (EVERY >= 54)
    found = excess(
        [state(1, 0.5), state(2, 0.1 + late, Activity.MESSAGES)],
        [state(1, 0.5 + late), state(2, 0.1, Activity.MESSAGES)],
    )
    assert found[Channel.RUNNING] == about(0, 2) and found[Channel.TRANSFER] == about(0, 0)


def test_what_all_ranks_lose_in_their_calls_at_once_is_transfer():
    each = [state(1, 0.5), state(2, 0.1 + 0.2 * (EVERY >= 54), Activity.MESSAGES)]
    assert excess(each, each)[Channel.TRANSFER] == about(2, 2)


def test_a_rank_that_is_stopped_inside_its_calls_is_blocked_and_the_network_is_not_slow():
    stop = 0.2 * (EVERY >= 54)
    found = excess(
        [state(1, 0.5), state(2, 0.1 + stop, Activity.MESSAGES)],
        [state(1, 0.5), state(2, 0.1 + stop, Activity.MESSAGES, asleep=stop)],
    )
    assert found[Channel.BLOCKED] == about(0, 2) and found[Channel.TRANSFER] == about(0, 0)


def test_a_rank_that_falls_asleep_while_it_waits_for_a_slow_one_is_not_blocked():
    late = 0.2 * (EVERY >= 54)
    found = excess(
        [state(1, 0.5), state(2, 0.1 + late, Activity.MESSAGES, asleep=late)],
        [state(1, 0.5 + late), state(2, 0.1, Activity.MESSAGES)],
    )
    assert found[Channel.BLOCKED] == about(0, 0)


def test_calls_that_are_listed_only_while_they_are_slow_are_judged_by_their_unlisted_repeats():
    slow = EVERY[50:60]
    earlier = {"earlier_timed": 500 * (slow == 50), "earlier_seconds": 0.005 * (slow == 50)}
    writes = state(2, 0.3, Activity.FILES, slow, **earlier)
    assert excess([state(1, 0.5), writes], [state(1, 0.5)])[Channel.STORAGE] == about(3, 0)


def test_more_declared_work_is_surplus():
    light = state(1, 0.4, variant=1, is_declared=True)
    heavy = state(1, 0.6, variant=2, is_declared=True)
    assert excess([light], [light], [heavy])[Channel.SURPLUS] == about(0, 0, 0.2 * INTERVALS)


def test_equal_work_is_no_surplus_where_an_interval_holds_different_parts_of_a_step():
    def parts(first):
        short = state(1, 0.5, interval=EVERY[first::2], count=10, is_declared=True)
        return [short, state(2, 0.5, interval=EVERY[1 - first :: 2], count=2, is_declared=True)]

    assert excess(parts(0), parts(0), parts(1))[Channel.SURPLUS] == about(0, 0, 0)


def test_more_work_is_surplus_also_in_intervals_in_which_the_others_only_waited():
    light = state(1, 0.4, interval=EVERY[::2], variant=1, is_declared=True)
    heavy = state(1, 0.6, variant=2, is_declared=True)
    assert excess([light], [light], [heavy])[Channel.SURPLUS] == about(0, 0, 0.2 * INTERVALS)
