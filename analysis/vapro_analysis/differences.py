"""Splits the difference between two runs' times by category, site and host."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .model.columns import group_sum, label, one_of_each
from .model.job import CATEGORIES, Kind
from .study import Study
from .timeline import interleave

LISTED = 10


@dataclass
class Difference:
    wall_s: float
    by_category: dict[str, float]  # with `other`, these add up to `wall_s`
    by_site: dict[str, float]
    by_host: dict[str, float]


def spent(study: Study) -> pd.DataFrame:
    """Each rank's seconds at each site, without its waiting for others."""
    timeline, events = study.timeline, study.timeline.events
    idle = (events.kind == Kind.HOLE) | ~study.waiting.explained
    time = interleave(
        timeline.piece_length[0::2] * (not timeline.job.gaps_are_waits),
        (events.end - study.waiting.ready) * ~idle,
    )
    time *= np.repeat(timeline.weight, 2) * timeline.active[timeline.piece_lane]
    # A partner's absence is that partner's time.
    time -= study.excess.absent.sum(axis=1) * (study.excess.owner != timeline.piece_lane)
    pair = label(timeline.state, timeline.piece_lane)
    example = one_of_each(pair)
    table = {
        "rank": study.numbers[timeline.rank_at(example)],
        "site": study.names(example),
        "category": np.array(CATEGORIES)[timeline.category[example]],
        "seconds": group_sum(pair, time),
    }
    return pd.DataFrame(table)


def _largest(seconds: pd.Series[float], whole: float) -> dict[str, float]:
    order = seconds.abs().sort_values(ascending=False).index[:LISTED]
    return {str(name): float(s) for name, s in seconds[order].items() if abs(s) > abs(whole) / 100}


def difference(
    before: pd.DataFrame, after: pd.DataFrame, wall_s: float, hosts: dict[int, str | None]
) -> Difference:
    """The ranks whose own time changed most set the pace. The rest only waited more or less."""
    change = pd.concat([after, before.assign(seconds=-before.seconds)], ignore_index=True)
    by_rank = change.groupby("rank").seconds.sum() * (1 if wall_s >= 0 else -1)
    leading = by_rank[by_rank >= min(by_rank.max(), by_rank.max() / 2)]
    change = change[change["rank"].isin(leading.index)]
    seconds = change.seconds / len(leading)
    by_category = dict.fromkeys(CATEGORIES, 0.0) | {
        str(name): float(s) for name, s in seconds.groupby(change.category).sum().items()
    }
    by_category["other"] = wall_s - sum(by_category.values())
    by_site = _largest(seconds.groupby(change.site).sum(), wall_s)
    by_host = _largest(seconds.groupby(change["rank"].map(hosts)).sum(), wall_s / len(leading))
    return Difference(wall_s, by_category, by_site, by_host)
