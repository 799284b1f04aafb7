"""What the log reader must know about a program. `applications.py` has the entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

# Marks are lines between the steps' lines. These have a meaning of their own:
RESTART = "restart"  # the program began again, so the time since the last step is not the job's
CRASH = "crash"
HANG = "hang"
START, PAUSE, RESUME = "start", "pause", "resume"  # of the steps' clock; these have a timestamp
WORK = "work"  # one unit of it, such as an iteration of a solver
BATCH = "batch"  # its group `batch` gives the samples of a step
CONTROL_MARKS = (RESTART, CRASH, HANG, START, PAUSE, RESUME, WORK, BATCH)
# Any other mark names something that makes the next step long.
EVALUATION, CHECKPOINT, OUTPUT = "an evaluation", "a checkpoint", "output"

COMMON_MARKS = {
    EVALUATION: r"(?i)\b(?:val(?:id|idation)? loss|eval_loss|evaluating|validation|validate step"
    r"|running evaluation)\b",
    CHECKPOINT: r"(?i)\b(?:sav|writ)(?:ing|ed|e) (?:the |a |model |full )*checkpoint",
    RESTART: r"(?i)\b(?:resum(?:ing|ed) (?:\w+ )?from|restarting from"
    r"|load(?:ing|ed) (?:the )?checkpoint (?:at|from))\b|\*\*\* JOB \d+ ON \S+ CANCELLED",
    CRASH: r"Traceback \(most recent call last\)|Segmentation fault|MPI_A(?:BORT|bort)"
    r"|out of memory|oom[-_]kill|\*\*\* JOB \d+ ON \S+ CANCELLED",
    HANG: r"Watchdog caught collective operation timeout",
}


@dataclass(frozen=True)
class Application:
    """One way in which a program prints its steps' times.

    The regular expressions are RE2's, and may match anywhere in a line. Their groups are:

    step       the number of the last step that the line covers. Without it, lines are counted
    order      in place of `step`: any other number that grows from line to line
    samples    in place of `step`: the samples so far, if a mark gives the batch
    epoch      with `total`, the steps in each: for a `step` that begins again in every epoch
    duration   the time of a step: the mean since the last line, unless `is_sampled`
    interval   the time since the last line
    elapsed    a running time
    cpu        a finer running time, which is used where it keeps pace with `elapsed`
    timestamp  a date or a time of day
    unit       of the line's times. A group's name may also end in one: `duration_ms`
    work       what a step's time should scale with
    series     tells apart several series of such lines, of which the main one is read
    """

    title: str
    line: str = ""
    fields: tuple[str, ...] = ()  # further groups, for parts of that line that have no fixed place
    also: str = ""  # must be in those lines too, where `line` alone would fit other programs
    unless: str = ""  # is in lines that only look like those
    marks: Mapping[str, str] = field(default_factory=dict)  # beside the common ones
    signature: str = ""  # shows the program in a log that has no such lines
    without_times: str = "It has fewer than two lines with a step's time."
    note: str = ""  # a warning for every log of this kind
    is_sampled: bool = False  # a line times one step, and the steps between lines are not timed
    counts_on: bool = False  # steps that begin again without a restart are the next epoch or stage
    has_steps: bool = True  # False if a line stands for an unknown number of steps
    has_tables: bool = False  # `line` is the header of a thermo table
    has_stages: bool = False  # `elapsed` begins again with each stage, as with each thermo table
    starts_at_zero: bool = False  # `elapsed` is 0 just before step 1
    prints_after_crash: bool = False  # the line of the step that failed follows the error
    repeats_first_step: bool = False  # it has a line of its own, and is in the next line's mean too

    @cached_property
    def all_marks(self) -> dict[str, str]:
        both = (COMMON_MARKS, self.marks)
        return {
            name: "|".join(f"(?:{marks[name]})" for marks in both if name in marks)
            for name in {**COMMON_MARKS, **self.marks}
        }

    @cached_property
    def interludes(self) -> list[str]:
        """The marks that make a step long. Each has a bit in an interval's `marks`."""
        return [name for name in self.all_marks if name not in CONTROL_MARKS]
