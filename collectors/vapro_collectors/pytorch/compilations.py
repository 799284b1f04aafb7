"""Marks the time that torch.compile takes, with its reason for compiling a function again."""

from __future__ import annotations

import functools
import threading
from typing import Any

from . import phases, state
from .compiler import passes_through
from .phases import Phase
from .places import caller
from .safety import guarded

# Each reason is a site of its own, and a reason may hold a value that is new at every step.
MAX_REASONS = 32
REASON_LENGTH = 160


class Thread(threading.local):
    phase: Phase | None = None
    reason = ""


thread = Thread()
_reasons: set[str] = set()


@guarded("reasons for compiling")
def _note_reason(reasons: Any) -> None:
    """Keep the first reason. torch gives one for each compiled version, the last used first."""
    if reasons:
        text = str(reasons[0]).splitlines()[0].split("  #")[0].strip()
        number, _, rest = text.partition(": ")
        thread.reason = (rest if number.replace("/", "").isdigit() else text)[:REASON_LENGTH]


def _label() -> str:
    reason, thread.reason = thread.reason, ""
    if reason and len(_reasons) < MAX_REASONS:
        _reasons.add(reason)
    return f"compilation: {reason}" if reason in _reasons else "compilation"


@guarded("compilations")
def _begin() -> None:
    if not state.live:
        return
    outer = phases.current()
    # Compiling inside these phases counts as input or checkpoint time.
    if not (outer and outer.kind in ("input", "checkpoint")):
        thread.phase = Phase("compilation", _label(), caller(), outer)
        thread.phase.mark("phase_begin")


@guarded("compilations")
def _end() -> None:
    phase, thread.phase = thread.phase, None
    label = _label()
    if phase:
        # Older versions find their reason only after they have begun.
        phase.label = max(phase.label, label, key=len)
        phase.mark("phase_end")


def patch_callbacks(module: Any) -> None:
    # A registered callback would be lost at each torch.compiler.reset().
    handler = module.CompilationCallbackHandler
    handler.run_start_callbacks = phases.after(handler.run_start_callbacks, _begin)
    handler.run_end_callbacks = phases.after(handler.run_end_callbacks, _end)


def patch_guards(module: Any) -> None:
    name = "get_and_maybe_log_recompilation_reasons"
    name = name if hasattr(module, name) else name[:-1]
    function = getattr(module, name)

    @functools.wraps(function)
    @passes_through
    def find_reasons(*args: Any, **kwargs: Any) -> Any:
        reasons = function(*args, **kwargs)
        _note_reason(reasons)
        return reasons

    setattr(module, name, find_reasons)
