"""Breaks excess time on the CPU down by what was counted during it.

Slots and cycles are time already. Other factors are only counts, and get a price by least squares.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import thresholds
from .model.columns import Array
from .witness import Table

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


@dataclass
class Priced:
    name: str
    extra: float
    price: float
    share: float

    def __str__(self) -> str:
        each = f"{self.price * 1e6:,.1f} µs" if self.price >= 1e-6 else f"{self.price * 1e9:.0f} ns"
        counted = f"{self.extra:,.0f} more {FACTORS[self.name][0]}"
        return f"{counted}, at {each} each, explain {min(self.share, 1):.0%} of the excess"


@dataclass
class Counts:
    """Samples of computation in slow regions, and normal ones to compare them with.

    A count is NaN in the samples for which it was not asked.
    """

    slow: Table
    normal: Table

    def has(self, *names: str) -> bool:
        both = self.slow, self.normal
        return all(name in each for name in names for each in both) and self.excess > 0

    def deepest(self) -> Counts:
        """Only the samples with the most counts, if both sides have some."""
        deep = [np.flatnonzero(each.get("deep", ())) for each in (self.slow, self.normal)]
        if min(map(len, deep)) >= thresholds.MIN_REPEATS:
            pairs = zip((self.slow, self.normal), deep, strict=True)
            return Counts(*({name: c[rows] for name, c in t.items()} for t, rows in pairs))
        whole = ({n: c for n, c in t.items() if not np.isnan(c).any()} for t in vars(self).values())
        return Counts(*whole)

    @property
    def excess(self) -> float:
        return float(self.slow["excess"].sum())

    def rate(self, name: str) -> float:
        """The normal count in a second of baseline."""
        return float(self.normal[name].sum() / max(self.normal["baseline"].sum(), 1e-30))

    def extra(self, name: str) -> float:
        return float(self.slow[name].sum() - self.rate(name) * self.slow["baseline"].sum())

    def share(self, name: str) -> float | None:
        """The share of the excess that the extra count takes at its normal pace."""
        known = self.has(name) and self.rate(name) > 0
        return self.extra(name) / self.rate(name) / self.excess if known else None

    def clock(self) -> tuple[float, float] | None:
        """Cycles a second: normally, and in the slow regions."""
        if not self.has("cycles") or not self.rate("cycles"):
            return None
        normal, slow = (
            float(each["cycles"].sum() / (each["baseline"] + each["excess"]).sum())
            for each in (self.normal, self.slow)
        )
        return normal, slow

    def top_down(self) -> dict[str, float]:
        """Where the extra slots went, as shares."""
        for total, parts in TOP_DOWN:
            if self.has(total) and self.extra(total) > 0:
                return {
                    part: sum(sign * self.extra(n) for n, sign in terms.items()) / self.extra(total)
                    for part, terms in parts.items()
                    if self.has(*terms) and any(self.rate(name) for name in terms)
                }
        return {}

    def _independent(self) -> dict[str, Array]:
        kept: dict[str, Array] = {}
        for name, (_, dearest) in FACTORS.items():
            if (
                not self.has(name)
                or self.extra(name) * dearest < thresholds.CAUSE_SHARE * self.excess
            ):
                continue
            both = (t[name] - self.rate(name) * t["baseline"] for t in (self.slow, self.normal))
            column = np.concatenate(list(both))
            left = column
            if kept:
                others = np.column_stack(list(kept.values()))
                left = column - others @ np.linalg.lstsq(others, column, rcond=None)[0]
            if left @ left > column @ column / thresholds.MAX_INFLATION:
                kept[name] = column
        return kept

    def priced(self) -> list[Priced]:
        """The counts that explain much of the excess, the costliest first."""
        columns = self._independent()
        while columns:
            excess = np.append(self.slow["excess"], self.normal["excess"])
            scale = np.array([np.linalg.norm(each) for each in columns.values()])
            terms = np.column_stack(list(columns.values())) / scale
            inverse = np.linalg.inv(terms.T @ terms)
            price = inverse @ terms.T @ excess
            variance = np.sum((excess - terms @ price) ** 2) / max(len(excess) - len(price), 1)
            sigmas = price / np.sqrt(np.diag(inverse) * variance + 1e-300)
            if sigmas.min() < thresholds.FACTOR_SIGMAS:
                del columns[list(columns)[int(np.argmin(sigmas))]]
                continue
            found = []
            for name, each in zip(columns, price / scale, strict=True):
                each, extra = min(each, FACTORS[name][1]), self.extra(name)
                found.append(Priced(name, extra, each, each * extra / self.excess))
            found = [each for each in found if each.share >= thresholds.CAUSE_SHARE]
            return sorted(found, key=lambda each: -each.share)
        return []
