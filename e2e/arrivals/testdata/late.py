"""Four ranks over gloo, of which rank 2 skips a collective. Each leaves a flight recorder dump in a folder."""

import datetime
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch._C import _distributed_c10d as c10d

RANKS, LATE = 4, 2


def train(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS)
    for _ in range(3):
        dist.all_reduce(torch.ones(4))
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2))
    work = None if rank == LATE else dist.all_reduce(torch.ones(4), async_op=True)
    time.sleep(0.5)
    # Only NCCL's watchdog writes dumps by itself, so this does as it does.
    Path(f"{folder}/trace_{rank}").write_bytes(c10d._dump_fr_trace())
    print(f"Finished writing Flight Recorder debug info to {folder}/trace_{rank}\n", end="", flush=True)
    Path(f"{folder}/dumped{rank}").touch()
    while len(list(Path(folder).glob("dumped*"))) < RANKS:
        time.sleep(0.1)
    time.sleep(4)
    try:
        if work:
            work.wait()
    except RuntimeError:
        sys.excepthook(*sys.exc_info())


if __name__ == "__main__":
    mp.start_processes(train, (sys.argv[1],), RANKS, start_method="fork")
    sys.exit(1)
