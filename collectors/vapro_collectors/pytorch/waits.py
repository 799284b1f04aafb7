"""Records where a thread waits for the collectives and messages that it started.

Only that wait holds the rank up: the rest of a transfer overlaps with its computation. No work
object or tensor is kept here, since that would keep the job's memory in use.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from . import state
from .compiler import passes_through
from .safety import give_up

MAX_PENDING = 4096
ANYBODY, FIRST_PEER = 1, 2

_serial = itertools.count()
# By the address of the C++ work object, and of the output's data.
_by_work: dict[int, Request] = {}
_by_output: dict[int, Request] = {}
_pointer_at = ctypes.c_size_t.from_address


class Request:
    __slots__ = ("done", "group", "number", "peer", "sites", "size", "start", "tag")

    def __init__(self, sites: tuple[int, int], group: int, peer: int, tag: int, size: int) -> None:
        self.sites, self.group, self.peer, self.tag, self.size = sites, group, peer, tag, size
        self.number, self.start, self.done = next(_serial) % (4 * MAX_PENDING) + 1, 0, False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scope: Scope | None = None
        self.promised: list[Request] = []  # their futures were asked for
        self.batched: list[Request] = []  # NCCL gives one work object for all of these, later


_thread = _Thread()


def begin_wait(request: Request) -> int:
    start = native.begin(request.sites[1], request.group, request.peer, request.tag)
    if state.device:
        state.device.mark(start)
    return start


def end_wait(requests: list[Request], start: int, main_stream: bool = False) -> None:
    try:
        for request in requests:
            request.done = True
        if state.device and not main_stream and state.device.defer(requests):
            native.cancel()
            return
        last = requests[-1]
        end = native.end(last.sites[1], last.group, last.peer, last.tag, start, 0, last.number)
        for request in requests[:-1]:
            native.also(end, request.number)
        if state.device:
            state.device.mark(end)
    except Exception as error:
        give_up("waits for collectives", error)


class Scope:
    """C++ code that waits, unseen, for what it started before it returns."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.start = 0

    def begin(self) -> None:
        try:
            self.start = begin_wait(self.requests[-1])
        except Exception as error:
            give_up("waits for collectives", error)

    def add_in_backward(self, request: Request) -> None:
        self.requests.append(request)
        if len(self.requests) == 1:
            # Callbacks run in order once the gradients are done, and DDP queues its wait later.
            torch.autograd.Variable._execution_engine.queue_callback(self.begin)

    def close(self) -> None:
        requests = [request for request in self.requests if not request.done]
        if requests and self.start:
            end_wait(requests, self.start)
        elif self.start:
            native.cancel()


def _address(work: Any) -> int:
    # Each look at a work object makes a new wrapper, whose first field points to the C++ object.
    return _pointer_at(id(work) + object.__basicsize__).value


def _remember(table: dict[int, Request], key: int, request: Request) -> None:
    if len(table) >= MAX_PENDING:
        table.clear()
    table[key] = request


def _backward_scope() -> Scope | None:
    running = state.backward
    return running.waits if running and torch._C._current_graph_task_id() >= 0 else None


def posted(request: Request, work: Any, outputs: Any, prompt: bool, issuer: str) -> None:
    """Record the call that started a request. `issuer` is the Python function that made it."""
    site, group, peer, tag = request.sites[0], request.group, request.peer, request.tag
    if work is None and prompt:
        # The call was its own wait, on the host or on the current stream.
        native.end(site, group, peer, tag, request.start, request.size, request.number, 1)
        end_wait([request], request.start)
        return
    native.end(site, group, peer, tag, request.start, request.size, request.number)
    if work is None:
        _thread.batched = [*_thread.batched[-MAX_PENDING:], request]
        return
    _remember(_by_work, _address(work), request)
    if _thread.scope:
        _thread.scope.requests.append(request)
        _thread.scope.begin()
    elif issuer in ("", "_engine_run_backward") and (scope := _backward_scope()):
        scope.add_in_backward(request)
    if not prompt:
        for output in outputs if type(outputs) is list else (outputs,):
            if type(output) is torch.Tensor and not output.is_sparse:
                _remember(_by_output, output.data_ptr(), request)


def _waiting(function: Any, find: Callable[..., list[Request]]) -> Any:
    """Wrap a function that waits for the requests that `find` gives for its arguments."""

    @passes_through
    def wait(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not state.live:
            return function(*args, **kwargs)
        try:
            requests = find(*args)
            start = begin_wait(requests[-1]) if requests else 0
        except Exception as error:
            start = 0
            give_up("waits for collectives", error)
        try:
            return function(*args, **kwargs)
        finally:
            if start:
                if requests[-1].peer == ANYBODY:
                    _note_source(requests[-1], args[0])
                end_wait(requests, start)

    return wait


def _of_work(work: Any, *_: Any) -> list[Request]:
    request = _by_work.pop(_address(work), None)
    if request is not None and not request.done:
        return [request]
    batched, _thread.batched = _thread.batched, []
    return batched


def _note_source(request: Request, work: Any) -> None:
    with contextlib.suppress(Exception):  # the receive failed, and the job has its own error
        request.peer = work._source_rank() + FIRST_PEER


def _of_futures(*_: Any) -> list[Request]:
    # Futures can be chained, so any of them may stand for those asked for so far.
    promised, _thread.promised = _thread.promised, []
    return [request for request in promised if not request.done]


def _of_tensor(_: Any, tensor: Any) -> list[Request]:
    request = _by_output.pop(tensor.data_ptr(), None) if type(tensor) is torch.Tensor else None
    return [request] if request and not request.done else []


def tensor_kernel(operator: Any, below: Any) -> Any:
    return _waiting(lambda keys, tensor: operator.redispatch(keys & below, tensor), _of_tensor)


def _promise(work: Any) -> None:
    try:
        request = _by_work.get(_address(work)) if state.live else None
        if request and (scope := _backward_scope()):  # a communication hook
            scope.add_in_backward(request)
        if request:
            _thread.promised = [*(r for r in _thread.promised[-64:] if not r.done), request]
    except Exception as error:
        give_up("waits for collectives", error)


def _scoped(function: Any) -> Any:
    @functools.wraps(function)
    @passes_through
    def scoped(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not state.live:
            return function(*args, **kwargs)
        _thread.scope = scope = Scope()
        try:
            return function(*args, **kwargs)
        finally:
            _thread.scope = None
            scope.close()

    return scoped


def patch_waits(dist: Any) -> None:
    if not dist.is_available():
        return
    work, future, get_future = dist.Work, torch._C.Future, dist.Work.get_future

    @functools.wraps(get_future)
    @passes_through
    def promised(self: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            _promise(self)
        return get_future(self)

    for kind in (work, *work.__subclasses__()):
        if "wait" in vars(kind):
            kind.wait = functools.wraps(kind.wait)(_waiting(kind.wait, _of_work))
    future.wait = functools.wraps(future.wait)(_waiting(future.wait, _of_futures))
    work.get_future = promised
    # DDP sends its buffers this way before each forward pass.
    dist._broadcast_coalesced = _scoped(dist._broadcast_coalesced)
