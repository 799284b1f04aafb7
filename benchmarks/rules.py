"""Three simple rules for finding a slow rank, to score beside vapro.

Each takes the job's step times, and each rank's own time in each step without its waiting. Each
returns the ranks that it blames, or None if it raises no alarm. None of them gives a kind or a
category, so they are scored on ranks alone.
"""

import numpy as np

WARM_UP = 0.1


def _after_warm_up(steps, busy):
    first = int(WARM_UP * len(busy))
    return steps.reindex(busy.index).iloc[first:], busy.iloc[first:]


def of_table(events):
    length, keys = events.end - events.start, [events.step, events["rank"]]
    whole = length.groupby(keys).sum().unstack()
    busy = (length * (events.kind != "communication")).groupby(keys).sum().unstack()
    return _after_warm_up(whole.median(axis=1), busy)


def of_recording(events):
    """Where a program numbers no steps, equal numbers of its collectives stand for them."""
    events = events[events.thread == events.thread.mode()[0]]
    if events.step.isna().all():
        meetings = (events.name == "MPI_Allreduce").groupby(events["rank"]).cumsum()
        events = events.assign(step=meetings // max(meetings.max() // 100, 1))
    keys = [events.step, events["rank"]]
    whole = events.start.groupby(keys).min().unstack().diff().shift(-1)
    calls = (events.duration * (events.kind == "communication")).groupby(keys).sum().unstack()
    return _after_warm_up(whole.median(axis=1), (whole - calls).dropna())


def z_score(steps, busy):
    """A step more than three standard deviations above the mean, and whoever was slowest in it."""
    slow = steps > steps.mean() + 3 * steps.std()
    return sorted(set(busy[slow].idxmax(axis=1))) if slow.any() else None


def relative_median(steps, busy):
    """NVIDIA's rule: a rank whose median speed is below 0.75 of the best rank's."""
    medians = busy.median()
    medians = medians[medians > medians.median() / 10]  # not a manager, which does next to nothing
    return sorted(medians.index[medians.min() / medians < 0.75]) or None


def change_point(steps, busy):
    """Greyhound's rule: a rise of over 10% in the step time. It blames the ranks whose own time
    rose as well, and else the network, which is all of them."""
    width = max(len(steps) // 10, 3)
    level = steps.rolling(width).median()
    rise = (level / level.shift(width)).to_numpy()
    if not np.any(rise > 1.1):
        return None
    end = int(np.nanargmax(rise)) + 1
    own = busy.iloc[end - width : end].median() / busy.iloc[end - 2 * width : end - width].median()
    return sorted(own.index[own > 1.1]) or sorted(own.index)


RULES = {"z-score": z_score, "NVIDIA": relative_median, "Greyhound": change_point}


def apply(steps, busy):
    return {name: rule(steps, busy) for name, rule in RULES.items()}
