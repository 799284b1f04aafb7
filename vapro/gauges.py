"""Writes gauges to a file, for the node exporter's textfile collector."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from .errors import printable
from .files import write_text

Sample = tuple[Mapping[str, object], float | None]  # its labels, and its value if that is known


class Gauges:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()

    def add(self, name: str, meaning: str, samples: Iterable[Sample]) -> None:
        """All samples must have the same names of labels."""
        gauge = None
        for labels, value in samples:
            if value is None or math.isnan(value):
                continue
            gauge = gauge or Gauge(f"vapro_{name}", meaning, list(labels), registry=self._registry)
            texts = [printable(each) for each in labels.values()]
            (gauge.labels(*texts) if texts else gauge).set(value)

    def write(self, path: Path) -> None:
        write_text(generate_latest(self._registry).decode(), path)
