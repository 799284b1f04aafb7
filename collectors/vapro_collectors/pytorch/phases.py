"""Marks the phases of a step: forward, backward and optimizer, and those that others open."""

from __future__ import annotations

import functools
import struct
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from . import buffers, compiler, device, state, waits
from .compiler import passes_through
from .places import Place, caller
from .safety import give_up, guarded
from .shapes import build_of, measure
from .state import thread

# A script may try its model once or twice, and then fork the real ranks.
TRIAL_PHASES = 4
_FLOAT, _BITS = struct.Struct("f").pack, struct.Struct("I").unpack

_trials = 0
# Forward passes that await their backward pass: autograd's counter, elements, shape.
_unwound: deque[tuple[int, int, int]] = deque(maxlen=256)
_optimizers: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


class Phase:
    def __init__(self, kind: str, label: str, place: Place, outer: Phase | None) -> None:
        self.kind, self.label, self.place, self.outer = kind, label, place, outer
        self.work = self.shape = self.thread = 0
        self.waits: waits.Scope | None = None

    def mark(self, operation: str) -> None:
        key = operation, self.label
        entry = self.place.sites.get(key)
        if entry is None:
            entry = self.place.sites[key] = [self.place.site(operation, self.label, self.kind), 0]
        entry[1] += 1
        if state.device and state.device.side.tails:
            state.device.settle()
        work = _BITS(_FLOAT(self.work))[0] if self.work else 0
        ticks = native.end(entry[0], 0, self.shape, entry[1], 0, 0, work, 1)
        if state.device:
            state.device.mark(ticks, self.kind in ("forward", "backward"))


def _may_record(kind: str) -> bool:
    global _trials
    if not state.live:
        _trials += kind != "checkpoint"
        if state.excused or (kind != "backward" and _trials <= TRIAL_PHASES) or not state.start():
            return False
    is_compiling = getattr(getattr(torch, "compiler", None), "_is_compiling_flag", False)
    if is_compiling or torch._C._get_tracing_state():
        return False
    if state.device is None and kind in ("forward", "backward"):
        device.adopt()
    return not (state.device and state.device.is_capturing())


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
        if state.device and phase.kind == "optimizer":
            state.device.side.end_step()
        if buffers.is_due():
            state.hand_over()
    except Exception as error:
        give_up("phases", error)


def timed(kind: str, function: Any, prepare: Callable[..., None] | None = None) -> Any:
    """Make calls of a function a phase, unless they come inside another."""

    @functools.wraps(function)
    @passes_through
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or thread.phase is not None or _is_serving():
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


def _is_serving() -> bool:
    try:
        return state.backward is not None and state.current_phase() is not None
    except Exception as error:
        give_up("phases", error)
        return True


def _forward(phase: Phase, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module = args[0]
    # DistributedDataParallel and torch.compile would hide the model's own name.
    for name in ("_orig_mod", "module", "_orig_mod", "_fsdp_wrapped_module"):
        if name in module._modules and len(module._modules) == 1:
            module = module._modules[name]
    learns = torch.is_grad_enabled()
    phase.label = f"forward {type(module).__name__}{'' if learns else ' without gradients'}"
    phase.work, phase.shape = measure((*args[1:], *kwargs.values()))
    phase.shape = (phase.shape ^ build_of(module)) & 0xFFFFFFFF
    if learns:
        _unwound.append((torch._C._autograd._get_sequence_nr(), phase.work, phase.shape))


def patch_modules(module: Any) -> None:
    # Global module hooks would slow every layer down, and torch.compile warns about them.
    module.Module.__call__ = timed("forward", module.Module.__call__, _forward)


def patch_graphs(module: Any) -> None:
    def name(phase: Phase, *_: Any) -> None:
        phase.label = "CUDA graph"

    module.CUDAGraph.replay = timed("forward", module.CUDAGraph.replay, name)
    device.patch_captures(module.CUDAGraph)


def _backward(phase: Phase, roots: Any) -> None:
    """Its work is that of the forward passes up to its roots: a pipeline has begun later ones."""
    phase.thread, phase.waits = native.thread(), waits.Scope()
    nodes = [getattr(root, "grad_fn", None) or getattr(root, "node", None) for root in roots]
    newest = max((node._sequence_nr() for node in nodes if node is not None), default=1 << 63)
    while _unwound and (_unwound[0][0] <= newest or newest > 1 << 62):
        _, work, shape = _unwound.popleft()
        phase.work, phase.shape = phase.work + work, (phase.shape * 31 + shape) & 0xFFFFFFFF


def patch_backward(module: Any) -> None:
    """At the engine itself, since Megatron and others call it directly."""
    engine = type(module.Variable._execution_engine)
    function = engine.run_backward

    @functools.wraps(function)
    @passes_through
    def run_backward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiler.is_tracing() or thread.phase is not None or state.backward:
            return function(self, *args, **kwargs)
        roots = args[0] if args else kwargs.get("tensors", ())
        state.backward = phase = begin("backward", _backward, roots)
        try:
            return function(self, *args, **kwargs)
        finally:
            state.backward = None
            if phase and phase.waits:
                phase.waits.close()
            end(phase)

    subclass = type(engine.__name__, (engine,), {"run_backward": run_backward, "__slots__": ()})
    module.Variable._execution_engine = subclass()


def _optimizer(phase: Phase, optimizer: Any, number: int) -> None:
    phase.label = f"optimizer {type(optimizer).__name__}" + f" {number}" * (number > 1)
    phase.shape = sum(len(group["params"]) for group in optimizer.param_groups)


@guarded("optimizer steps")
def _before_step(optimizer: Any, *_: Any) -> None:
    if thread.phase is None and not _is_serving():
        entry = _optimizers.setdefault(optimizer, [len(_optimizers) + 1, None])
        entry[1] = begin("optimizer", _optimizer, optimizer, entry[0])
        # A closure runs whole forward and backward passes inside the step.
        thread.phase = None


@guarded("optimizer steps")
def _after_step(optimizer: Any, *_: Any) -> None:
    entry = _optimizers.get(optimizer)
    if entry:
        phase, entry[1] = entry[1], None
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
