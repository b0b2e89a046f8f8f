"""A job for torchrun that resumes from its checkpoint, and whose rank 1 stops the first time it passes step 50."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.Linear(16, 1)
first = 1
if Path("last.pt").exists():
    saved = torch.load("last.pt")
    model.load_state_dict(saved["model"])
    first = saved["step"] + 1

for step in range(first, 61):
    loss = (model(torch.randn(64, 16)) - torch.randn(64, 1)).pow(2).mean()
    loss.backward()
    if rank == 1 and step > 50 and not Path("hung").exists():
        Path("hung").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.all_reduce(model.weight.grad)
    if rank == 0:
        print(f"step {step}/60 | loss {loss.item():.4f}", flush=True)
        if step == first > 1:
            Path("resumed").write_text(str(step))
        if step == 40:
            torch.save({"model": model.state_dict(), "step": step}, "last.pt")
            print(f"Saving checkpoint to {Path('last.pt').resolve()}", flush=True)
    time.sleep(0.2)
dist.destroy_process_group()
