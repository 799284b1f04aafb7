"""Writes reports to files."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from ..errors import InputError


def write_json(report: dict[str, Any], path: Path) -> None:
    """A path of `-` is standard output."""
    text = json.dumps(report, indent=2, allow_nan=False) + "\n"
    if str(path) == "-":
        sys.stdout.write(text)
        return
    if path.suffix == ".vapro":
        raise InputError(f"{path}: that name is for recordings; choose another for the report")
    try:
        path.write_text(text)
    except OSError as error:
        raise InputError(f"{path}: cannot write ({error.strerror}); choose another file") from None
