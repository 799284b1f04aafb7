"""The limits that decide a verdict, each with its reason."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Workloads

# Fewer repeats than this give no baseline.
MIN_REPEATS = 5
# Ranks may pool their repeats, but code that each runs once or twice is set-up, not a loop.
MIN_OWN_REPEATS = 3
# Below about a page, a transfer's time is latency and does not depend on its size.
LATENCY_BYTES = 4096
# Sizes within about a quarter are one workload: well inside the least effect for transfers.
SIZE_STEP = 2 ** (1 / 3)
# Declared work within 5% is one workload, as is usual for retired instructions.
WORK_STEP = 1.05
# With more amounts of work than this, too few repeats share one, and time is fitted to work.
MAX_DISTINCT_WORK = 6
# Samples give a fragment's instructions only if they fall this close to its ends.
COUNTED_WITHIN = 0.025
# The share of a state's variance that evidence must explain to split it. Sizes drift with time and
# can coincide with a fault, so they must explain more than the order of calls.
CONTEXT_EXPLAINS = 0.1
SIZE_EXPLAINS = 0.3
# Time that follows growing sizes this closely is theirs, though no size ever repeats.
FOLLOWS_SIZE = 0.85
# Sizes that never repeat are fitted, given thrice as many as the fit has terms. It must come this
# near to a typical repeat, and leave under this share of the spread.
MIN_FITTED_SIZES = 12
FIT_ERROR, FIT_LEAVES = 0.15, 0.25
# Modes closer than this are not worth telling apart.
MIN_MODE_GAP = 0.04
# States with less of the job's time cannot cost enough to be worth splitting.
MIN_STATE_SHARE = 0.001
# Only states with this share of the time are searched for modes, which is slow.
MIN_MODE_SHARE = 0.01
# A pattern runs "throughout" if it covers this much: three evenly spaced events span two thirds.
THROUGHOUT = 0.6

# Baselines

# Low enough to find the normal cluster in a run that is mostly slow, high enough to pass outliers.
NORMAL_QUANTILE = 0.15
# The normal cluster's half-width in standard deviations, which holds 99% of a normal distribution.
NORMAL_WIDTH = 2.5
# No real timing is steadier than this, and a smaller spread would make anything significant.
MIN_SCATTER = 0.01
# Healthy ranks scatter alike, to within this factor.
NOISIER_THAN_PEERS = 2.0
# A slowdown that fills this much of a series leaves it no baseline, so there was none.
NO_BASELINE = 0.93
# How much slower than its peers a rank must be throughout, for compute, communication and IO.
# Healthy ranks differ by a few percent in speed and load, and by far more in their neighbours.
STEADY_EFFECT = (0.10, 1.0, 1.0)

# Equal work has differed this much between ranks, by where their arrays happened to lie.
LAYOUT_EFFECT = 0.25

# How much slower than another run a whole job must be. Two runs meet different cores and links.
BETWEEN_RUNS_EFFECT = (0.05, 0.2, 0.25)
# With fewer repeats than this, a fragment's baseline is itself uncertain by that much.
BETWEEN_RUNS_REPEATS = 100
# Runs that share less of their time than this are different jobs.
SAME_JOB = 0.5

# Among calls that move equal messages, the slower ones see the whole of a transfer.
EXPOSED_QUANTILE = 0.9
# Two calls that each hide the other half of the time see half of a transfer on average.
MOST_EXPOSED = 2.0

# Classification

# Several scheduler slices, so that a steady competitor touches every block.
BLOCK_S = 0.02
# Longer iterations are cut, so that even a short run has a series to judge.
MIN_BLOCKS_PER_RUN = 16
# Fewer slow blocks in a row, or a smaller share of the run, is a spike and not a lasting change.
MIN_LASTING_BLOCKS = 4
MIN_LASTING_SHARE = 0.02
# The least lasting slowdown, for compute, communication and IO. Transfers vary with their timing
# and files with the cache, even on a healthy machine.
LASTING_EFFECT = (0.04, 0.3, 0.5)
# A slope is a drift if it leaves under this share of the error that a step leaves.
DRIFT_FIT = 0.7
# A pooled slowdown is the whole job's or host's if this share of its lanes show it.
SHARED_BY = 0.75
# With this share of many lanes, noise has only hidden it on the rest.
SHARED_BY_ALL = 0.97
# Up to this many lanes are too few to outvote one of them.
FEW_LANES = 4
# How much more than the others one lane may feel of a shared slowdown.
SAME_FAULT_SPREAD = 1.5
# The least size of a spike, relative to its block and in standard deviations.
SPIKE_EFFECT = (0.15, 1.0, 1.0)
SPIKE_SIGMAS = 5.0
# The chance of a false finding in a run, shared among all the series tested.
FALSE_ALARM = 0.002
# In a power-law tail, an octave of sizes holds under this share of itself and the octave below.
TAIL_SHARE = 0.25
# A tail only thins out, so a cluster has this many times the spikes of the octave below it.
BUMP = 1.5
# One cause's spikes are equal to within this, in their logarithm.
EQUAL_SPIKES = 0.25
# Fewer spikes than this are not a pattern.
MIN_SPIKES = 3
# Steps this much slower than the rest stand out even among a handful.
FEW_STEPS_EFFECT = 0.4
# A low bar finds a period amid noise, and the period then shows that the spikes are real.
PERIODIC_SIGMAS = 2.5
# This many spikes show how heavy a tail is.
TAIL_SPIKES = 30
# One or two stalls prove nothing by their number, so they must be this costly and this far out.
LONE_STALL_COST = 0.05
LONE_STALL_FACTOR = 4.0
# Intervals within this of a multiple of the period count as periodic.
PERIOD_TOLERANCE = 0.15
# The share of spikes that must keep it, and how many it takes to show interleaved trains.
KEEP_PERIOD, KEEP_TRAIN, MIN_TRAIN_SPIKES = 0.6, 0.55, 12
# Several trains of spikes come close to any period by chance, so they must keep one more exactly.
TRAIN_TOLERANCE = 0.03
# Spikes are the program's if this share of the ranks have them, and have this share of them.
HABIT_RANKS, HABIT_SPIKES = 0.9, 0.7
# A slow start on most ranks that is over within this share of the run is warm-up.
WARM_UP_SHARE = 0.15
# A whole job may slow this much for good, this early, as its processors leave their boost clocks.
SETTLING_EFFECT = 0.08
SETTLING_SHARE = 0.2

# Findings

# How far two windows overlap if they are one fault's: with a cause in common, and with none.
SAME_WINDOW = (0.5, 0.7)
# How much one fault's size may differ between lanes, for compute, communication and IO. Calls
# differ widely in how much of a slow link or disk they meet.
MERGED_SPREAD = (4, 50, 50)
# Spikes whose sizes and periods differ by less than these shares may be one fault's.
SAME_SPIKE, SAME_PERIOD = 0.15, 0.25
# This share of a side effect's window lies within its cause's.
DURING_ITS_CAUSE = 0.7
# A rank with less than this share of the worst one's excess is no culprit.
MINOR_SHARE = 1 / 6
# A finding must have cost this share of the run.
MIN_COST = 0.01
# Any system takes this much from a process now and then, which in a short run exceeds MIN_COST.
MIN_ABSENCE_S = 0.1
# Threads that communicate or load data for a rank take about this much of a core that they share.
HELPER_LOAD = 0.25
# A rank or host is the bad end of slow messages if it has a part in this share of their cost.
COMMON_END = 0.8
# Below this coverage, finding nothing does not mean that the run was normal.
MIN_COVERAGE = 0.25
# A lane with this much of its time unjudged is searched there too, for waiting for a core.
UNJUDGED_SHARE = 0.1
# A factor that explains this share of the excess is named as the cause.
CAUSE_SHARE = 0.25
# The probe repeats within 2% on a quiet core.
PROBE_EFFECT = 0.05
# The probe moves less than the program, but under this share of it explains nothing.
PROBE_SHARE = 0.2
MIN_PROBES = 3
# With less of a rank's time in the kernel, page faults cannot matter.
MIN_KERNEL_SHARE = 0.01
# A minor fault takes a fraction of a microsecond, or tens for a huge page or in a virtual machine.
SLOWEST_MINOR_FAULT_S = 5e-5
# No working disk takes longer for a page.
SLOWEST_PAGE_S = 0.2
# The usual limit on variance inflation: beyond it, a count only repeats what others say.
MAX_INFLATION = 10
# Neighbouring samples are not independent, so a price needs more than the usual two sigmas.
FACTOR_SIGMAS = 4

# Hangs

# A wait is a hang once it is longer than this, than this many iterations, and than any before it
# at that place, whose lengths vary by about this factor.
HANG_S = 5.0
HANG_ITERATIONS = 100
LONGER_THAN_BEFORE = 1.2
# Launchers wake a stopped job to end it, and let it run for up to this long.
WOKEN_S = 3.0

# Live

# A finding stays open for this long after its last sign, or for this many of a rank's calls.
LIVE_HORIZON_S, LIVE_ROWS = 8.0, 400
# A job is tested thousands of times, so a finding must cost more: this share, and this much.
LIVE_COST, LIVE_LOSS_S = 0.03, 0.25
# A few rows say little of which rank has more to do.
LIVE_IMBALANCE_COST = 0.09
# How long a slowdown must go on: one that the kernel measured, one of some ranks, and one of all,
# which may be a phase of the program.
LIVE_LASTING_S = (1.0, 3.0, 30.0)
# A rank that shares its core with the watcher waits about as long as that runs, within this factor.
OWN_LOAD_MARGIN = 1.25
# By this age a job's warm-up can be told from a fault.
LIVE_SETTLED_S = 60.0

# Sampling

# The engine takes about 8 µs and 1 kB a row, so of a longer job it judges this many.
SAMPLE_ROWS = (1_600_000, 3_200_000)
SAMPLE_ROWS_A_RANK = 1000
# A window shows a spike only beside normal iterations, and a lasting change takes several windows.
SAMPLE_ITERATIONS = 3
SAMPLE_WINDOWS = (12, 200)

# Waiting

# Clocks that nothing corrects drift by a tenth of this.
MAX_DRIFT = 1e-3
# A drift that adds up to less than this share of a transfer changes no verdict.
LEAST_DRIFT = 0.15
# MPI libraries send less than this without waiting for the receiver.
EAGER_BYTES = 65536
# A gap this short after a poll, or any gap after this many polls, is part of a spinning wait.
SPIN_GAP_S = 5e-6
SPIN_POLLS = 32
# So is a gap of this share of the poll: one that moves a message is long, and a sample follows it.
SPIN_GAP_SHARE = 0.1
# A thread with less than this share of its rank's busiest thread's calls only helps.
ACTIVE_THREAD_SHARE = 0.05


# What a user may change, and the limits that each sets. Of three, it is the one for compute.
SETTINGS = {
    "min_cost": ("MIN_COST",),
    "min_slowdown": ("LASTING_EFFECT", "STEADY_EFFECT", "BETWEEN_RUNS_EFFECT"),
    "min_spike": ("SPIKE_EFFECT",),
    "false_alarm": ("FALSE_ALARM",),
}
_LIMITS = SETTINGS | {"min_lasting": ("MIN_LASTING_SHARE",)}
_in_use = threading.RLock()


@contextmanager
def changed(settings: Mapping[str, float]) -> Iterator[None]:
    """Hold the limits for one analysis."""
    limits = globals()
    with _in_use:
        before = {name: limits[name] for key in settings for name in _LIMITS[key]}
        try:
            for key, value in settings.items():
                for name in _LIMITS[key]:
                    old = before[name]
                    if isinstance(old, tuple):
                        limits[name] = (value, *(max(value, other) for other in old[1:]))
                    else:
                        limits[name] = value
            yield
        finally:
            limits.update(before)
