"""DDP, in which rank 1 stops itself, or else never gets its next batch."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(10**6):
    if step == 100 and dist.get_rank() == 1:
        print(os.getpid(), flush=True)
        os.kill(os.getpid(), signal.SIGSTOP) if sys.argv[1] == "stopped" else time.sleep(1000)
    time.sleep(0.01)  # the collector must have written once before a rank stops
    model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
