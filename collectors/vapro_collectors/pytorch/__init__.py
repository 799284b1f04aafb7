"""Records torch jobs. The native library loads this while the program is importing torch.

It runs in the job's own interpreter, so it keeps to Python 3.9 and the standard library.
"""

from __future__ import annotations

from . import (
    checkpoints,
    collectives,
    compilations,
    compiler,
    deepspeed,
    loading,
    phases,
    streams,
    waits,
)
from .imports import after_import


def install() -> None:
    after_import(
        {
            "torch.nn.modules.module": ("forward passes", phases.patch_modules),
            "torch.autograd": ("backward passes", phases.patch_backward),
            "torch.optim.optimizer": ("optimizer steps", phases.patch_optimizers),
            "torch.cuda.graphs": ("CUDA graphs", phases.patch_graphs),
            "torch.cuda.streams": ("waits for CUDA streams", streams.patch_events),
            "torch.cuda": ("waits for CUDA streams", streams.patch_synchronize),
            "torch.utils.data.dataloader": ("input waits", loading.patch_loaders),
            "torch.utils.data._utils.worker": ("loader workers", loading.patch_workers),
            "torch.utils.data._utils.fetch": ("loader workers", loading.patch_fetchers),
            "torch.serialization": ("checkpoints", checkpoints.patch_save),
            "safetensors.torch": ("checkpoints", checkpoints.patch_safetensors),
            "torch.distributed.checkpoint.state_dict_saver": (
                "checkpoints",
                checkpoints.patch_distributed,
            ),
            "torch.distributed.checkpoint._async_process_executor": (
                "checkpoints",
                checkpoints.patch_process_executor,
            ),
            "torch.distributed.distributed_c10d": ("collectives", collectives.patch_groups),
            "torch.distributed": ("waits for collectives", waits.patch_waits),
            "torch._dynamo.eval_frame": ("compiled code", compiler.hide_hooks),
            "torch._dynamo.callback": ("compilations", compilations.patch_callbacks),
            "torch._dynamo.guards": ("reasons for compiling", compilations.patch_guards),
            "deepspeed.launcher.multinode_runner": (
                "ranks on other hosts",
                deepspeed.patch_runners,
            ),
        }
    )
