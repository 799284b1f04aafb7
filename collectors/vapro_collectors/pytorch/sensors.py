"""Samples a GPU's clock, temperature and throttling, through NVML where the driver has it."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Any

import torch

from .. import native
from . import buffers
from .safety import guarded

EVERY_S = 0.5
SM_CLOCK, GPU_SENSOR = 1, 0

_index: int | None = None
_handle: Any = None
_latest = (0, 0, 0)


def _read(function: Any, kind: Any, *arguments: Any) -> int:
    value = kind(0)
    return 0 if function(*arguments, ctypes.byref(value)) else int(value.value)


@guarded("GPU sensors")
def _poll(nvml: Any, handle: Any) -> None:
    """Runs on its own thread, because the driver may take milliseconds to answer."""
    global _latest
    while handle is _handle:
        _latest = (
            _read(nvml.nvmlDeviceGetClockInfo, ctypes.c_uint, handle, SM_CLOCK),
            _read(nvml.nvmlDeviceGetTemperature, ctypes.c_uint, handle, GPU_SENSOR),
            _read(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, ctypes.c_ulonglong, handle),
        )
        time.sleep(EVERY_S)


def watch(index: int, uuid: str) -> str | None:
    """Start sampling. Returns the number that nvidia-smi gives the device, if NVML knows it."""
    global _index, _handle
    _index = index
    _handle = handle = ctypes.c_void_p()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(
            uuid.encode(), ctypes.byref(handle)
        ):
            return None
        for name in ("ClockInfo", "Temperature", "CurrentClocksThrottleReasons"):
            getattr(nvml, f"nvmlDeviceGet{name}")
        threading.Thread(target=_poll, args=(nvml, handle), name="vapro-gpu", daemon=True).start()
        return str(_read(nvml.nvmlDeviceGetIndex, ctypes.c_uint, handle))
    except (AttributeError, OSError, RuntimeError):
        return None


def sample() -> None:
    if _index is not None:
        retries = torch.cuda.memory_stats_as_nested_dict(_index).get("num_alloc_retries", 0)
        buffers.add_gpu_row((native.ticks(), *_latest, retries))
