"""Merges the stacks of a hang into one tree, which branches where the ranks went apart."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from vapro_analysis.model.finding import CodeLine, StackGroup

# The culprits' groups come first, so those are never the ones left out.
MAX_GROUPS = 8


@dataclass
class Branch:
    ranks: list[int]
    frames: list[CodeLine]  # that all these ranks share, the outermost first
    branches: list[Branch]


def _branches(groups: list[StackGroup]) -> list[Branch]:
    """Here the groups' frames begin with the outermost."""
    by_first: dict[tuple[object, ...], list[StackGroup]] = {}
    for group in groups:
        if group.frames:
            by_first.setdefault(astuple(group.frames[0]), []).append(group)
    found = []
    for alike in by_first.values():
        shared = []
        for frames in zip(*(group.frames for group in alike), strict=False):
            if any(frame != frames[0] for frame in frames):
                break
            shared.append(frames[0])
        rest = [StackGroup(group.ranks, group.frames[len(shared) :]) for group in alike]
        ranks = sorted(rank for group in alike for rank in group.ranks)
        found.append(Branch(ranks, shared, _branches(rest)))
    return found


def stack_tree(groups: list[StackGroup]) -> list[Branch]:
    return _branches([StackGroup(each.ranks, each.frames[::-1]) for each in groups[:MAX_GROUPS]])
