"""Groups of repeats, with keys that mean the same in every window, and tests for splitting them."""

from __future__ import annotations

import zlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, group_sum, label, mix, one_of_each, ratio

# The share of a group's variance that a feature must explain to split it. Sizes drift with time
# and can coincide with a fault, so they must explain more than the order of calls.
CONTEXT_EXPLAINS = 0.1
SIZE_EXPLAINS = 0.3
# Time that follows growing sizes this closely is theirs, though no size ever repeats.
FOLLOWS_SIZE = 0.85


@dataclass
class Groups:
    index: Array  # for each repeat
    key: Array  # for each group

    def __len__(self) -> int:
        return len(self.key)

    def among(self, keys: Collection[int]) -> Array:
        """For each group, whether its key is one of these."""
        return np.array([key in keys for key in self.key.tolist()], bool)

    def take(self, rows: Array) -> Groups:
        index = label(self.index[rows])
        return Groups(index, self.key[self.index[rows][one_of_each(index)]])

    def split(self, name: str, feature: Array) -> Groups:
        """The repeats whose feature is 0 keep their key."""
        if not feature.any():
            return self
        index = label(self.index, feature)
        example = one_of_each(index)
        parent, value = self.key[self.index[example]], feature[example]
        child = mix(parent, value, np.full(len(value), zlib.crc32(name.encode())))
        return Groups(index, np.where(value == 0, parent, child))


def centred(group: Array, values: Array) -> Array:
    """The values less their group's mean."""
    return np.asarray(values - ratio(group_sum(group, values), np.bincount(group))[group])


def correlation(group: Array, x: Array, y: Array) -> Array:
    """For each group, of values that are already centred."""
    return ratio(
        group_sum(group, x * y), np.sqrt(group_sum(group, x * x) * group_sum(group, y * y))
    )


def explained(groups: Groups, log_time: Array, feature: Array, known: Array, share: float) -> Array:
    """The groups in which a feature explains that share of the variance, where it is `known`."""
    group, log_time, size = groups.index[known], log_time[known], len(groups)
    finer, count = label(group, feature[known]), np.bincount(group, minlength=size)
    parts = np.bincount(group[one_of_each(finer)], minlength=size)
    if parts.max(initial=0) < 2:
        return np.zeros(size, bool)
    before = ratio(group_sum(group, centred(group, log_time) ** 2, size), count - 1.0)
    after = ratio(group_sum(group, centred(finer, log_time) ** 2, size), count - parts, np.inf)
    # Few spare repeats estimate the remaining variance poorly, so more must be explained.
    margin = 1 + 3 * np.sqrt(2 * ratio(parts, count) / np.maximum(count - parts, 1))
    return np.asarray((after * margin < (1 - share) * before) & (parts > 1))


def explained_by_size(
    groups: Groups, rank: Array, log_time: Array, size: Array, known: Array
) -> Array:
    """Differences between ranks count only where the ranks with more bytes take longer."""
    group = groups.index
    varies = group_sum(group, known & (size != size[one_of_each(group)][group])) > 0
    if not varies.any():
        return np.asarray(varies)
    pair = label(group, rank)
    own_time, own_size = centred(pair, log_time), centred(pair, size) * known
    rises = group_sum(group, centred(group, size) * log_time) > 0
    time = np.where(rises[group], log_time, own_time)
    spread = np.sqrt(group_sum(group, own_size**2) / np.bincount(group))
    follows = (correlation(group, own_size, own_time * known) > FOLLOWS_SIZE) & (spread > 2)
    return np.asarray(explained(groups, time, size, known, SIZE_EXPLAINS) | follows)
