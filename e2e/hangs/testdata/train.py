"""A job for srun or torchrun that knows nothing of jobwatch, and whose rank 2 goes wrong in the way named."""

import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
fault = sys.argv[1] if rank == 2 else ""
planned = 40 if sys.argv[1] == "exit" else 100_000


def load_batch(index):
    if fault == "loader" and index > 40:
        time.sleep(3600)  # loader
    return torch.randn(64, 16)


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(load_batch, itertools.count())


def main():
    if fault == "join":
        time.sleep(3600)  # join
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method="file://" + os.path.abspath(".store-" + sys.argv[1]), rank=rank, world_size=4
    )
    model = torch.nn.Linear(16, 1)
    workers = {"num_workers": 1, "multiprocessing_context": "fork"} if sys.argv[1] == "loader" else {}
    batches = torch.utils.data.DataLoader(Batches(), batch_size=None, **workers)
    for step, batch in zip(range(1, planned + 1), batches, strict=False):
        loss = (model(batch) - torch.randn(64, 1)).pow(2).mean()
        loss.backward()
        if fault == "stop" and step > 40:
            os.kill(os.getpid(), signal.SIGSTOP)  # stop
        if fault == "skip" and step > 40:
            dist.barrier()  # skip
        dist.all_reduce(model.weight.grad)
        time.sleep(0.2)
        if rank == 0:
            print(f"step {step}/{planned} | loss {loss.item():.4f}", flush=True)
    if fault == "exit":
        time.sleep(3600)  # exit


main()
