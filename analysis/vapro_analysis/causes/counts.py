"""Breaks excess time on the CPU down by what was counted during it.

Slots and cycles are time already. Other factors are only counts, and get a price by regression.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model.channels import Channel
from ..model.columns import Array
from ..settings import MIN_REPEATS
from .evidence import CAUSE_SHARE, Evidence

# Each count's name in words, and the most that one can cost in seconds: a count that merely comes
# with a slowdown would otherwise get the blame for it. Of collinear counts, the first is kept.
FACTORS = {
    "major_faults": ("pages read from disk", 0.1),
    "minor_faults": ("page faults", 5e-4),
    "cache_misses": ("last-level cache misses", 2e-6),
    "l2_misses": ("L2 cache misses", 5e-7),
    "l1_misses": ("L1 cache misses", 2e-7),
    "tlb_misses": ("TLB misses", 1e-6),
    "branch_misses": ("mispredicted branches", 5e-8),
}
# Each set of events: the total, and what adds up to each part of the pipeline.
TOP_DOWN: tuple[tuple[str, dict[str, dict[str, int]]], ...] = (
    (
        "slots",
        {
            "front end": {"topdown-fe-bound": 1},
            "speculation": {"topdown-bad-spec": 1},
            "retiring": {"topdown-retiring": 1},
            "back end": {"topdown-be-bound": 1},
        },
    ),
    (
        "topdown-total-slots",
        {
            "front end": {"topdown-fetch-bubbles": 1},
            "speculation": {
                "topdown-slots-issued": 1,
                "topdown-slots-retired": -1,
                "topdown-recovery-bubbles": 1,
            },
            "retiring": {"topdown-slots-retired": 1},
            "back end": {
                "topdown-total-slots": 1,
                "topdown-fetch-bubbles": -1,
                "topdown-slots-issued": -1,
                "topdown-recovery-bubbles": -1,
            },
        },
    ),
    ("cycles", {"front end": {"frontend_stalls": 1}, "back end": {"backend_stalls": 1}}),
)
PART_NAMES = {
    "front end": "fetching and decoding instructions (front end bound)",
    "speculation": "mispredicted work (bad speculation)",
    "retiring": "useful instructions (retiring)",
    "back end": "waiting for memory or execution units (back end bound)",
}

# Counts that are this closely correlated say the same.
COLLINEAR = 0.95
# A count gets a price only if its correlation with what is left of the excess is at least this.
LEAST_CORRELATION = 0.02
MAX_CELLS = 20_000

Columns = dict[str, Array]


@dataclass
class Priced:
    name: str
    extra: float
    price: float
    share: float

    def __str__(self) -> str:
        each = f"{self.price * 1e6:,.1f} µs" if self.price >= 1e-6 else f"{self.price * 1e9:.0f} ns"
        counted = f"{self.extra:,.0f} more {FACTORS[self.name][0]}"
        return f"{counted}, at {each} each, explain {min(self.share, 1):.0%} of the extra time"


def _columns(evidence: Evidence, prefix: str, where: Array) -> Columns:
    sums = evidence.ledger.evidence
    where = where & (sums[f"{prefix}expected"] > 0)
    return {
        n.removeprefix(prefix): sums[n][where].astype(float) for n in sums if n.startswith(prefix)
    }


@dataclass
class Counts:
    """The counters of pure computation in the fault's cells, and in those of a control."""

    slow: Columns
    normal: Columns

    @classmethod
    def of(cls, evidence: Evidence) -> Counts | None:
        """With the deep counters, if both sides have them."""
        if evidence.channel is not Channel.RUNNING:
            return None
        for prefix, least in (("deep.", MIN_REPEATS), ("computing.", 1)):
            for control in evidence.controls if evidence.has(f"{prefix}expected") else ():
                slow, normal = (
                    _columns(evidence, prefix, each) for each in (evidence.inside, control)
                )
                if (
                    min(len(slow["excess"]), len(normal["excess"])) >= least
                    and slow["excess"].sum() > 0
                ):
                    return cls(slow, normal)
        return None

    def has(self, *names: str) -> bool:
        return all(name in self.slow for name in names)

    @property
    def excess(self) -> float:
        return float(self.slow["excess"].sum())

    def rate(self, name: str) -> float:
        """The normal count in a second of expected time."""
        return float(self.normal[name].sum() / self.normal["expected"].sum())

    def extra(self, name: str) -> float:
        return float(self.slow[name].sum() - self.rate(name) * self.slow["expected"].sum())

    def share(self, name: str) -> float | None:
        """The share of the excess that the extra count takes at its normal pace."""
        known = self.has(name) and self.rate(name) > 0
        return self.extra(name) / self.rate(name) / self.excess if known else None

    def clock(self) -> tuple[float, float] | None:
        """Cycles a second: normally, and in the fault."""
        if not self.has("cycles") or not self.rate("cycles"):
            return None
        normal, slow = (
            float(each["cycles"].sum() / (each["expected"] + each["excess"]).sum())
            for each in (self.normal, self.slow)
        )
        return normal, slow

    def top_down(self) -> dict[str, float]:
        """The parts of the pipeline that took much of the extra slots, with their shares."""
        for total, parts in TOP_DOWN:
            if self.has(total) and self.extra(total) > 0:
                shares = {
                    part: sum(sign * self.extra(n) for n, sign in terms.items()) / self.extra(total)
                    for part, terms in parts.items()
                    if self.has(*terms) and any(self.rate(name) for name in terms)
                }
                return {part: share for part, share in shares.items() if share >= CAUSE_SHARE}
        return {}

    def _candidates(self) -> Columns:
        """Each count beyond its normal rate, cell by cell, if it could explain enough."""
        kept: Columns = {}
        for name, (_, dearest) in FACTORS.items():
            if self.has(name) and self.extra(name) * dearest >= CAUSE_SHARE * self.excess:
                both = (
                    each[name] - self.rate(name) * each["expected"]
                    for each in (self.slow, self.normal)
                )
                column = np.concatenate(list(both))
                if all(np.corrcoef(column, other)[0, 1] < COLLINEAR for other in kept.values()):
                    kept[name] = column
        return kept

    def priced(self) -> list[Priced]:
        """The counts that explain much of the excess, the costliest first."""
        if not (columns := self._candidates()):
            return []
        from sklearn.linear_model import Lasso

        excess = np.append(self.slow["excess"], self.normal["excess"])
        sample = slice(None, None, -(-len(excess) // MAX_CELLS))
        terms, excess = np.column_stack(list(columns.values()))[sample], excess[sample]
        units = np.sqrt(np.mean(terms**2, axis=0)) / np.sqrt(np.mean(excess**2))
        scaled = terms / np.sqrt(np.mean(terms**2, axis=0)), excess / np.sqrt(np.mean(excess**2))
        chosen = Lasso(LEAST_CORRELATION, fit_intercept=False, positive=True).fit(*scaled).coef_ > 0
        # The penalty chooses the counts, but it also shrinks their prices.
        prices = np.zeros(len(columns))
        prices[chosen] = (
            np.linalg.lstsq(scaled[0][:, chosen], scaled[1], rcond=None)[0] / units[chosen]
        )
        found = []
        for name, fitted in zip(columns, prices.tolist(), strict=True):
            price, extra = min(fitted, FACTORS[name][1]), self.extra(name)
            found.append(Priced(name, extra, price, price * extra / self.excess))
        return sorted(
            (each for each in found if each.share >= CAUSE_SHARE), key=lambda each: -each.share
        )

    def lines(self) -> list[str]:
        """What the counters show, as evidence."""
        parts = self.top_down().items()
        found = [
            f"{min(share, 1):.0%} of the extra cycles went to {PART_NAMES[part]}"
            for part, share in parts
        ]
        return found + [str(each) for each in self.priced()]
