"""Groups files into tasks for the workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

# Less than this is read before other processes would have started.
TASK_BYTES, TASK_FILES = 32 << 20, 128


def in_tasks(files: Sequence[Item], sizes: Sequence[int]) -> list[list[Item]]:
    """In order. `sizes` are in bytes."""
    tasks: list[list[Item]] = []
    total = TASK_BYTES
    for file, size in zip(files, sizes, strict=True):
        if total >= TASK_BYTES or len(tasks[-1]) == TASK_FILES:
            tasks.append([])
            total = 0
        tasks[-1].append(file)
        total += size
    return tasks
