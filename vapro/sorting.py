"""The order in which people expect names."""

from __future__ import annotations

import re


def natural_order(name: str) -> list[str]:
    """A key for sorting, by which node9 comes before node10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
