"""Makes each kind of call ten times, and prints what it counted."""

import collections
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

dist.init_process_group("gloo")
rank, other = dist.get_rank(), 1 - dist.get_rank()
pair = dist.new_group([0, 1])
counts = collections.Counter()


def ones(count=1):
    return torch.ones(256 * count)


def exchange():
    ops = [dist.P2POp(dist.isend, ones(), other), dist.P2POp(dist.irecv, ones(), other)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    counts["recv"] += 1


def coalesced():
    with dist._coalescing_manager():
        dist.all_reduce(ones())
        dist.all_reduce(ones())


CALLS = [
    ("all_reduce", lambda: dist.all_reduce(ones(4))),
    ("all_reduce", lambda: dist.all_reduce(ones(), group=pair, async_op=True).wait()),
    ("all_reduce", lambda: dist.all_reduce(ones(), async_op=True).get_future().wait()),
    ("all_reduce", lambda: dist.all_reduce(ones().to_sparse())),
    ("all_reduce", lambda: functional.all_reduce(ones(), "sum", pair) + 1),
    ("all_reduce", coalesced),
    ("all_gather", lambda: dist.all_gather([ones(), ones()], ones())),
    ("all_gather", lambda: dist.all_gather_into_tensor(ones(2), ones())),
    ("all_gather", lambda: functional.all_gather_tensor(ones(), 0, pair) + 1),
    ("reduce_scatter", lambda: dist.reduce_scatter(ones(), [ones(), ones()])),
    ("reduce_scatter", lambda: dist.reduce_scatter_tensor(ones(), ones(2))),
    ("reduce_scatter", lambda: functional.reduce_scatter_tensor(ones(2), "sum", 0, pair) + 1),
    ("all_to_all", lambda: dist.all_to_all_single(ones(2), ones(2))),
    ("broadcast", lambda: dist.broadcast(ones(), 1)),
    ("broadcast", lambda: dist._broadcast_coalesced(pair, [ones(), ones()], 1 << 20, 0)),
    ("reduce", lambda: dist.reduce(ones(), 0)),
    ("gather", lambda: dist.gather(ones(), None if rank else [ones(), ones()])),
    ("scatter", lambda: dist.scatter(ones(), None if rank else [ones(), ones()])),
    ("barrier", dist.barrier),
    ("barrier", dist.monitored_barrier),
    ("send", exchange),
    (
        "recv" if rank else "send",
        lambda: dist.recv(ones(), tag=7) if rank else dist.send(ones(), 1, tag=7),
    ),
]
for _ in range(10):
    for name, call in CALLS:
        call()
        counts[name] += 1
print("".join(f"count {name} {count}\n" for name, count in counts.items()), end="", flush=True)
dist.destroy_process_group()
time.sleep(0.1)
