"""Two ranks from torch.multiprocessing, whose loaders make 100 reads for each of 48 items."""

import sys
import time

import torch
import torch.distributed as dist

import vapro


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    @vapro.section("item")
    def __getitem__(self, index):
        with open("item", "rb", buffering=0) as file:
            for _ in range(100):
                file.read(10)
        return torch.nn.Identity()(torch.ones(4))


def work(rank, method):
    dist.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
    loader = torch.utils.data.DataLoader(Files(), 4, num_workers=1, multiprocessing_context=method)
    for _ in range(1 + (method == "fork")):
        for batch in loader:
            with vapro.section("sum", work=4):
                dist.all_reduce(batch)
    dist.destroy_process_group()
    time.sleep(0.1)


if __name__ == "__main__":
    torch.nn.Identity()(torch.ones(1))
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method=sys.argv[1])
