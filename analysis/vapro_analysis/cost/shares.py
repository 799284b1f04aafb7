"""Chooses the windows that are replayed, and scales their costs up to the whole run."""

from __future__ import annotations

import numpy as np

from ..ledger.summing import Account
from ..model.columns import Array
from ..model.fault import Cells, Fault

# Beside each fault's worst window, this many are replayed, spread over all the excess.
SPREAD_WINDOWS = 2


def rough_costs(faults: list[Fault], account: Account) -> Array:
    """For each window, the faults' cost if all ranks waited for the latest in every bin."""
    ledger = account.ledger
    parts = [part.cells for fault in faults for part in fault.with_side_effects()]
    if not parts:
        return np.zeros(len(account.places))
    worst = Cells.join(parts).dense(ledger.ranks, ledger.bins).max(axis=0).clip(min=0)
    total = np.append(0, np.cumsum(worst))
    costs = np.array([total[place.stop] - total[place.first] for place in account.places])
    return np.asarray(costs / account.windows_a_bin)


def windows_to_replay(of_each: list[Array], of_all: Array) -> list[int]:
    """The arrays are rough costs by window: of each fault, and of all the excess."""
    total = np.cumsum(of_all) if of_all.any() else np.arange(1.0, len(of_all) + 1)
    places = (np.arange(SPREAD_WINDOWS) + 0.5) / SPREAD_WINDOWS * total[-1]
    chosen = set(np.searchsorted(total, places if of_all.any() else total[-1:] / 2).tolist())
    for costs in of_each:
        if costs[sorted(chosen)].max() < costs.max() / 2:
            chosen.add(int(np.argmax(costs)))
    return sorted(chosen)


def scaled_up(gains: dict[int, float], rough: Array) -> float:
    """The exact gains of some windows, and the rough costs of the rest in the same proportion."""
    exact, replayed = sum(gains.values()), float(rough[list(gains)].sum())
    return exact + (float(rough.sum()) - replayed) * (exact / replayed if replayed > 0 else 1)
