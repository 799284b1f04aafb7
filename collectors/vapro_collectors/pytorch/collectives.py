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
from . import device, state, waits
from .compiler import passes_through
from .places import NOWHERE, caller
from .safety import fields, give_up
from .waits import ANYBODY, FIRST_PEER

# The dispatcher's name, ours, and the argument whose bytes count.
OPERATIONS = (
    ("allreduce_", "all_reduce", 0),
    ("allreduce_coalesced_", "all_reduce", 0),
    ("allgather_", "all_gather", 1),
    ("_allgather_base_", "all_gather", 1),
    ("allgather_coalesced_", "all_gather", 1),
    ("allgather_into_tensor_coalesced_", "all_gather", 1),
    ("reduce_scatter_", "reduce_scatter", 1),
    ("_reduce_scatter_base_", "reduce_scatter", 1),
    ("reduce_scatter_tensor_coalesced_", "reduce_scatter", 1),
    ("alltoall_", "all_to_all", 1),
    ("alltoall_base_", "all_to_all", 1),
    ("broadcast_", "broadcast", 0),
    ("scatter_", "scatter", 0),
    ("reduce_", "reduce", 0),
    ("gather_", "gather", 1),
    ("barrier", "barrier", None),
    ("monitored_barrier_", "barrier", None),
    ("send", "send", 0),
    ("recv_", "recv", 0),
    ("recv_any_source_", "recv", 0),
)

_libraries: list[Any] = []
# By name: the object's number, and how many collectives it has seen.
_groups: dict[object, list[int]] = {}


def _define_group(group: Any) -> list[int]:
    dist = torch.distributed
    members: object = group.size()
    if dist.is_initialized():
        state.start(dist.get_rank(), dist.get_world_size())
        if group in dist.distributed_c10d._world.pg_group_ranks:
            members = dist.get_process_group_ranks(group)
    identity = hashlib.sha256(repr((group.group_name, members)).encode()).hexdigest()[:16]
    return [native.define(fields(group=identity, rank=group.rank(), size=group.size())), 0]


def _bytes(value: Any) -> int:
    if type(value) is list:
        return _bytes(value[0]) if len(value) == 1 else sum(map(_bytes, value))
    return int(value._values().nbytes if value.is_sparse else value.nbytes)


def _first(value: Any) -> Any:
    while type(value) is list and value:
        value = value[0]
    return value


def _kernel(operator: Any, name: str, counted: int | None, below: Any) -> Callable[..., Any]:
    arguments = operator._schema.arguments
    names = [argument.name for argument in arguments]

    def position(*wanted: str) -> int:
        return next((names.index(each) for each in wanted if each in names), 0)

    group_at, peer_at = names.index("process_group"), position("root_rank", "dst", "src")
    tag_at, async_at, sample_at = position("tag"), position("async_op"), counted or 0
    any_peer = ANYBODY if name == "recv" else 0
    redispatch = getattr(operator._handle, "redispatch_boxed", None) or operator.redispatch
    unbox_group, unbox_work = torch.distributed.ProcessGroup.unbox, torch.distributed.Work.unbox

    def open_call(args: tuple[Any, ...]) -> waits.Request | None:
        sample = _first(args[sample_at])
        # Compilers run collectives on tensors that hold no data.
        if not state.live or getattr(sample, "is_meta", True):
            return None
        if state.device is None and sample.is_cuda:
            state.device = device.find()
        if state.device and state.device.is_capturing():
            return None
        process_group = unbox_group(args[group_at])
        key = process_group.group_name or (process_group.rank(), process_group.size())
        group = _groups.get(key) or _groups.setdefault(key, _define_group(process_group))
        phase, place = state.current_phase(), caller()
        if phase and place is NOWHERE:
            place = phase.place
        label = phase.label if phase else ""
        sites = place.sites.get((name, label))
        if sites is None:
            sites = place.sites[name, label] = place.site(name, label), place.site("wait", label)
        group[1] += not tag_at
        request = waits.Request(
            sites,
            group[0],
            args[peer_at] + FIRST_PEER if peer_at else any_peer,
            args[tag_at] + 1 if tag_at else group[1],
            0 if counted is None else _bytes(args[counted]),
        )
        request.start = native.begin(sites[0], request.group, request.peer, request.tag)
        if state.device:
            state.device.mark(request.start)
        return request

    def close_call(request: waits.Request, args: tuple[Any, ...], result: Any) -> None:
        work = result[-1] if type(result) is tuple else result
        # The dispatcher leaves out trailing arguments that have their default.
        prompt = result is None or (0 < async_at < len(args) and not args[async_at])
        issuer = sys._getframe(2).f_code.co_name if sys._getframe(1).f_back else ""
        waits.posted(request, None if work is None else unbox_work(work), args[0], prompt, issuer)

    @passes_through
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            request = open_call(args)
        except Exception as error:
            request = None
            give_up("collectives", error)
        try:
            result = redispatch(keys & below, *args, **kwargs)
        except BaseException:
            native.cancel()
            raise
        if request:
            try:
                close_call(request, args, result)
            except Exception as error:
                give_up("collectives", error)
        return result

    return kernel


def _hook_dispatcher() -> None:
    if _libraries or not torch.distributed.is_available():
        return
    try:
        key = torch._C.DispatchKey.BackendSelect
        below = torch._C._dispatch_keyset_full_after(key)
        _libraries.extend(torch.library.Library(n, "IMPL") for n in ("c10d", "_c10d_functional"))

        def register(library: Any, operator: Any, kernel: Callable[..., Any]) -> None:
            if not operator.has_kernel_for_dispatch_key(key):
                library.impl(operator, kernel, "BackendSelect", with_keyset=True)

        for theirs, ours, counted in OPERATIONS:
            if hasattr(torch.ops.c10d, theirs):
                operator = getattr(torch.ops.c10d, theirs).default
                register(_libraries[0], operator, _kernel(operator, ours, counted, below))
        operator = torch.ops._c10d_functional.wait_tensor.default
        register(_libraries[1], operator, waits.tensor_kernel(operator, below))
    except Exception as error:
        give_up("collectives", error)


def _joined() -> None:
    try:
        _groups.clear()
        state.start(torch.distributed.get_rank(), torch.distributed.get_world_size())
    except Exception as error:
        give_up("collectives", error)


def _let_go() -> None:
    """Gloo's threads need the interpreter to free the tensors of the last collectives, and abort
    the process if it is gone by then."""
    if _groups:
        time.sleep(0.02)


def patch_groups(module: Any) -> None:
    state.at_finish.append(_let_go)
    state.at_start.append(_hook_dispatcher)
    function = module.init_process_group

    @functools.wraps(function)
    @passes_through
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        _joined()
        return result

    module.init_process_group = init_process_group
