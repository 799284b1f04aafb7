"""Keeps torch.compile from compiling the collector's own functions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])
_wrappers: set[CodeType] = set()
_eval_frame: Any = None


def _never() -> bool:
    return False


# True in code that the compiler is tracing. It knows torch's own function by its identity.
is_tracing: Callable[[], bool] = _never


def passes_through(function: F) -> F:
    """Mark a wrapper around the user's code, which must stay open to the compiler."""
    _wrappers.add(function.__code__)
    if _eval_frame:
        _eval_frame.skip_code(function.__code__)
    return function


def _within(value: object, package: str) -> Iterator[CodeType]:
    if isinstance(value, CodeType):
        yield value
        for constant in value.co_consts:
            yield from _within(constant, package)
    elif isinstance(value, FunctionType) and value.__module__.startswith(package):
        yield from _within(value.__code__, package)
        yield from _within(getattr(value, "__wrapped__", None), package)
    elif isinstance(value, type) and value.__module__.startswith(package):
        for member in vars(value).values():
            if isinstance(member, FunctionType):
                yield from _within(member, package)


def hide_hooks(eval_frame: Any) -> None:
    """Make the compiler skip our functions. After a graph break it compiles all that is called."""
    global _eval_frame, is_tracing
    public = getattr(torch, "compiler", None)  # it has the function from torch 2.3 on
    question = getattr(public, "is_dynamo_compiling", None) or torch._utils.is_compiling
    question()  # wrappers call it unguarded, so it must fail here if it fails at all
    is_tracing = question
    _eval_frame, package = eval_frame, __name__.rpartition(".")[0]
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    for value in [value for module in modules for value in vars(module).values()]:
        for code in _within(value, package):
            eval_frame.skip_code(code)
            if code not in _wrappers and hasattr(eval_frame, "FrameAction"):
                skip = eval_frame.FrameAction.SKIP
                eval_frame.set_code_exec_strategy(code, eval_frame.FrameExecStrategy(skip, skip))
