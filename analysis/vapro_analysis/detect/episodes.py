"""Sorts one rank's slow bins into lasting episodes and spikes."""

from __future__ import annotations

import numpy as np
from scipy.special import bdtrc

from ..model.columns import Array, best_run
from .lasting import MIN_LASTING_BINS

# A normal bin outweighs this many slow ones, so that two thirds of an episode's bins are slow.
NORMAL_WEIGHT = 2
MAX_EPISODES = 12
# Episodes are alike if their lengths are within this factor. Three alike are jitter, unless long.
ALIKE_FACTOR = 2.5
LONG_SHARE = 1 / 6
COINCIDENCE = 0.01

Episode = tuple[int, int]  # its first bin, and the one after its last


def _dense_stretches(is_slow: Array) -> list[Episode]:
    votes, found = np.where(is_slow, 1.0, -NORMAL_WEIGHT), list[Episode]()
    while len(found) < MAX_EPISODES:
        first, stop = best_run(votes)
        if votes[first:stop].sum() < MIN_LASTING_BINS:
            break
        found.append((first, stop))
        votes[first:stop] = -len(votes)
    return found


def _is_coincidence(is_slow: Array, episode: Episode, stretches: list[Episode]) -> bool:
    """Whether the other slow bins, if they came at random, would fall this close together."""
    first, stop = episode
    slow = np.flatnonzero(is_slow)
    around = np.zeros(len(is_slow), bool)
    around[slow[0] : slow[-1] + 1] = True
    for low, high in stretches:
        around[low:high] &= (high - low) * ALIKE_FACTOR < stop - first
    if np.sum(is_slow & around) < MIN_LASTING_BINS:
        return False
    chance = bdtrc(is_slow[first:stop].sum() - 1, stop - first, is_slow[around].mean())
    return bool(chance * (slow[-1] - slow[0]) > COINCIDENCE)


def lasting_episodes(is_slow: Array) -> list[Episode]:
    """In order. The slow bins outside them are spikes."""
    if is_slow.sum() < MIN_LASTING_BINS:
        return []
    stretches = _dense_stretches(is_slow)
    lengths = np.array([stop - first for first, stop in stretches])
    lasting = []
    for episode, length in zip(stretches, lengths, strict=True):
        alike = np.sum((lengths * ALIKE_FACTOR > length) & (lengths < length * ALIKE_FACTOR))
        stands_alone = alike < 3 or length > LONG_SHARE * len(is_slow)
        if stands_alone and not _is_coincidence(is_slow, episode, stretches):
            lasting.append(episode)
    return sorted(lasting)
