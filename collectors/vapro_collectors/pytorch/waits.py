"""Records where a thread waits for the collectives and messages that it started.

Only that wait delays the rank: the rest of a transfer overlaps with its computation. No work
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
from . import compiler, device, state
from .compiler import passes_through
from .request import ANY_PEER, FIRST_PEER, NUMBER, PEER, Request
from .safety import give_up, guarded
from .side_streams import BACKEND

MAX_PENDING = 4096

# The collector's wrapper around autograd's engine.
ENGINE_FUNCTION = "run_backward"

request_numbers = itertools.cycle(range(1, 4 * MAX_PENDING))
# Open requests, by the address of the C++ work object and by that of the output's data.
_by_work: dict[int, Request] = {}
_by_output: dict[int, Request] = {}
# The scope of the backward pass in progress. On a GPU, another thread runs that pass.
_backward: Scope | None = None
_pointer_at = ctypes.c_size_t.from_address


class Thread(threading.local):
    """The requests that a thread has started and not yet waited for."""

    # The request of a synchronous call, whose wait comes next. This is the only field that another
    # module sets: the kernel in `collectives` does so directly, to save a call on every collective.
    next_wait: Request | None = None
    # The scope of the C++ function that the thread is in.
    scope: Scope | None = None
    # Requests whose futures the program has asked for.
    promised: Sequence[Request] = ()
    # Requests for which NCCL will later give a single work object.
    batched: Sequence[Request] = ()


thread = Thread()


@guarded("collectives")
def cancel() -> None:
    native.cancel()


def begin_wait(request: Request) -> int:
    start = native.begin(*request)
    if device.current:
        device.current.mark(start)
    return start


def end_wait(requests: Sequence[Request], start: int, main_stream: bool = False) -> None:
    try:
        gpu = device.current
        if gpu and not main_stream and gpu.defer([each[:] for each in requests]):
            native.cancel()
        else:
            site, group, peer, tag, number = requests[-1]
            end = native.end(site, group, peer, tag, number, start)
            for request in requests[:-1]:
                native.also(end, request[NUMBER])
            if gpu:
                gpu.mark(end)
        for request in requests:
            request[NUMBER] = 0
    except Exception as error:
        give_up("waits for collectives", error)


class Scope:
    """A call into C++ that starts requests and waits for them itself, where no wrapper sees it.

    The wait is taken to last from `begin` to `close`.
    """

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
        # The owner will end the wait, and it cannot close a call that this thread has open.
        if threading.get_ident() != self.owner:
            native.cancel()

    def add_in_backward(self, request: Request) -> None:
        self.requests.append(request)
        # Recomputed layers run nested backward passes. The wait follows the last request's pass.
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
    # torch makes a new Python object on each access. Its first field points to the C++ object.
    return _pointer_at(id(work) + object.__basicsize__).value


def _remember(table: dict[int, Request], key: int, request: Request) -> None:
    if len(table) >= MAX_PENDING:
        table.clear()
    table[key] = request


def begin_backward(scope: Scope | None) -> None:
    """Add the requests that autograd's engine starts from now on to this scope."""
    global _backward
    _backward = scope


def end_backward(scope: Scope | None) -> None:
    """Record the wait with which a backward pass has ended."""
    global _backward
    _backward = None
    if scope:
        scope.close()


def _backward_scope() -> Scope | None:
    """The scope of the backward pass, if this thread is running that pass."""
    scope = _backward
    return scope if scope and torch._C._current_graph_task_id() >= 0 else None


def post(
    request: Request, site: int, start: int, size: int, result: Any, outputs: Any, is_sync: bool
) -> None:
    """Record the call that has just started a request, from the dispatcher's kernel."""
    _, group, peer, tag, number = request
    boxed = result[-1] if type(result) is tuple else result
    work = None if boxed is None else torch.distributed.Work.unbox(boxed)
    # A synchronous call without a work object has already waited, on the host or on its stream.
    waited = work is None and is_sync
    native.end(site, group, peer, tag, number, start, size, waited)
    if waited:
        end_wait([request], start)
    elif work is None:
        thread.batched = [*thread.batched[-MAX_PENDING:], request]
    elif thread.scope:
        thread.scope.requests.append(request)
        thread.scope.begin()
    else:
        thread.next_wait = None
        _remember(_by_work, _address(work), request)
        for output in outputs if type(outputs) is list else (outputs,):
            if type(output) is torch.Tensor and not output.is_sparse:
                _remember(_by_output, output.data_ptr(), request)
                if device.current and output.is_cuda:
                    device.current.side.add(BACKEND, [request])
        if scope := _backward_scope():
            issuer = sys._getframe(1).f_back
            if issuer is None or issuer.f_code.co_name == ENGINE_FUNCTION:
                scope.add_in_backward(request)


def _waiting(function: Any, find: Callable[..., Sequence[Request]]) -> Any:
    """Wrap a function that waits for the requests that `find` gives for its arguments.

    The wrapper must be named `wait` and take `self`. Otherwise the C++ method of a Python subclass
    would call the subclass's override again.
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
                if requests[-1][PEER] == ANY_PEER:
                    with contextlib.suppress(Exception):  # raises if the receive failed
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
    """Wrap `Work.wait`, with a fast path for the wait that directly follows its call."""
    general, begin, end = _waiting(function, _of_work), native.begin, native.end

    @functools.wraps(function)
    @passes_through
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or (request := thread.next_wait) is None:
            return general(self, *args, **kwargs)
        thread.next_wait = None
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
