"""Records where a thread waits for the collectives and messages that it started.

Only that wait holds the rank up: the rest of a transfer overlaps with its computation. No work
object or tensor is kept here, since that would keep the job's memory in use.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import native
from . import compiler, state
from .compiler import passes_through
from .request import NUMBER, PEER, Request
from .safety import give_up, guarded
from .side_streams import BACKEND

MAX_PENDING = 4096
ANYBODY, FIRST_PEER = 1, 2

# The collector's wrapper around autograd's engine.
ENGINE_FUNCTION = "run_backward"

numbers = itertools.cycle(range(1, 4 * MAX_PENDING))
# By the address of the C++ work object, and of the output's data.
_by_work: dict[int, Request] = {}
_by_output: dict[int, Request] = {}
_pointer_at = ctypes.c_size_t.from_address


class Thread(threading.local):
    prompt: Request | None = None  # its caller is about to wait for it
    scope: Scope | None = None
    promised: Sequence[Request] = ()  # their futures were asked for
    batched: Sequence[Request] = ()  # NCCL gives one work object for all of these, later


thread = Thread()


@guarded("collectives")
def cancel() -> None:
    native.cancel()


def begin_wait(request: Request) -> int:
    start = native.begin(*request)
    if state.device:
        state.device.mark(start)
    return start


def end_wait(requests: Sequence[Request], start: int, main_stream: bool = False) -> None:
    try:
        device = state.device
        if device and not main_stream and device.defer([each[:] for each in requests]):
            native.cancel()
        else:
            site, group, peer, tag, number = requests[-1]
            end = native.end(site, group, peer, tag, number, start)
            for request in requests[:-1]:
                native.also(end, request[NUMBER])
            if device:
                device.mark(end)
        for request in requests:
            request[NUMBER] = 0
    except Exception as error:
        give_up("waits for collectives", error)


class Scope:
    """C++ code that waits, unseen, for what it started before it returns."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.start = 0
        self.task: int | None = None
        self.owner = threading.get_ident()

    @guarded("waits for collectives")
    def begin(self, task: int | None = None) -> None:
        if task not in (None, self.task):
            return
        self.start = begin_wait(self.requests[-1])
        if threading.get_ident() != self.owner:  # which cannot close another thread's call
            native.cancel()

    def add_in_backward(self, request: Request) -> None:
        self.requests.append(request)
        # Recomputed layers have backward passes of their own. That of the last request counts.
        if (task := torch._C._current_graph_task_id()) != self.task:
            self.task = task
            # Callbacks run in order once the gradients are done, and DDP queues its wait later.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self.begin(task))

    def add_bucket(self, request: Request, output: Any) -> None:
        _remember(_by_output, output.data_ptr(), request)
        self.add_in_backward(request)

    @guarded("waits for collectives")
    def close(self) -> None:
        requests = [request for request in self.requests if request[NUMBER]]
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


def post(
    request: Request, site: int, start: int, size: int, result: Any, outputs: Any, prompt: bool
) -> None:
    """Record the call that has just started a request, from the dispatcher's kernel."""
    _, group, peer, tag, number = request
    boxed = result[-1] if type(result) is tuple else result
    work = None if boxed is None else torch.distributed.Work.unbox(boxed)
    # With no work object, the call was its own wait, on the host or on the current stream.
    waited = work is None and prompt
    native.end(site, group, peer, tag, number, start, size, waited)
    if waited:
        end_wait([request], start)
    elif work is None:
        thread.batched = [*thread.batched[-MAX_PENDING:], request]
    elif thread.scope:
        thread.scope.requests.append(request)
        thread.scope.begin()
    else:
        thread.prompt = None
        _remember(_by_work, _address(work), request)
        for output in outputs if type(outputs) is list else (outputs,):
            if type(output) is torch.Tensor and not output.is_sparse:
                _remember(_by_output, output.data_ptr(), request)
                if state.device and output.is_cuda:
                    state.device.side.add(BACKEND, [request])
        if scope := _backward_scope():
            issuer = sys._getframe(1).f_back
            if issuer is None or issuer.f_code.co_name == ENGINE_FUNCTION:
                scope.add_in_backward(request)


def _waiting(function: Any, find: Callable[..., Sequence[Request]]) -> Any:
    """Wrap a function that waits for the requests that `find` gives for its arguments.

    A subclass's call ends in C++ only if it comes from a method of the same name, with its `self`.
    """

    @passes_through
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or not state.live:
            return function(self, *args, **kwargs)
        try:
            requests = find(self, *args)
            start = begin_wait(requests[-1]) if requests else 0
        except Exception as error:
            start = 0
            give_up("waits for collectives", error)
        try:
            return function(self, *args, **kwargs)
        finally:
            if start:
                if requests[-1][PEER] == ANYBODY:
                    with contextlib.suppress(Exception):  # it failed, and the job has that error
                        requests[-1][PEER] = self._source_rank() + FIRST_PEER
                end_wait(requests, start)

    return wait


def _of_work(work: Any, *_: Any) -> Sequence[Request]:
    request = _by_work.pop(_address(work), None)
    if request and request[NUMBER]:
        return (request,)
    batched, thread.batched = thread.batched, ()
    return batched


def _work_wait(function: Any) -> Any:
    """Most waits follow their call at once, and take the short way."""
    general, begin, end = _waiting(function, _of_work), native.begin, native.end

    @functools.wraps(function)
    @passes_through
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or (request := thread.prompt) is None:
            return general(self, *args, **kwargs)
        thread.prompt = None
        site, group, peer, tag, number = request
        try:
            start = begin(site, group, peer, tag)
        except Exception as error:
            start = 0
            give_up("waits for collectives", error)
        try:
            return function(self, *args, **kwargs)
        finally:
            try:
                end(site, group, peer, tag, number, start)
            except Exception as error:
                give_up("waits for collectives", error)

    return wait


def _of_futures(*_: Any) -> Sequence[Request]:
    # Futures can be chained, so any of them may stand for those asked for so far.
    promised, thread.promised = thread.promised, ()
    return [request for request in promised if request[NUMBER]]


def _of_tensor(_: Any, tensor: Any) -> Sequence[Request]:
    request = _by_output.pop(tensor.data_ptr(), None) if type(tensor) is torch.Tensor else None
    return (request,) if request and request[NUMBER] else ()


def tensor_kernel(operator: Any, below: Any) -> Any:
    redispatch = operator.redispatch
    return _waiting(lambda keys, *args: redispatch(keys & below, *args), _of_tensor)


@guarded("waits for collectives")
def _promise(work: Any) -> None:
    request = _by_work.get(_address(work)) if state.live else None
    if request and (scope := _backward_scope()):  # a communication hook
        scope.add_in_backward(request)
    if request:
        thread.promised = [*(r for r in thread.promised[-64:] if r[NUMBER]), request]


@guarded("waits for collectives")
def _new_scope() -> Scope:
    return Scope()


def _scoped(function: Any) -> Any:
    @functools.wraps(function)
    @passes_through
    def scoped(*args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or not state.live:
            return function(*args, **kwargs)
        thread.scope = scope = _new_scope()
        try:
            return function(*args, **kwargs)
        finally:
            thread.scope = None
            if scope:
                scope.close()

    return scoped


def patch_waits(dist: Any) -> None:
    if not dist.is_available():
        return
    work, future, future_of = dist.Work, torch._C.Future, dist.Work.get_future

    @functools.wraps(future_of)
    @passes_through
    def get_future(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not compiler.is_tracing():
            _promise(self)
        return future_of(self, *args, **kwargs)

    for kind in (work, *work.__subclasses__()):
        if "wait" in vars(kind):
            kind.wait = _work_wait(kind.wait)
    future.wait = functools.wraps(future.wait)(_waiting(future.wait, _of_futures))
    work.get_future = get_future
    # DDP sends its buffers this way before each forward pass.
    dist._broadcast_coalesced = _scoped(dist._broadcast_coalesced)
