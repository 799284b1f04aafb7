"""Follows collectives on side streams, as FSDP issues them, until the main stream waits."""

from __future__ import annotations

import functools
from typing import Any

from . import compiler, state, waits
from .compiler import passes_through
from .safety import guarded


@guarded("waits for CUDA streams")
def _recorded(event: Any, stream: Any = None, *_: Any, **__: Any) -> None:
    device = state.device
    if device and device.deferred:
        requests = device.deferred.pop(device.identify(stream), None)
        if requests:
            event._vapro_requests = requests


@guarded("waits for CUDA streams")
def _awaited(
    event: Any, stream: Any = None, *_: Any, **__: Any
) -> tuple[list[waits.Request], int] | None:
    """The requests that the main stream now waits for, and when it began to."""
    device, requests = state.device, event.__dict__.pop("_vapro_requests", None)
    if not device or not requests or device.is_capturing() or device.defer(requests, stream):
        return None
    start = waits.begin_wait(requests[-1])
    return (list(requests), start) if start else None


def patch_events(module: Any) -> None:
    record, wait = module.Event.record, module.Event.wait

    @functools.wraps(record)
    @passes_through
    def record_event(*args: Any, **kwargs: Any) -> Any:
        if not compiler.is_tracing():
            _recorded(*args, **kwargs)
        return record(*args, **kwargs)

    @functools.wraps(wait)
    @passes_through
    def wait_event(*args: Any, **kwargs: Any) -> Any:
        waiting = None if compiler.is_tracing() else _awaited(*args, **kwargs)
        result = wait(*args, **kwargs)
        if waiting:
            waits.end_wait(*waiting, main_stream=True)
        return result

    module.Event.record, module.Event.wait = record_event, wait_event
