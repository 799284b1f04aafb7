"""OTF2's definitions and events, through the library's own callbacks.

The package's object model refuses EZTrace's files, which define some things twice.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import _otf2


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    reader = _otf2.Reader_Open(str(path))
    _otf2.Reader_SetSerialCollectiveCallbacks(reader)
    yield reader
    _otf2.Reader_Close(reader)


class Definitions:
    """Each kind's fields, by reference."""

    KINDS = ("String", "SystemTreeNode", "LocationGroup", "Location", "Region", "Group", "Comm")
    KINDS_OF_METRIC = ("MetricMember", "MetricClass", "MetricInstance")

    def __init__(self, path: Path) -> None:
        self.of: dict[str, dict[int, tuple[Any, ...]]] = {}
        with _opened(path) as reader:
            definitions, callbacks = (
                _otf2.Reader_GetGlobalDefReader(reader),
                _otf2.GlobalDefReaderCallbacks_New(),
            )
            kept = []  # the library holds no reference to them
            for kind in (*self.KINDS, *self.KINDS_OF_METRIC, "ClockProperties"):
                kept.append(self._collector(kind))
                getattr(_otf2, f"GlobalDefReaderCallbacks_Set{kind}Callback")(callbacks, kept[-1])
            _otf2.Reader_RegisterGlobalDefCallbacks(reader, definitions, callbacks, None)
            _otf2.Reader_ReadAllGlobalDefinitions(reader, definitions)
        ((self.ticks_a_second, (self.origin, *_)),) = list(self.of["ClockProperties"].items())[:1]

    def _collector(self, kind: str) -> Callable[..., None]:
        table = self.of[kind] = {}

        def collect(_: object, reference: int, *fields: Any) -> None:
            table[reference] = fields

        return collect

    def name(self, kind: str, reference: int) -> str:
        text = self.of["String"].get(self.of[kind].get(reference, (None,))[0], ("",))[0]
        return text.decode(errors="replace") if isinstance(text, bytes) else str(text)

    def processes(self) -> set[int]:
        """The location groups with CPU threads. A GPU's context is a group too."""
        locations = self.of["Location"].values()
        return {group for _, kind, _, group in locations if kind == _otf2.LOCATION_TYPE_CPU_THREAD}

    def gpu_contexts(self) -> set[int]:
        """The location groups with GPU streams. The package's versions name that type apart."""
        others = (_otf2.LOCATION_TYPE_CPU_THREAD, _otf2.LOCATION_TYPE_METRIC)
        return {group for _, kind, _, group in self.of["Location"].values() if kind not in others}

    def event_count(self) -> int:
        return sum(count for _, _, count, _ in self.of["Location"].values())

    def threads(self) -> dict[int, tuple[int | None, str | None]]:
        """Each CPU location's rank, which is in the name of its group, and its host."""
        found = {}
        for location, (_, kind, _, group) in self.of["Location"].items():
            if kind == _otf2.LOCATION_TYPE_CPU_THREAD:
                named = re.search(
                    r"(?i)(?:Rank|P#|Process)\D{0,2}(\d+)", self.name("LocationGroup", group)
                )
                node = self.of["LocationGroup"].get(group, (0, 0, None))[2]
                # EZTrace has one node, whose name and class are both the program's name.
                name, node_class = self.of["SystemTreeNode"].get(node, (0, 0))[:2]
                strings = self.of["String"]
                host = (
                    None
                    if strings.get(name) == strings.get(node_class)
                    else self.name("SystemTreeNode", node)
                )
                found[location] = (
                    int(named[1]) if named else None,
                    host,
                )
        return found

    def members(self, communicator: int) -> tuple[int, ...]:
        """The world ranks, in the communicator's order; none for one of a rank alone."""
        group = self.of["Group"].get(self.of["Comm"].get(communicator, (0, -1))[1])
        return tuple(group[-1]) if group and group[1] != _otf2.GROUP_TYPE_COMM_SELF else ()

    def counters(self, metric: int) -> list[str]:
        metric = self.of["MetricInstance"].get(metric, (metric,))[0]
        return [
            self.name("MetricMember", each) for each in self.of["MetricClass"].get(metric, ([],))[0]
        ]


def read_events(path: Path, location: int, handlers: Mapping[str, Callable[..., None]]) -> bool:
    """Call each kind's handler with an event's time and fields. False if the events end early."""

    def callback(handler: Callable[..., None]) -> Callable[..., None]:
        return lambda _, time, __, ___, *fields: handler(time, *fields)

    try:
        with _opened(path) as reader:
            _otf2.Reader_SelectLocation(reader, location)
            # Local definitions map references and correct the clock, where there are any.
            with contextlib.suppress(_otf2.Error):
                _otf2.Reader_OpenDefFiles(reader)
                if local := _otf2.Reader_GetDefReader(reader, location):
                    _otf2.Reader_ReadAllLocalDefinitions(reader, local)
            _otf2.Reader_OpenEvtFiles(reader)
            if not _otf2.Reader_GetEvtReader(reader, location):
                return False
            events, callbacks = (
                _otf2.Reader_GetGlobalEvtReader(reader),
                _otf2.GlobalEvtReaderCallbacks_New(),
            )
            kept = {kind: callback(handler) for kind, handler in handlers.items()}
            for kind, each in kept.items():
                getattr(_otf2, f"GlobalEvtReaderCallbacks_Set{kind}Callback")(callbacks, each)
            _otf2.GlobalEvtReader_SetCallbacks(events, callbacks, None)
            _otf2.Reader_ReadAllGlobalEvents(reader, events)
    except _otf2.Error:
        return False
    return True
