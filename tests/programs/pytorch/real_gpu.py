"""Training on real GPUs with NCCL. The last rank's kernels are slow in the middle third."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

STEPS, CYCLES = 60, 30_000_000  # about 15 ms

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
is_last, step = dist.get_rank() == dist.get_world_size() - 1, 0
torch.manual_seed(0)


class Model(torch.nn.Linear):
    def forward(self, x):
        torch.cuda._sleep(CYCLES * (3 if is_last and 20 <= step < 40 else 1))
        return super().forward(x)


model, batch = Model(256, 256).cuda(), torch.randn(64, 256, device="cuda")
model = (
    fully_shard(model)
    if sys.argv[1] == "fsdp"
    else torch.nn.parallel.DistributedDataParallel(model)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(STEPS):
    if step == 5:
        torch.cuda.synchronize()
        began = time.monotonic()
    if step == 15:
        launched = time.monotonic() - began
        torch.cuda.synchronize()
        assert launched < (time.monotonic() - began) / 2, "something waited for the device"
    loss = model(batch).square().mean()
    loss.backward()
    dist.all_reduce(loss.detach())
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 9 and step > 15:
        loss.item()

plain, graph = torch.nn.Linear(256, 256).cuda(), torch.cuda.CUDAGraph()
expected = plain(batch)
with torch.cuda.graph(graph):
    captured = plain(batch)
graph.replay()
assert torch.equal(captured, expected)
with torch.profiler.profile() as profile:
    plain(batch).sum().item()
assert any(event.device_type.name == "CUDA" for event in profile.events())
if is_last:
    print(loss.item().hex())
dist.destroy_process_group()
