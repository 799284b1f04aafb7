"""Follows collectives on side streams, as FSDP issues them, until the main stream waits."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import state, waits
from .compiler import passes_through
from .safety import give_up


def _recorded(event: Any, stream: Any) -> None:
    device = state.device
    if device and device.deferred:
        requests = device.deferred.pop(device.identify(stream), None)
        if requests:
            event._vapro_requests = requests


def _awaited(event: Any, stream: Any) -> list[waits.Request]:
    """The requests that the main stream now waits for."""
    device, requests = state.device, event.__dict__.pop("_vapro_requests", None)
    if not device or not requests or device.is_capturing() or device.defer(requests, stream):
        return []
    return list(requests)


def patch_events(module: Any) -> None:
    record, wait = module.Event.record, module.Event.wait

    @functools.wraps(record)
    @passes_through
    def record_event(self: Any, stream: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            try:
                _recorded(self, stream)
            except Exception as error:
                give_up("waits for CUDA streams", error)
        return record(self, stream)

    @functools.wraps(wait)
    @passes_through
    def wait_event(self: Any, stream: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return wait(self, stream)
        try:
            requests = _awaited(self, stream)
            start = waits.begin_wait(requests[-1]) if requests else 0
        except Exception as error:
            start = 0
            give_up("waits for CUDA streams", error)
        result = wait(self, stream)
        if start:
            waits.end_wait(requests, start, main_stream=True)
        return result

    module.Event.record, module.Event.wait = record_event, wait_event
