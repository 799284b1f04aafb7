"""Two stages under torch's 1F1B schedule. Rank 1's forward passes are slow in steps 20 to 39."""

import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

dist.init_process_group("gloo")
rank, step = dist.get_rank(), 0


class Stage(torch.nn.Linear):
    def forward(self, x):
        until = time.thread_time() + (0.016 if rank == 1 and 20 <= step < 40 else 0.004)
        while time.thread_time() < until:
            pass
        return super().forward(x)


model = Stage(8, 8)
stage = PipelineStage(model, rank, 2, torch.device("cpu"))
schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(60):  # noqa: B007
    schedule.step(target=torch.ones(8, 8)) if rank else schedule.step(torch.ones(8, 8))
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
time.sleep(0.1)  # torch aborts if Gloo's threads still hold tensors when Python ends
