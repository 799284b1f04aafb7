"""Finds the collectives that this torch's dispatcher has, and what each of them is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .safety import give_up

# A part of the dispatcher's name without its underscores, and our name. The first that fits counts.
FAMILIES = (
    ("allreduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("reducescatter", "reduce_scatter"),
    ("alltoall", "all_to_all"),
    *((name, name) for name in ("broadcast", "scatter", "reduce", "gather", "barrier")),
    *((name, name) for name in ("send", "recv")),
)


def family_of(theirs: str) -> str | None:
    plain = theirs.replace("_", "")
    return next((ours for part, ours in FAMILIES if part in plain), None)


def counted_argument(ours: str, arguments: list[str]) -> int:
    """The one whose bytes count: what the rank sends, but in a scatter what it receives."""
    inputs = [index for index, name in enumerate(arguments) if name.startswith("input")]
    return inputs[0] if inputs and ours != "scatter" else 0


def find_operations() -> Iterator[tuple[Any, str, int]]:
    """Each operator that takes a process group, our name for it, and its counted argument."""
    for full_name in sorted(torch._C._dispatch_get_all_op_names()):
        if not full_name.startswith("c10d::"):
            continue
        theirs, _, overload = full_name[len("c10d::") :].partition(".")
        operator = getattr(getattr(torch.ops.c10d, theirs), overload or "default")
        arguments = [argument.name for argument in operator._schema.arguments]
        if "process_group" not in arguments:
            continue
        if ours := family_of(theirs):
            yield operator, ours, counted_argument(ours, arguments)
        else:
            give_up("collectives", LookupError(f"{full_name} is of an unknown kind"))
