"""A small data-parallel job that knows nothing of jobwatch. Run it under srun."""

import datetime
import itertools
import os
import time

import torch
import torch.distributed as dist

rank = int(os.environ["SLURM_PROCID"])
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
dist.init_process_group(
    "gloo",
    init_method="file://" + os.path.abspath(".store-" + os.environ["SLURM_JOB_ID"]),
    rank=rank,
    world_size=int(os.environ["SLURM_NTASKS"]),
    timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT_SECONDS", "1800"))),
)
print(f"rank {rank} is process {os.getpid()}", flush=True)

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for step in itertools.count(1):
    batch = torch.randn(256, 16)
    loss = (model(batch) - batch[:, :1] - torch.randn(256, 1)).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.15)
    if rank == 0:
        print(f"step {step} | loss {loss.item():.4f}", flush=True)
