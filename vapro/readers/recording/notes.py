"""What the numbers in a recording's rows stand for: operations, sites and objects."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vapro_analysis.model.columns import Array
from vapro_analysis.model.job import UNRECORDED_SITE, Kind, Table

from .chunks import RankFile

KINDS = {
    "init": Kind.START,
    "finalize": Kind.FINISH,
    "abort": Kind.FINISH,
    "mark": Kind.MARK,
    "phase": Kind.MARK,
    "io": Kind.FILE,
    "shared_io": Kind.FILE,
    "start": Kind.LOCAL,
}
# Ranks on the two sides of an intercommunicator are numbered apart by this.
SIDE = 1 << 30
# Places in `Notes.sites`: a further row of the call before it, and a site without a note.
SAME_CALL, UNKNOWN_SITE = 0, 1
# Sections whose names give them a meaning. vapro_collectors.sections writes them.
INPUT_PREFIX, DECLARED_WORK = "input: ", "(declared work)"


def kind_of(operation: list[str]) -> Kind:
    _, role, mode = operation
    return KINDS.get(role, Kind.BLOCKING if mode == "blocking" else Kind.LOCAL)


def _without_bound(operation: list[str]) -> list[str]:
    """For a job whose run MPI_Init and MPI_Finalize do not begin and end."""
    name, role, mode = operation
    return [name, "ignored", mode] if role in ("init", "finalize") else operation


def group_of(note: dict[str, Any]) -> tuple[int, int, int, int]:
    """Identity, size, own rank, and the offset of a peer's rank."""
    side = note.get("side")
    me, offset = note["rank"] + SIDE * (side or 0), 0 if side is None else SIDE * (1 - side)
    return int(note["group"], 16) >> 1, note["size"], me, offset


def look_up(table: dict[int, int], keys: Array, default: int) -> Array:
    known = np.array(sorted(table), np.int64)
    values = np.array([*(table[key] for key in known.tolist()), default], np.int64)
    if len(known) and 0 <= known[0] <= known[-1] < 1 << 20:
        dense = np.full(known[-1] + 2, default, np.int64)
        dense[known] = values[:-1]
        if keys.dtype.kind == "i":
            keys = np.where(keys < 0, len(dense), keys)
        return np.asarray(dense.take(keys, mode="clip"))
    position = np.searchsorted(known, keys)
    return values[np.where(np.append(known, -1)[position] == keys, position, -1)]


@dataclass
class Catalogue:
    """One rank's sites and paths, numbered as they are met. Site 0 is a hole's."""

    sites: dict[tuple[str, str], int] = field(default_factory=lambda: {(UNRECORDED_SITE, "{}"): 0})
    paths: dict[str, int] = field(default_factory=dict)
    phases: Counter[str] = field(default_factory=Counter)  # seconds

    def site(self, file: RankFile, note: dict[str, Any]) -> int:
        """Its operation, and its place as JSON."""
        place = json.dumps({key: note[key] for key in note if key not in ("site", "op")})
        return self.sites.setdefault(
            (str(file.facts["operations"][note["op"]][0]), place), len(self.sites)
        )

    def path(self, note: dict[str, Any]) -> int:
        return self.paths.setdefault(str(note["path"]), len(self.paths)) if "path" in note else -1


class SiteNote(NamedTuple):
    op: int = -1  # index into `Notes.operations`
    number: int = 0  # the site of its events
    operation: str = ""
    phase: str = ""
    function: str = ""
    is_native: bool = False


def has_phases(file: RankFile) -> bool:
    """Whether its rows need shaping into spans and steps."""
    sections = (str(note.get("section", "")) for note in file.sites.values())
    return "torch" in file.facts or any(each.startswith(INPUT_PREFIX) for each in sections)


class ObjectNote(NamedTuple):
    """A communicator, window or file."""

    group: int = 0
    members: int = 0
    me: int = 0
    offset: int = 0
    path: int = -1
    is_module: bool = False  # a file that Python imports


@dataclass
class Objects(Table):
    """`ObjectNote`s as columns."""

    group: Array
    members: Array
    me: Array
    offset: Array
    path: Array
    is_module: Array

    @classmethod
    def of(cls, notes: list[ObjectNote]) -> Objects:
        group, *numbers, is_module = np.array(notes, np.int64).T
        members, me, offset, path = (each.astype(np.int32) for each in numbers)
        return cls(group.copy(), members, me, offset, path, is_module.astype(bool))


@dataclass
class Notes:
    """For one rank or for many. Rows refer to sites and objects by their places here."""

    operations: list[list[str]]  # each one's name, role and mode
    sites: list[SiteNote]
    objects: Objects  # the first stands for none

    @cached_property
    def site_op(self) -> Array:
        return np.array([site.op for site in self.sites], np.int64)

    @cached_property
    def site_number(self) -> Array:
        return np.array([site.number for site in self.sites], np.int32)

    @cached_property
    def site_kind(self) -> Array:
        """Negative for a site without an operation."""
        return np.asarray(np.array([*map(kind_of, self.operations), -1], np.int8)[self.site_op])

    def sites_with(self, roles: tuple[str, ...] = (), modes: tuple[str, ...] = ()) -> Array:
        """For each site, whether its operation has one of the roles and one of the modes."""
        wanted = [
            (not roles or role in roles) and (not modes or mode in modes)
            for _, role, mode in self.operations
        ]
        return np.asarray(np.array([*wanted, False])[self.site_op])


class FileNotes:
    """One file's notes, and the way to them from the numbers in its rows."""

    def __init__(self, file: RankFile, catalogue: Catalogue) -> None:
        operations = file.facts["operations"]
        if file.ignores_mpi:
            operations = [_without_bound(operation) for operation in operations]
        sites = [SiteNote(), SiteNote()]
        self.site_places = {0: SAME_CALL}
        for number, note in file.sites.items():
            self.site_places.setdefault(number, len(sites))
            name, phase = str(operations[note["op"]][0]), str(note.get("phase", ""))
            function, site = str(note.get("function", "")), catalogue.site(file, note)
            section = str(note.get("section", ""))
            if section.startswith(INPUT_PREFIX):
                name, phase, function = name.replace("section", "phase"), "input", section
            elif section == DECLARED_WORK:
                function = section
            sites.append(SiteNote(note["op"], site, name, phase, function, "module" in note))
        self.object_notes = [ObjectNote()]
        self.object_places: dict[int, int] = {}
        for number, note in file.objects.items():
            self.object_places[number] = len(self.object_notes)
            group = group_of(note) if "group" in note else (0, 0, 0, 0)
            is_module = str(note.get("path")).endswith((".py", ".pyc", ".so"))
            self.object_notes.append(ObjectNote(*group, catalogue.path(note), is_module))
        self.notes = Notes(operations, sites, Objects.of(self.object_notes))

    def sites(self, numbers: Array) -> Array:
        return look_up(self.site_places, numbers, UNKNOWN_SITE)

    def objects(self, numbers: Array) -> Array:
        return look_up(self.object_places, numbers, 0)
