"""Tensor-parallel inference, with no optimizer and no loader. Rank 1 is slow for a third of it."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Pause(nn.Module):
    def forward(self, x):
        time.sleep(0.03 if dist.get_rank() == 1 and 30 <= step < 60 else 0.005)
        return x


model = nn.Sequential(nn.Linear(16, 16), Pause(), nn.Linear(16, 16), nn.ReLU())
plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
with torch.no_grad():
    for step in range(90):  # noqa: B007
        model(torch.ones(4, 16))
dist.destroy_process_group()
