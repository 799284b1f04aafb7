"""Trains briefly, again and again, while another part of the collector fails each time.

A failure is raised at each place where the collector calls anything outside itself, and at each
name that it looks up in torch. Prints how many were tried, and every one that changed the result.
"""

import contextlib
import io
import linecache
import re
import sys
import traceback
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

MODULES = [module for name, module in sys.modules.items() if name.startswith("_vapro.pytorch.")]
FILES = {module.__file__ for module in MODULES}
# The calls that a wrapper makes for the job, and the one that is tried out before it is used.
FOR_THE_JOB = re.compile(r"\b(function|redispatch|future_of|stage|is_tracing)\(")


class Sabotage(Exception):
    pass


def train():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in DataLoader(torch.rand(4, 2), batch_size=2):
        model(batch).square().sum().backward()
        optimizer.step()
    total = layers[0].weight.detach().clone()
    dist.all_reduce(total)
    dist.all_reduce(total, async_op=True).wait()
    dist.all_reduce(total, async_op=True).get_future().wait()
    torch.save(total, io.BytesIO())
    return total.tolist()


def save():
    return dcp.async_save({"one": torch.ones(1)}, checkpoint_id="saved").result() is not None


def fetch():
    """As a loader's worker does."""
    loading = sys.modules["_vapro.pytorch.loading"]
    loading._rank_address = "\0nobody"
    try:
        return [batch.item() for batch in DataLoader([1, 2])]
    finally:
        loading._rank_address = ""


def place_of(frame, event, callee):
    """Where the collector is calling out, if it is. The language's own functions do not fail."""
    if event == "call" and frame.f_code.co_filename not in (*FILES, contextlib.__file__):
        frame = frame.f_back
    elif event != "c_call" or callee.__module__ in (None, "builtins"):
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    if file in FILES and not FOR_THE_JOB.search(linecache.getline(file, line)):
        return file, line, frame.f_lasti
    return None


def forget():
    """So that each run takes the collector's slow paths as well."""
    for name, cache in [("places", "_places"), ("collectives", "_groups"), ("shapes", "_builds")]:
        getattr(sys.modules[f"_vapro.pytorch.{name}"], cache).clear()
    sys.modules["_vapro.pytorch.buffers"]._due = 0


def outcome(work, visit):
    def profile(*details):
        if place := place_of(*details):
            visit(place)

    forget()
    sys.setprofile(profile)
    try:
        return work()
    except Exception:
        return traceback.format_exc()
    finally:
        sys.setprofile(None)


def failing_at(target):
    def visit(place):
        if place == target:
            raise Sabotage

    return visit


class OtherTorch:
    """torch as the collector sees it, without one name."""

    def __init__(self, missing):
        self.missing, self.asked = missing, set()

    def __getattr__(self, name):
        self.asked.add(name)
        if name == self.missing:
            raise AttributeError(name)
        return getattr(torch, name)


def use(stand_in):
    for module in MODULES:
        if hasattr(module, "torch"):
            module.torch = stand_in


warnings.simplefilter("ignore")
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
tried = 0
for work in (train, fetch, save):
    expected, places, whole = work(), set(), OtherTorch(None)
    use(whole)
    assert outcome(work, places.add) == expected
    use(torch)
    results = [outcome(work, failing_at(place)) for place in sorted(places)]
    for name in sorted(whole.asked):
        use(OtherTorch(name))
        results.append(outcome(work, lambda _: None))
    use(torch)
    tried += len(results)
    for result in results:
        if result != expected:
            print(result)
print("tried", tried)
dist.destroy_process_group()
