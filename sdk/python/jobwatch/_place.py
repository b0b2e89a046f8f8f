"""Works out which job, attempt, rank, node and GPU this process is."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from typing import Any

# A launcher inside a scheduler's task knows better than the scheduler, so it comes first.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID")


def setting(*names: str) -> str:
    """The first of the environment's variables that is not empty."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _count(*names: str) -> int | None:
    return next((int(text) for text in map(setting, names) if text.isdecimal()), None)


def current_job() -> str:
    return setting("JOBWATCH_JOB", "SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID")


class Place:
    def __init__(self, job: str, rank: int | None) -> None:
        self.attempt = (_count("SLURM_RESTART_COUNT") or 0) if job == setting("SLURM_JOB_ID", "SLURM_JOBID") else 0
        self.node = setting("SLURMD_NODENAME") or socket.gethostname()
        self.rank = (_count(*_RANKS) or 0) if rank is None else rank
        self._rank_settled = rank is not None
        # An index would be a guess, because cgroups and containers renumber the GPUs. A UUID may be cut short.
        visible = setting("CUDA_VISIBLE_DEVICES")
        self.device = visible if visible.startswith(("GPU-", "MIG-")) and len(visible) == 40 else ""

    def ask_torch_for_rank(self) -> None:
        """Processes that a script spawns itself share its environment, and only their group tells them apart."""
        distributed = sys.modules.get("torch.distributed")
        if distributed is not None and not self._rank_settled:
            with contextlib.suppress(Exception):  # Another thread may be half-way through importing it.
                if distributed.is_initialized():
                    self.rank, self._rank_settled = distributed.get_rank(), True

    def ask_torch_for_device(self, tensor: Any) -> None:
        """Must run on the training thread, because each thread has its own current GPU."""
        torch = sys.modules.get("torch")
        if self.device or torch is None or not torch.cuda.is_initialized() or torch.version.cuda is None:
            return
        if getattr(tensor, "is_cuda", False):
            index = tensor.device.index
        else:
            index = torch.cuda.current_device()
            if index == 0 and torch.cuda.device_count() > 1 and _count(*_LOCAL_RANKS) != 0:
                return  # The script may never have chosen one.
        properties = torch.cuda.get_device_properties(index)
        if hasattr(properties, "uuid"):
            self.device = f"{'MIG' if 'MIG' in properties.name else 'GPU'}-{properties.uuid}"
