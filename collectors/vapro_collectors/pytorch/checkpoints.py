"""Marks the time that a rank spends on checkpoints."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from typing import Any

from .compiler import passes_through
from .phases import Phase, timed
from .safety import guarded


def _checkpoint(function: Any, label: str = "checkpoint") -> Any:
    def name(phase: Phase, *_: Any) -> None:
        phase.label = label

    return timed("checkpoint", function, name)


def patch_save(module: Any) -> None:
    module.save = _checkpoint(module.save)


def patch_safetensors(module: Any) -> None:
    module.save_file = _checkpoint(module.save_file)


def patch_process_executor(module: Any) -> None:
    """Time the thread that waits while a separate process saves the checkpoint."""
    process = module._AsyncCheckpointProcess
    process.save = _checkpoint(process.save)


def patch_distributed(module: Any) -> None:
    module.save = _checkpoint(module.save)
    stage = _checkpoint(module.async_save, "checkpoint, staging")

    class CheckpointFuture(Future):  # type: ignore[type-arg]
        result = _checkpoint(Future.result, "checkpoint, waiting for the last one")

    @guarded("checkpoints")
    def time_waits(response: Any) -> None:
        for part in ("staging_completion", "upload_completion"):
            future = getattr(response, part, response)
            if type(future) is Future:
                future.__class__ = CheckpointFuture

    @functools.wraps(stage)
    @passes_through
    def async_save(*args: Any, **kwargs: Any) -> Any:
        response = stage(*args, **kwargs)
        time_waits(response)
        return response

    module.async_save = async_save
