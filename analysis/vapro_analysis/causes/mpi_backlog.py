"""Receives that nothing matches, or messages that nobody receives, pile up inside MPI.

MPI searches them for each new message, so transfers get slower the longer the job runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model.channels import Channel
from ..model.columns import Array, ratio
from ..model.job import Kind, Pattern
from ..model.window import Window
from ..model.wording import duration
from .evidence import Diagnosis, Evidence

# MPI searches fewer than these in about a microsecond.
LEAST_PILE = 500
# A pile that grows has at least this share of its items from each half of the time.
STEADY_SHARE = 0.1
# Up to the fault's end, the last third of the run must be this much slower than the first.
LEAST_GROWTH = 1.2

REQUESTS = (
    "Complete or cancel each request that this call starts (MPI_Wait, MPI_Cancel). MPI searches "
    "all open requests for every message."
)
MESSAGES = (
    "Receive these messages or stop sending them: check their tag and communicator. MPI searches "
    "all waiting messages for every receive."
)


@dataclass
class Stretch:
    """The ends of messages in a part of the run that was recorded whole."""

    ends: pd.DataFrame  # the links' columns, with `rank`, `site` and `time`
    start: float
    end: float


def _stretch(window: Window) -> Stretch | None:
    events, links = window.events, window.links
    if not len(events):
        return None
    end = events.start[events.kind == Kind.HOLE].min(initial=events.end.max())
    ends = pd.DataFrame(vars(links)).assign(
        rank=np.searchsorted(window.rank_bounds, links.post, "right") - 1,
        site=events.site[links.post],
        time=events.start[links.post],
    )
    ends = ends[(ends.pattern <= Pattern.RECV) & (ends.time < end)]
    return Stretch(ends, float(events.start.min()), float(end))


def _open_requests(stretch: Stretch) -> pd.DataFrame:
    # A send's request may have been freed, which is not recorded.
    ends = stretch.ends
    return ends[(ends.pattern == Pattern.RECV) & (ends.done < 0)]


def _unreceived(stretch: Stretch) -> pd.DataFrame:
    """The sends of each tag to each receiver, beyond the receives that could match them."""
    ends = stretch.ends
    sends = ends[(ends.pattern == Pattern.SEND) & (ends.peer >= 0)]
    receives = ends[ends.pattern == Pattern.RECV].assign(peer=ends.me)
    inbox, channel = ["group", "peer"], ["group", "peer", "tag"]

    def surplus(keys: list[str]) -> pd.Series[float]:
        counts = sends.value_counts(keys).sub(receives.value_counts(keys), fill_value=0)
        return sends.join(counts.rename("surplus"), on=keys).surplus

    # Receives of any tag show only in the inbox's balance.
    channels = sends.groupby(channel)
    share = np.minimum(surplus(channel), surplus(inbox)) / channels.tag.transform("size")
    # Which of a channel's messages were left is not known, so they are spread evenly.
    turn = channels.cumcount()
    return pd.DataFrame(sends[np.floor((turn + 1) * share) > np.floor(turn * share)])


def _grows(pile: pd.DataFrame, stretch: Stretch) -> bool:
    late = (pile.time > (stretch.start + stretch.end) / 2).mean()
    return len(pile) >= LEAST_PILE and STEADY_SHARE <= late <= 1 - STEADY_SHARE


def _gets_worse(evidence: Evidence) -> bool:
    _, stop = evidence.fault.window
    third, ranks = max(stop // 3, 1), evidence.fault.ranks
    excess = evidence.ledger.excess[Channel.TRANSFER]

    def level(bins: slice) -> Array:
        return 1 + ratio(excess[ranks, bins].sum(), evidence.expected[ranks, bins].sum())

    return bool(level(slice(stop - third, stop)) > LEAST_GROWTH * level(slice(third)))


def _windows(evidence: Evidence, start: float, end: float) -> Iterator[Window]:
    """One in which the fault began, and then the first, which is always recorded whole."""
    job = evidence.job
    if not job.windows:
        yield Window.of_ranks(job.ranks)
        return
    during = [each for each in job.windows[1:] if start < each.span[1] and each.span[0] < end]
    for source in [*during[:1], job.windows[0]]:
        yield source.read()


def _diagnosis(evidence: Evidence, stretch: Stretch, end: float) -> Diagnosis | None:
    piles = (
        (_open_requests, "requests were never completed", REQUESTS),
        (_unreceived, "messages were never received", MESSAGES),
    )
    for find, what, advice in piles:
        if stretch.ends.empty or not _grows(pile := find(stretch), stretch):
            continue
        call = evidence.job.sites[int(pile.site.mode()[0])]
        count = f"{len(pile):,} {what}"
        if stretch.end - stretch.start < 0.9 * (end - evidence.zeros[0]):
            count += f" in one period of {duration(stretch.end - stretch.start)}"
        lines = [
            f"{count}, from {call.operation} in {call.with_line}",
            f"transfers took {evidence.as_long}, and became slower as the backlog grew",
        ]
        ranks = pile["rank"].value_counts()
        leaking = np.sort(ranks.index[ranks >= STEADY_SHARE * ranks.max()].to_numpy())
        return Diagnosis("mpi_backlog", "high", lines, advice, ranks=leaking)
    return None


def diagnose(evidence: Evidence) -> Diagnosis | None:
    if evidence.channel is not Channel.TRANSFER or not _gets_worse(evidence):
        return None
    start, end = (evidence.zeros[0] + each for each in evidence.span)
    stretches = filter(None, map(_stretch, _windows(evidence, start, end)))
    return next(filter(None, (_diagnosis(evidence, each, end) for each in stretches)), None)
