"""Three ranks that hang: rank 1's data loader blocks, and the others wait for it. With "spawn" it launches itself."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset[int]):
    def __init__(self, rank: int) -> None:
        self.rank = rank

    def __len__(self) -> int:
        return 100

    def __getitem__(self, index: int) -> int:
        if self.rank == 1 and index == 3:
            time.sleep(3600)  # stuck
        return index


def train(rank: int) -> None:
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    for batch in DataLoader(Samples(rank), num_workers=2):
        dist.all_reduce(batch)  # waiting


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        torch.multiprocessing.spawn(train, nprocs=3)
    else:
        train(int(os.environ["RANK"]))
