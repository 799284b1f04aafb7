"""Marks the phases of a step: forward, backward, optimizer, and those of other modules.

Other modules read `thread.phase` and `backward`. Only this module changes them.
"""

from __future__ import annotations

import functools
import struct
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from . import buffers, compiler, device, state, waits
from .compiler import passes_through
from .places import Place, caller
from .safety import fields, give_up, guarded
from .shapes import digest_of, measure

# A script may try its model and then fork the real ranks, so this many phases start no recording.
TRIAL_PHASES = 4
_FLOAT, _BITS = struct.Struct("f").pack, struct.Struct("I").unpack

_trials = 0
# Forward passes whose backward pass is still to come: autograd's sequence number, work and shape.
_pending_forwards: deque[tuple[int, int, int]] = deque(maxlen=256)
_optimizers: weakref.WeakKeyDictionary[Any, _Optimizer] = weakref.WeakKeyDictionary()


class _Site:
    """The site of a phase's start or end, and how often the program has passed it."""

    __slots__ = ("number", "passes")

    def __init__(self, number: int) -> None:
        self.number, self.passes = number, 0


class _Optimizer:
    """One of the program's optimizers, numbered from 1, and the phase of its step in progress."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.phase: Phase | None = None


class Phase:
    def __init__(self, kind: str, label: str, place: Place, outer: Phase | None) -> None:
        self.kind, self.label, self.place, self.outer = kind, label, place, outer
        self.work = self.shape = self.thread = 0
        self.waits: waits.Scope | None = None

    def mark(self, operation: str) -> None:
        key = operation, self.label
        site = self.place.sites.get(key)
        if site is None:
            site = self.place.sites[key] = _Site(self.place.site(operation, self.label, self.kind))
        site.passes += 1
        if device.current and device.current.side.tails:
            device.current.settle()
        work = _BITS(_FLOAT(self.work))[0] if self.work else 0
        # A phase's row holds its shape as the peer, its count as the tag, and its work as the size.
        ticks = native.end(site.number, 0, self.shape, site.passes, 0, 0, work, 1)
        if device.current:
            device.current.mark(ticks, self.kind in ("forward", "backward"))


class Thread(threading.local):
    phase: Phase | None = None
    # The number of the thread whose backward passes this one runs.
    serves: int | None = None


thread = Thread()
# The backward pass in progress. On a GPU, another thread runs it.
backward: Phase | None = None


def current() -> Phase | None:
    """This thread's phase, or the backward pass that it runs for another thread."""
    phase, running = thread.phase, backward
    if phase is not None or running is None or torch._C._current_graph_task_id() < 0:
        return phase
    if thread.serves != running.thread:
        thread.serves = running.thread
        native.describe(fields(thread=native.thread(), serves=running.thread)[1:])
    return running


def _may_record(kind: str) -> bool:
    global _trials
    if not state.live:
        _trials += kind != "checkpoint"
        if state.excused or (kind != "backward" and _trials <= TRIAL_PHASES) or not state.start():
            return False
    is_compiling = getattr(getattr(torch, "compiler", None), "_is_compiling_flag", False)
    if is_compiling or torch._C._get_tracing_state():
        return False
    if device.current is None and kind in ("forward", "backward"):
        device.adopt()
    return not (device.current and device.current.is_capturing())


def begin(kind: str, prepare: Callable[..., None] | None = None, *details: Any) -> Phase | None:
    """Open a phase. `prepare` may set its label and work from `details`."""
    try:
        if not _may_record(kind):
            return None
        phase = Phase(kind, kind, caller(), thread.phase)
        if prepare:
            try:
                prepare(phase, *details)
            except Exception as error:
                give_up("workloads", error)
        phase.mark("phase_begin")
    except Exception as error:
        give_up("phases", error)
        return None
    thread.phase = phase
    return phase


def end(phase: Phase | None) -> None:
    if phase is None:
        return
    thread.phase = phase.outer
    if phase.kind in ("backward", "optimizer"):  # the loss after a forward pass shares its work
        phase.work = phase.shape = 0
    try:
        phase.mark("phase_end")
        if device.current and phase.kind == "optimizer":
            device.current.side.end_step()
        if buffers.is_due():
            device.flush_rows()
    except Exception as error:
        give_up("phases", error)


def timed(kind: str, function: Any, prepare: Callable[..., None] | None = None) -> Any:
    """Make calls of a function a phase, unless they come inside another."""

    @functools.wraps(function)
    @passes_through
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or thread.phase is not None or _is_in_backward():
            return function(*args, **kwargs)
        phase = begin(kind, prepare, args, kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            end(phase)

    return wrapper


def after(function: Any, action: Callable[[], None]) -> Any:
    """Follow each call of a function with a guarded action."""

    @functools.wraps(function)
    @passes_through
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        action()
        return result

    return wrapper


def _is_in_backward() -> bool:
    """Whether this thread runs a backward pass, which another thread may have begun."""
    try:
        return backward is not None and current() is not None
    except Exception as error:
        give_up("phases", error)
        return True


def _forward(phase: Phase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module = args[0]
    # DistributedDataParallel and torch.compile would hide the model's own name.
    for name in ("_orig_mod", "module", "_orig_mod", "_fsdp_wrapped_module"):
        if name in module._modules and len(module._modules) == 1:
            module = module._modules[name]
    has_gradients = torch.is_grad_enabled()
    phase.label = f"forward {type(module).__name__}{'' if has_gradients else ' without gradients'}"
    phase.work, phase.shape = measure((*args[1:], *kwargs.values()))
    phase.shape = (phase.shape ^ digest_of(module)) & 0xFFFFFFFF
    if has_gradients:
        _pending_forwards.append((torch._C._autograd._get_sequence_nr(), phase.work, phase.shape))


def patch_modules(module: Any) -> None:
    # Global module hooks would slow every layer down, and torch.compile warns about them.
    module.Module.__call__ = timed("forward", module.Module.__call__, _forward)


def patch_graphs(module: Any) -> None:
    def name(phase: Phase, *_: Any) -> None:
        phase.label = "CUDA graph"

    module.CUDAGraph.replay = timed("forward", module.CUDAGraph.replay, name)
    device.patch_captures(module.CUDAGraph)


def _backward(phase: Phase, roots: Any) -> None:
    """Give a backward pass the work of the forward passes that led to its roots.

    In a pipeline, later forward passes have already begun, and those do not count.
    """
    phase.thread, phase.waits = native.thread(), waits.Scope()
    nodes = [getattr(root, "grad_fn", None) or getattr(root, "node", None) for root in roots]
    newest = max((node._sequence_nr() for node in nodes if node is not None), default=1 << 63)
    while _pending_forwards and (_pending_forwards[0][0] <= newest or newest > 1 << 62):
        _, work, shape = _pending_forwards.popleft()
        phase.work, phase.shape = phase.work + work, (phase.shape * 31 + shape) & 0xFFFFFFFF


def patch_backward(module: Any) -> None:
    """Wrap autograd's engine itself, since Megatron and others call it directly."""
    engine = type(module.Variable._execution_engine)
    function = engine.run_backward

    @functools.wraps(function)
    @passes_through
    def run_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
        global backward
        if compiler.is_tracing() or thread.phase is not None or backward:
            return function(self, *args, **kwargs)
        roots = args[0] if args else kwargs.get("tensors", ())
        backward = phase = begin("backward", _backward, roots)
        scope = phase.waits if phase else None
        try:
            waits.begin_backward(scope)
            return function(self, *args, **kwargs)
        finally:
            backward = None
            waits.end_backward(scope)
            end(phase)

    subclass = type(engine.__name__, (engine,), {"run_backward": run_backward, "__slots__": ()})
    module.Variable._execution_engine = subclass()


def _name_step(phase: Phase, optimizer: Any, number: int) -> None:
    phase.label = f"optimizer {type(optimizer).__name__}" + f" {number}" * (number > 1)
    phase.shape = sum(len(group["params"]) for group in optimizer.param_groups)


@guarded("optimizer steps")
def _before_step(optimizer: Any, *_: Any) -> None:
    if thread.phase is None and not _is_in_backward():
        entry = _optimizers.setdefault(optimizer, _Optimizer(len(_optimizers) + 1))
        entry.phase = begin("optimizer", _name_step, optimizer, entry.number)
        # A closure runs whole forward and backward passes inside the step.
        thread.phase = None


@guarded("optimizer steps")
def _after_step(optimizer: Any, *_: Any) -> None:
    entry = _optimizers.get(optimizer)
    if entry:
        phase, entry.phase = entry.phase, None
        end(phase)


def _patch_optimizers_without_hooks(base: Any) -> None:
    """Before torch 2.0, each new optimizer wraps the `step` of its class, and so do we."""
    wrap_step = base._hook_for_profile

    def around(function: Any) -> Any:
        @functools.wraps(function)
        def step(self: Any, *args: Any, **kwargs: Any) -> Any:
            _before_step(self)
            result = function(self, *args, **kwargs)
            _after_step(self)
            return result

        step.is_timed = True  # type: ignore[attr-defined]
        return step

    def hook_for_profile(self: Any) -> None:
        wrap_step(self)
        if not hasattr(type(self).step, "is_timed"):
            type(self).step = around(type(self).step)

    base._hook_for_profile = hook_for_profile


def patch_optimizers(module: Any) -> None:
    if not hasattr(module, "register_optimizer_step_pre_hook"):
        _patch_optimizers_without_hooks(module.Optimizer)
        return

    def hook(action: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any, **_: Any) -> None:
            if not compiler.is_tracing():
                action(*args)

        return call

    module.register_optimizer_step_pre_hook(hook(_before_step))
    module.register_optimizer_step_post_hook(hook(_after_step))
