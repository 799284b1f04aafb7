"""Gives a torch rank's forward and backward passes the work that `vapro.declare_work` states."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vapro_analysis.model.columns import Array, occurrence


@dataclass
class Passes:
    """Row numbers, in order."""

    forward_begins: Array
    forward_ends: Array
    backward_begins: Array
    optimizer_ends: Array
    learns: Array  # for each row, whether it is not of a forward pass without gradients


def _comes_late(declarations: Array, passes: Passes) -> bool:
    """Whether the program declares a pass's work after the pass, and not before or during it."""
    ends = np.union1d(passes.forward_ends, passes.optimizer_ends)
    following = np.append(ends, -1)[np.searchsorted(ends, declarations)]
    late_steps = np.intersect1d(following, passes.optimizer_ends)
    return 2 * len(late_steps) > len(passes.optimizer_ends)


def _work_of_forwards(work: Array, declarations: Array, passes: Passes) -> Array:
    """For each forward pass that ends. 0 if its own step declares none."""
    ends = passes.forward_ends
    nearest = np.searchsorted(declarations, ends) - (not _comes_late(declarations, passes))
    row = np.append(declarations, -1)[nearest]
    step, declared_in = (np.searchsorted(passes.optimizer_ends, each) for each in (ends, row))
    return np.asarray(work[row] * ((row >= 0) & (step == declared_in)))


def _forward_of_backwards(learning: Array, passes: Passes) -> Array:
    """Indices into `learning`, or -1. A pipeline unwinds its oldest pass first."""
    begins = passes.backward_begins
    step, own_step = (np.searchsorted(passes.optimizer_ends, each) for each in (learning, begins))
    size = len(passes.optimizer_ends) + 1
    is_paired = np.bincount(step, minlength=size) == np.bincount(own_step, minlength=size)
    in_order = np.searchsorted(step, own_step) + occurrence(own_step)
    return np.where(is_paired[own_step], in_order, np.searchsorted(learning, begins) - 1)


def with_declared_work(work: Array, declarations: Array, passes: Passes) -> Array:
    """The rows' work. A pass without gradients keeps its own, unless some is declared for it."""
    work, ends = work.copy(), passes.forward_ends
    declared = _work_of_forwards(work, declarations, passes)
    learns = passes.learns[ends]
    # The size of a tensor is in other units, and must not be mixed with what is declared.
    for marks in (passes.forward_begins, ends, passes.backward_begins):
        work[marks[passes.learns[marks]]] = 0
    before = np.append(-1, ends[:-1])
    is_fresh = np.searchsorted(declarations, before) < np.searchsorted(declarations, ends)
    is_told = learns | (is_fresh & (declared > 0))
    begin = np.append(passes.forward_begins, -1)[np.searchsorted(passes.forward_begins, ends) - 1]
    work[ends[is_told]] = declared[is_told]
    work[begin[is_told & (begin >= 0)]] = declared[is_told & (begin >= 0)]
    unwound = _forward_of_backwards(ends[learns], passes)
    work[passes.backward_begins] = np.append(declared[learns], 0)[unwound]
    return work
