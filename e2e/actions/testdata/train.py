"""A job for srun that resumes from its checkpoint, and whose rank 1 hangs in its first attempt."""

import os
import time

import torch
import torch.distributed as dist

rank, attempt = int(os.environ["SLURM_PROCID"]), int(os.environ.get("SLURM_RESTART_COUNT", "0"))
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method="file://" + os.path.abspath(f".store{attempt}"), rank=rank, world_size=2)
model, done = torch.nn.Linear(16, 1), 0
if os.path.exists("last.pt"):
    saved = torch.load("last.pt")
    model.load_state_dict(saved["model"])
    done = saved["step"]


def load_batch(step):
    if rank == 1 and attempt == 0 and step > 45:
        time.sleep(3600)
    return torch.randn(64, 16)


for step in range(done + 1, 61):
    loss = (model(load_batch(step)) - torch.randn(64, 1)).pow(2).mean()
    loss.backward()
    dist.all_reduce(model.weight.grad)
    time.sleep(0.2)
    if rank == 0:
        print(f"step {step}/60 | loss {loss.item():.4f}", flush=True)
        with open(f"steps{attempt}", "a") as steps:
            print(step, time.time(), file=steps)
        if step % 20 == 0:
            torch.save({"model": model.state_dict(), "step": step}, "last.pt")
            print(f"Saved checkpoint to {os.path.abspath('last.pt')}", flush=True)
dist.destroy_process_group()
