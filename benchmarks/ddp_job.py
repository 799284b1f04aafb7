"""A small transformer under DDP, for nine seconds. With an argument, it saves checkpoints."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)
model = nn.Sequential(nn.Embedding(512, 128), encoder, nn.Linear(128, 512))
parallel = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
batches = torch.utils.data.DataLoader(torch.randint(512, (40_000, 64)), 8)
Path("running").touch()
end = time.monotonic() + 9
for step, batch in enumerate(batches):
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(batch).flatten(0, 1), batch.flatten()).backward()
    optimizer.step()
    if sys.argv[1:] and step % 2:
        torch.save(model[0].state_dict(), f"output.{dist.get_rank()}.bin")
    over = torch.tensor(float(time.monotonic() > end))
    dist.all_reduce(over)
    if over:
        break
dist.destroy_process_group()
