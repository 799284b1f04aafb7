"""Finds which rank of a parallel job was slow, when, why and at what cost.

The names in `__all__` are the public API.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from vapro_collectors.sections import section

    from .comparing import compare
    from .fleets.report import fleet
    from .report import Report, analyze
    from .trace import Trace, load

__all__ = ["InputError", "Report", "Trace", "analyze", "compare", "fleet", "load", "section"]

# Imported on first use: `vapro exec` and `vapro.section` run in every rank, and need no numpy.
_HOMES = {
    "Report": "vapro.report",
    "analyze": "vapro.report",
    "compare": "vapro.comparing",
    "fleet": "vapro.fleets.report",
    "load_ipython_extension": "vapro.magic",
    "Trace": "vapro.trace",
    "load": "vapro.trace",
    "section": "vapro_collectors.sections",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'vapro' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
