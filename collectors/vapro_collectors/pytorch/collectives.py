"""Records collectives and messages as they pass through torch's dispatcher.

DDP, FSDP, DTensor and compiled graphs issue theirs from C++, past any patch of the Python API.
"""

from __future__ import annotations

import functools
import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from . import device, phases, state, waits
from .compiler import passes_through
from .operations import find_operations
from .places import NOWHERE, Place, caller
from .request import ANY_PEER, FIRST_PEER
from .safety import fields, give_up, guarded


class _Group:
    """A process group: its number in the recording, and how many collectives it has run."""

    __slots__ = ("collectives", "number")

    def __init__(self, number: int) -> None:
        self.number, self.collectives = number, 0


_libraries: list[Any] = []
_groups: dict[object, _Group] = {}


def _define_sites(place: Place, key: object, name: str, phase: Any) -> tuple[int, int]:
    label = phase.label if phase else ""
    place.sites[key] = sites = place.site(name, label), place.site("wait", label)
    return sites


def _find_group(group: Any) -> _Group:
    key = group.group_name or (group.rank(), group.size())
    return _groups.get(key) or _groups.setdefault(key, _define_group(group))


def _define_group(group: Any) -> _Group:
    dist = torch.distributed
    members: object = group.size()
    if dist.is_initialized():
        state.start(dist.get_rank(), dist.get_world_size())
        if group in dist.distributed_c10d._world.pg_group_ranks:
            members = dist.get_process_group_ranks(group)
    identity = hashlib.sha256(repr((group.group_name, members)).encode()).hexdigest()[:16]
    return _Group(native.define(fields(group=identity, rank=group.rank(), size=group.size())))


def _bytes(value: Any) -> int | None:
    """The size of a tensor or a list of them. None for meta tensors, which compilers use."""
    if type(value) is list:
        sizes = list(map(_bytes, value))
        return None if None in sizes else sum(filter(None, sizes))
    if value.is_meta:
        return None
    return int(value._values().nbytes if value.is_sparse else value.nbytes)


def _is_from_engine() -> bool:
    """Whether no Python code lies between the backward pass and the kernel that asks."""
    issuer = sys._getframe(1).f_back
    return issuer is None or issuer.f_code.co_name == waits.ENGINE_FUNCTION


def _kernel(operator: Any, name: str, counted: int, below: Any) -> Callable[..., Any]:
    """Make the kernel that records an operator's calls and passes them on.

    It runs for every collective, so it is one long function that calls as few others as it can.
    """
    arguments = operator._schema.arguments
    names = [argument.name for argument in arguments]
    if any(argument.kwarg_only for argument in arguments):
        raise TypeError(f"{operator} takes keywords")

    def position(*wanted: str) -> int:
        return next((names.index(each) for each in wanted if each in names), 0)

    group_at, peer_at = names.index("process_group"), position("root_rank", "dst", "src")
    tag_at, async_at = position("tag"), position("async_op")
    any_peer, moves_data = ANY_PEER * (name == "recv"), name != "barrier"
    may_be_bucket = name == "all_reduce"
    redispatch = getattr(operator._handle, "redispatch_boxed", None) or operator.redispatch
    # These are looked up once, and not on every call.
    unbox, plain = torch.distributed.ProcessGroup.unbox, torch.Tensor
    begin, end, numbers = native.begin, native.end, waits.request_numbers
    thread, waiter = phases.thread, waits.thread
    routes: dict[object, tuple[Any, bool, bool]] = {}
    identify = getattr(type(below), "raw_repr", repr)

    def route(keys: Any) -> tuple[Any, bool, bool]:
        """The keys to go on with, and whether the tensors hold dense data, and on a GPU."""
        backend = (keys & below).highestPriorityTypeId().name
        found = routes[identify(keys)] = (
            keys & below,
            backend in ("CPU", "CUDA"),
            "CUDA" in backend,
        )
        return found

    # A kernel that could not pass a call on must never be registered.
    route(below)

    @passes_through
    def kernel(keys: Any, *args: Any) -> Any:
        start, onward = 0, None
        try:
            data = args[counted]
            if type(data) is list and len(data) == 1:
                data = data[0]
            onward, is_dense, is_cuda = routes.get(identify(keys)) or route(keys)
            size = data.nbytes if is_dense and type(data) is plain else _bytes(data)
            gpu = device.current or (is_cuda and device.adopt())
            if size is not None and state.live and not (gpu and gpu.is_capturing()):
                process_group = unbox(args[group_at])
                group = _groups.get(process_group.group_name) or _find_group(process_group)
                phase = thread.phase or (phases.backward and phases.current())
                # DDP reduces its buckets between two layers' gradients. Caches are cold there, and
                # this code costs ten times as much, so a bucket skips the search for its caller.
                scope = phase.waits if may_be_bucket and phase and _is_from_engine() else None
                place = NOWHERE if scope else caller()
                key = (name, phase.label) if phase else name
                if phase and place is NOWHERE:
                    place = phase.place
                site, wait_site = place.sites.get(key) or _define_sites(place, key, name, phase)
                if tag_at:
                    tag = args[tag_at] + 1
                else:
                    tag = group.collectives = group.collectives + 1
                peer = args[peer_at] + FIRST_PEER if peer_at else any_peer
                if gpu and gpu.side.tails:
                    gpu.settle()
                start = begin(site, group.number, peer, tag)
                if gpu:
                    gpu.mark(start)
            elif gpu and size is not None and state.live:
                device.note_captured_collective()
        except Exception as error:
            give_up("collectives", error)
        try:
            result = redispatch(keys & below if onward is None else onward, *args)
        except BaseException:
            waits.cancel()
            raise
        if start:
            try:
                number, size = next(numbers), size if moves_data and size else 0
                request = [wait_site, group.number, peer, tag, number]
                # The dispatcher leaves out trailing arguments that have their default.
                is_sync = result is None or (0 < async_at < len(args) and not args[async_at])
                if scope and not is_sync and type(data) is plain and is_dense:
                    end(site, group.number, peer, tag, number, start, size)
                    scope.add_bucket(request, data)
                elif is_sync and result is not None and not (gpu or waiter.scope):
                    end(site, group.number, peer, tag, number, start, size)
                    waiter.next_wait = request
                else:
                    waits.post(request, site, start, size, result, args[0], is_sync)
            except Exception as error:
                give_up("collectives", error)
        return result

    return kernel


@guarded("collectives")
def _hook_dispatcher() -> None:
    if _libraries or not torch.distributed.is_available():
        return
    key = torch._C.DispatchKey.BackendSelect
    below = torch._C._dispatch_keyset_full_after(key)
    _libraries.extend(torch.library.Library(n, "IMPL") for n in ("c10d", "_c10d_functional"))

    def register(library: Any, operator: Any, kernel: Callable[..., Any]) -> None:
        if not operator.has_kernel_for_dispatch_key(key):
            library.impl(operator, kernel, "BackendSelect", with_keyset=True)

    for operator, ours, counted in find_operations():
        try:
            register(_libraries[0], operator, _kernel(operator, ours, counted, below))
        except Exception as error:
            give_up("collectives", error)
    operator = torch.ops._c10d_functional.wait_tensor.default
    register(_libraries[1], operator, waits.tensor_kernel(operator, below))


@guarded("collectives")
def _joined() -> None:
    _groups.clear()
    state.start(torch.distributed.get_rank(), torch.distributed.get_world_size())


def _wait_for_gloo() -> None:
    """Give Gloo's threads time to free the tensors of the last collectives.

    They need the interpreter for that, and abort the process if it has already shut down.
    """
    if _groups:
        time.sleep(0.02)


def patch_groups(module: Any) -> None:
    state.on_finish(_wait_for_gloo)
    state.on_start(_hook_dispatcher)
    function = module.init_process_group

    @functools.wraps(function)
    @passes_through
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        _joined()
        return result

    module.init_process_group = init_process_group
