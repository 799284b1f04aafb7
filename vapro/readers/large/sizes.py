"""How large a window is."""

from __future__ import annotations

import math

# A job with no more events than this is held whole.
WINDOW_EVENTS = 250_000
# With fewer events of each rank, too many pairs would be cut. With more in all, memory runs short.
EVENTS_A_RANK, MAX_WINDOW_EVENTS = 1000, 1_200_000
# How far a cut may move from its even place, as a share of a window, to part fewer pairs.
REACH = 0.2


def is_large(events: int) -> bool:
    return events > WINDOW_EVENTS


def window_events(ranks: int) -> int:
    return min(max(WINDOW_EVENTS, EVENTS_A_RANK * ranks), MAX_WINDOW_EVENTS)


def window_count(ranks: int, events: int) -> int:
    return max(math.ceil(events / window_events(ranks)), 1)
