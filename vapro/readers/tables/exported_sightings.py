"""A rank's sightings as texts that fit the cells of an exported table."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from typing import TypeVar

import numpy as np

from vapro_analysis.model.job import Table
from vapro_analysis.model.sightings import Frame, Memory, Profile, Sightings, Takings, Task, Workers

# A spreadsheet's cell holds 32,767 characters.
CELL_CHARACTERS = 30_000

T = TypeVar("T", bound=Table)


def as_cells(sightings: Sightings) -> list[str]:
    """One JSON text in parts. Each part is in brackets, so that none looks like a formula."""
    frames = {frame: n for n, frame in enumerate(dict.fromkeys(chain(*sightings.stacks)))}
    tables = {
        "profile": sightings.profile,
        "takings": sightings.takings,
        "memory": sightings.memory,
        "workers": sightings.workers,
    }
    content = {
        "frames": list(frames),
        "stacks": [[frames[frame] for frame in stack] for stack in sightings.stacks],
        "tasks": [asdict(task) for task in sightings.tasks],
        **{name: {k: v.tolist() for k, v in vars(each).items()} for name, each in tables.items()},
    }
    text = json.dumps(content, separators=(",", ":"))
    return [f"({text[at : at + CELL_CHARACTERS]})" for at in range(0, len(text), CELL_CHARACTERS)]


def from_cells(cells: Iterable[str]) -> Sightings:
    content = json.loads("".join(cell[1:-1] for cell in cells))

    def table(kind: type[T], name: str, *indices: str) -> T:
        columns = content[name].items()
        return kind(**{k: np.array(v, np.int64 if k in indices else float) for k, v in columns})

    frames = [Frame(*each) for each in content["frames"]]
    return Sightings(
        table(Profile, "profile", "seen", "stack", "holder"),
        [tuple(frames[n] for n in stack) for stack in content["stacks"]],
        table(Takings, "takings", "task"),
        [Task(**each | {"parents": tuple(each["parents"])}) for each in content["tasks"]],
        table(Memory, "memory"),
        table(Workers, "workers", "thread", "core"),
    )
