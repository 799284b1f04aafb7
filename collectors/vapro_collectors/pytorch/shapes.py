"""Measures the tensors that go into a model, which are its workload."""

from __future__ import annotations

import math
from itertools import islice
from typing import Any

import torch

# Enough for any batch, and a bound on the time that a cache of many layers takes.
MAX_VISITS = 48


_builds: dict[tuple[int, type], int] = {}


def digest_of(model: Any) -> int:
    """A digest of a model's size, which tells unequal pipeline stages apart."""
    key = id(model), type(model)
    if key not in _builds:
        if len(_builds) > 1000:
            _builds.clear()
        modules, weights = [model], 0
        with torch._C.DisableTorchFunction():  # a lazy module's weights would raise
            for module in islice(modules, 20_000):
                modules += [each for _, each in module._modules.items() if each is not None]
                weights += sum(p.numel() for _, p in module._parameters.items() if p is not None)
        # Shards of one model differ a little.
        _builds[key] = hash((len(modules), round(4 * math.log2(weights + 1))))
    return _builds[key]


def measure(value: Any) -> tuple[int, int]:
    """The number of elements, and a 32-bit digest of the shapes."""
    # Otherwise a tensor subclass would run its own code on each access.
    with torch._C.DisableTorchFunction():
        return _measure(value)


def _measure(value: Any) -> tuple[int, int]:
    elements = digest = 0
    found = [value]
    for item in found:
        kind = type(item)
        if issubclass(kind, torch.Tensor):
            count = item.numel()
            # Reading a symbolic size would make a compiler specialise on it.
            if type(count) is int:
                elements += count
                digest = hash((digest, count if item.is_nested else item.shape))
            continue
        if issubclass(kind, dict):
            parts: Any = dict.values(item)
        elif issubclass(kind, (list, tuple)):
            parts = (list if issubclass(kind, list) else tuple).__iter__(item)
        elif kind.__dictoffset__ and not issubclass(kind, (type, torch.nn.Module)):
            parts = object.__getattribute__(item, "__dict__").values()
        else:
            continue
        found.extend(islice(parts, MAX_VISITS - len(found)))
    return elements, digest & 0xFFFFFFFF
