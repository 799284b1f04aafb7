"""Judges IO from one total for each rank and file, by comparing ranks that moved about as much."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .causes import more_work, storage
from .detect.grouping import MINOR_SHARE
from .model.columns import Array
from .model.finding import Finding
from .model.job import IO
from .model.noise import sigmas_for
from .model.wording import duration
from .settings import Settings
from .workloads.features import LATENCY_BYTES

# Fewer ranks cannot outvote a slow one.
MIN_PEERS = 4
# A target, file or host is the slow ranks' own if this share of them use it.
COMMON_SHARE = 0.8


@dataclass
class Verdict:
    findings: list[Finding]
    lost_s: float
    coverage: float


def _usual(ranks: pd.DataFrame, settings: Settings) -> tuple[Array, Array]:
    """The median time of the ranks within a factor of two in bytes, and how far is too far."""
    size, time = (
        np.log2(ranks["bytes"].to_numpy() + LATENCY_BYTES),
        ranks.seconds.to_numpy(),
    )
    spread = ranks.spread_s.to_numpy()
    usual, bar = np.full((2, len(ranks)), np.nan)
    sigmas = sigmas_for(settings.false_alarm / len(ranks))
    for centre in np.unique(np.round(size * 4)):
        is_peer = np.abs(size - centre / 4) <= 1
        peers = time[is_peer]
        if len(peers) >= MIN_PEERS:
            middle, upper = np.quantile(peers, [0.5, 0.75], method="lower")
            own = np.round(size * 4) == centre
            usual[own] = middle
            bar[own] = max(
                (1 + settings.steady_effect(IO)) * middle,
                middle + sigmas * max((upper - middle) / 0.674, np.median(spread[is_peer])),
            )
    return usual, bar


def _common(totals: pd.DataFrame, slow: pd.Index[int], column: str) -> tuple[object, float] | None:
    """The target, file or host that the slow ranks have in common, and the others mostly lack."""
    heavy = totals[totals.seconds >= totals.groupby("rank").seconds.transform("max") / 2]
    uses = heavy[["rank", column]].explode(column).dropna().drop_duplicates()
    if uses.empty or len(slow) < 2:
        return None
    is_slow = uses["rank"].isin(slow).groupby(uses[column])
    count, share = is_slow.sum(), is_slow.mean()
    best = int(np.argmax(count * share))
    fits = count.iloc[best] >= COMMON_SHARE * len(slow) and share.iloc[best] >= 0.5
    return (count.index[best], float(share.iloc[best])) if fits else None


def _finding(totals: pd.DataFrame, own: pd.DataFrame, kind: str, lost: float) -> Finding:
    rows = totals[totals["rank"].isin(own.index)]
    worst = rows.iloc[int(np.argmax(rows.seconds.to_numpy()))]
    time, usual, size = own.seconds.median(), own.usual.median(), own["bytes"].median() / 2**20
    who = "a typical slow rank" if len(own) > 1 else "the rank"
    evidence = [
        f"{who} took {duration(time)} for {size:,.2f} MiB, and comparable ranks took "
        f"{duration(usual)}"
    ]
    advice = storage.ADVICE if kind == "degradation" else more_work.SPREAD
    for column, title in (
        ("targets", "storage target"),
        ("path", "the file"),
        ("host", "the host"),
    ):
        if kind == "degradation" and (common := _common(totals, own.index, column)):
            evidence.append(
                f"the slow ranks share {title} {common[0]}, and {common[1]:.0%} of the ranks "
                "that use it are slow"
            )
            if column == "targets":
                advice = (
                    f"Ask the administrators to check OST {common[0]}. Meanwhile keep new files "
                    "off it: `lfs setstripe -o` names the targets to use."
                )
            break
    return Finding(
        kind=kind,
        category="io",
        cause="storage" if kind == "degradation" else "more_work",
        confidence="high" if evidence[1:] else "medium",
        ranks=own.index.tolist(),
        hosts=sorted(set(rows.host.dropna())),
        start_s=float(rows.start[rows.seconds >= worst.seconds / 10].min()),
        end_s=float(rows.end[rows.seconds >= worst.seconds / 10].max()),
        slowdown=float(own.seconds.sum() / own.usual.sum()),
        lost_s=lost,
        site=str(worst.path),
        evidence=evidence,
        advice=advice,
        breakdown={"storage": float((own.seconds - own.usual).sum())},
    )


def judge_totals(totals: pd.DataFrame, wall: float, settings: Settings) -> Verdict:
    """The job is taken to wait for the rank whose IO takes longest.

    A row with a `spread_s` is only the mean of many ranks, whose standard deviation that is.
    """
    amounts = totals.reindex(columns=["bytes", "seconds", "spread_s"], fill_value=0.0)
    ranks = amounts.groupby(totals["rank"]).sum()
    ranks = ranks[ranks.seconds > 0]
    if len(ranks) < MIN_PEERS:
        return Verdict([], 0.0, 0.0)
    usual, bar = _usual(ranks, settings)
    slow, alone = ranks.seconds > bar, np.isnan(usual)
    coverage = float(ranks.seconds[~alone].sum() / ranks.seconds.sum())
    if alone.all():
        return Verdict([], 0.0, 0.0)
    heavy = (
        alone & (ranks.seconds > np.nanmax(bar)) & (ranks["bytes"] > ranks["bytes"][~alone].max())
    )
    ranks = ranks.assign(usual=np.where(alone, np.nanmax(usual), usual))
    # Those just past the bar, beside others far past it, are the tail and not the fault.
    excess = ranks.seconds - ranks.usual
    slow &= excess >= MINOR_SHARE * excess[slow].max()
    normal = ranks.seconds <= (1 + settings.steady_effect(IO)) * ranks.usual
    unseen = ranks.spread_s * sigmas_for(1 / len(ranks))  # how far their slowest is past the mean
    rest = (ranks.seconds.where(normal | (alone & ~heavy), ranks.usual) + unseen).max()
    findings = []
    for kind, own in (("degradation", ranks[slow]), ("imbalance", ranks[heavy])):
        lost = min(float(own.seconds.max() - rest), wall) if len(own) else 0.0
        if lost >= settings.min_cost * wall:
            findings.append(_finding(totals, own, kind, lost))
    return Verdict(findings, max((each.lost_s or 0 for each in findings), default=0.0), coverage)
