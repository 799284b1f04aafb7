"""on_like_nccl.py LIBRARY STYLE: torch's own DDP, FSDP2 and collectives on the stand-in GPU.

The last rank's kernels are slow in steps 15 to 29, and the network in steps 45 to 59.
In the styles that end in a hang, the last rank stops in step 20.
"""

import ctypes
import functools
import os
import signal
import sys
import threading
import time

import stand_in
import torch
import torch.distributed as dist
from stand_in import RANK, WORLD, Stream, drain, gpu, main, on
from torch.testing._internal.distributed.fake_pg import FakeStore

LIBRARY, STYLE = sys.argv[1:]
STEPS, IS_LAST = 45 if STYLE == "graph" else 75, RANK == WORLD - 1
dist.init_process_group("fake", rank=RANK, world_size=WORLD, store=FakeStore())
communication, side, finished, callbacks, step = Stream(), Stream(), [], [], 0


def launch(members, is_async):
    stream = communication if is_async else gpu.current
    if is_async:
        stream.follow(gpu.current.mark())
    stream.meet(members, (0.03 if 45 <= step < 60 else 0.002) / (1 + 9 * (STYLE == "no phases")))
    finished.append(stream.mark())
    return len(finished) - 1


def wait(number, through_future):
    if not through_future:
        gpu.current.follow(finished[number])
    elif torch._C._current_graph_task_id() >= 0:  # DDP waits in the engine's last callback
        later = torch.autograd.Variable._execution_engine.queue_callback
        later(lambda: later(lambda: main.follow(finished[number])))


def attach(group):
    launcher = functools.partial(launch, dist.get_process_group_ranks(group))
    callbacks.append(ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_bool)(launcher))
    callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_long, ctypes.c_bool)(wait))
    ctypes.CDLL(LIBRARY).attach(group.group_name.encode(), *callbacks[-2:])


def compute(seconds):
    if STYLE == "stuck kernel" and IS_LAST and step == 20:
        seconds = 1000
    main.run(seconds * (2 if IS_LAST and 15 <= step < 30 else 1))
    if STYLE == "graph":  # a replayed collective does not pass the dispatcher
        launch(list(range(WORLD)), False)
    if STYLE in ("synchronize", "stuck kernel", "no phases"):
        dist.all_reduce(torch.ones(4))


class Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        compute(0.006)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        compute(0.012)
        return gradient


class Layer(torch.nn.Linear):
    def forward(self, x):
        return Kernels.apply(super().forward(x))


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    shape = (2, WORLD // 2) if STYLE == "hsdp" else (WORLD,)
    mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("copies", "shards")[-len(shape) :])
    for group in mesh.get_all_groups() if STYLE == "hsdp" else ():
        attach(group)
    vars(torch.cpu).update(
        Stream=Stream, Event=stand_in.Event, stream=on, current_stream=lambda _=None: gpu.current
    )
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def train_once():
    loss = model(torch.ones(2, 8)).sum()
    if STYLE == "unseen wait":  # as Megatron does
        options = {"keep_graph": False, "create_graph": False, "inputs": ()}
        options |= {"allow_unreachable": True, "accumulate_grad": True}
        engine = torch.autograd.Variable._execution_engine
        engine.run_backward(tensors=(loss,), grad_tensors=(torch.ones(()),), **options)
    else:
        loss.backward()
    if STYLE in ("synchronize", "unseen wait"):  # as DeepSpeed does
        side.wait_stream(main)
        with on(side):
            dist.all_reduce(torch.ones(4))
        torch.cuda.synchronize() if STYLE == "synchronize" else drain(main, side)
    optimizer.step()
    optimizer.zero_grad()
    main.run(0.002)
    if STYLE == "graph":
        dist.all_reduce(loss.detach())


attach(dist.group.WORLD)
model = torch.nn.Sequential(Layer(8, 8), Layer(8, 8))
if STYLE in ("ddp", "stuck host"):
    model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
elif STYLE in ("fsdp", "hsdp"):
    model = sharded(model)
optimizer = torch.optim.SGD(model.parameters())
stand_in.install()
if STYLE == "no phases" and "_vapro" in sys.modules:  # on CUDA, the first collective does this
    sys.modules["_vapro.pytorch.device"].adopt()
for step in range(STEPS):
    gpu.index = RANK * (step >= 2 or STYLE != "ddp")  # a late set_device
    if step == 20 and STYLE.startswith("stuck"):
        threading.Timer(7, os.kill, (os.getpid(), signal.SIGKILL)).start()
        time.sleep(1000 * (STYLE == "stuck host" and IS_LAST))
    if STYLE == "no phases":
        for _ in range(30):
            compute(0.001)
    else:
        train_once()
    drain(main)  # the program reads its loss
