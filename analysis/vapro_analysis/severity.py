"""How serious a finding is, from its kind, cost and confidence."""

from __future__ import annotations

from collections.abc import Iterable

# The mildest first.
SEVERITIES = ("notice", "warning", "critical")

CRITICAL_SHARE = 0.20
WARNING_SHARE = 0.05
WARNING_S = 1.0


def severity_of(kind: str, lost_s: float | None, wall_s: float | None, confidence: str) -> str:
    """`lost_s` is the finding's cost, and `wall_s` the run's length. Either may be unknown."""
    if kind == "hang":
        return "critical"
    if not lost_s or not wall_s:
        return "notice"
    share = lost_s / wall_s
    if share >= CRITICAL_SHARE and confidence == "high":
        return "critical"
    if share >= WARNING_SHARE and lost_s >= WARNING_S and confidence in ("medium", "high"):
        return "warning"
    return "notice"


def worst(severities: Iterable[str]) -> str | None:
    return max(severities, key=SEVERITIES.index, default=None)


def is_at_least(severity: str | None, limit: str) -> bool:
    return severity is not None and SEVERITIES.index(severity) >= SEVERITIES.index(limit)
