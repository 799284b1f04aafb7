"""When a running job's findings open and close."""

# A finding stays open for this long after its last sign, or for this many of a rank's calls, or
# of the intervals of its summaries.
LIVE_HORIZON_S, LIVE_ROWS, LIVE_INTERVALS = 8.0, 400, 6
# A job is tested thousands of times, so a finding must cost more: this share, and this much.
LIVE_COST, LIVE_LOSS_S = 0.03, 0.25
# A few rows say little of which rank has more to do.
LIVE_IMBALANCE_COST = 0.09
# How long a slowdown must go on: one that the kernel measured, one of some ranks, and one of all,
# which may be a phase of the program.
LIVE_LASTING_S = (0.6, 3.0, 30.0)
# A rank that shares its core with the watcher waits about as long as that runs, within this factor.
OWN_LOAD_MARGIN = 1.25
# By this age a job's warm-up can be told from a fault.
LIVE_SETTLED_S = 60.0
