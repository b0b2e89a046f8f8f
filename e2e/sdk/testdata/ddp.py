"""A two-rank PyTorch job that a test steers by making files in the folder that it names."""

import os
import sys
import time
from pathlib import Path

import torch

import jobwatch

folder, address = Path(sys.argv[1]), sys.argv[2]
rank = int(os.environ["SLURM_PROCID"])
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)

run = jobwatch.init()
run.subscribe(email=address)
model = run.instrument(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1)))
(folder / f"pid{rank}").write_text(str(os.getpid()))

with (folder / f"steps{rank}").open("w", buffering=1) as steps:
    for step in range(1, 100_000):
        time.sleep(0.45 if rank == 1 and (folder / "slow").exists() else 0.15)
        while rank == 1 and (folder / "stuck").exists():
            time.sleep(0.1)
        loss = model(torch.ones(4, 8)).square().mean() + 1
        if (folder / "nan").exists():
            loss = loss * float("nan")
        model.zero_grad()
        loss.backward()
        run.log(step, loss=loss)
        print(time.monotonic(), file=steps)
