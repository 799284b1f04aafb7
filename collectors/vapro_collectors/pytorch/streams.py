"""Follows collectives on side streams, as FSDP issues them, until the rank waits for them.

The rank waits when its main stream waits for an event, or when its host waits for the device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import compiler, device, waits
from .compiler import passes_through
from .request import Request, still_open
from .safety import guarded

PART = "waits for CUDA streams"


@guarded(PART)
def _recorded(event: Any, stream: Any = None, *_: Any, **__: Any) -> None:
    """Store the stream's open requests on the event, since the rank may later wait for it."""
    gpu = device.current
    if gpu and gpu.side.has_requests:
        event._vapro_requests = gpu.side.open_on(gpu.identify(stream))


@guarded(PART)
def _of_event(event: Any, stream: Any = None, *_: Any, **__: Any) -> list[Request]:
    gpu, requests = device.current, still_open(event.__dict__.get("_vapro_requests", ()))
    if not gpu or not requests or gpu.is_capturing() or gpu.defer(requests, stream):
        return []
    return requests


@guarded(PART)
def _of_finished_event(event: Any, *_: Any, **__: Any) -> list[Request]:
    return still_open(event.__dict__.get("_vapro_requests", ()))


@guarded(PART)
def _of_stream(stream: Any, *_: Any, **__: Any) -> list[Request]:
    gpu = device.current
    return gpu.side.open_on(gpu.identify(stream)) if gpu else []


@guarded(PART)
def _of_device(*_: Any, **__: Any) -> list[Request]:
    return device.current.side.all_open() if device.current else []


_begin_wait = guarded(PART)(waits.begin_wait)


def _waiting(function: Any, find: Callable[..., list[Request] | None]) -> Any:
    """Wrap a function that waits for the requests that `find` gives for its arguments."""

    @functools.wraps(function)
    @passes_through
    def wait(*args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or not device.current:
            return function(*args, **kwargs)
        requests = find(*args, **kwargs)
        start = _begin_wait(requests[-1]) if requests else 0
        try:
            return function(*args, **kwargs)
        finally:
            if requests and start:
                waits.end_wait(requests, start, main_stream=True)

    return wait


def patch_events(module: Any) -> None:
    event, record = module.Event, module.Event.record

    @functools.wraps(record)
    @passes_through
    def record_event(*args: Any, **kwargs: Any) -> Any:
        if not compiler.is_tracing():
            _recorded(*args, **kwargs)
        return record(*args, **kwargs)

    event.record, event.wait = record_event, _waiting(event.wait, _of_event)
    for kind, find in ((event, _of_finished_event), (getattr(module, "Stream", None), _of_stream)):
        if kind and hasattr(kind, "synchronize"):
            kind.synchronize = _waiting(kind.synchronize, find)


def patch_synchronize(_: Any) -> None:
    """The compiler knows `synchronize` by its identity, so what it calls is wrapped instead."""
    for name in ("_cuda_synchronize", "_accelerator_synchronizeDevice"):
        if hasattr(torch._C, name):
            setattr(torch._C, name, _waiting(getattr(torch._C, name), _of_device))
