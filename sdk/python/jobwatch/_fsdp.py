"""Times how long the FSDP models of a process wait for the other ranks.

FSDP has no hook around its collectives, so the functions that start them or wait for them are wrapped. All are
called on the stream that computes: on a GPU, a collective that overlaps with computation adds nothing.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.fsdp import FullyShardedDataParallel

from ._run import Run
from ._steps import ALLREDUCE
from ._tensors import stopwatch

# The functions, by the module or class under torch.distributed.fsdp in which their callers look them up.
_FSDP1: dict[str, tuple[str, ...]] = {
    "fully_sharded_data_parallel": ("_pre_forward_unshard",),
    "_runtime_utils": ("_pre_backward_hook", "_post_backward_hook", "_post_backward_final_callback"),
}
_FSDP2: dict[str, tuple[str, ...]] = {
    "_fully_shard._fsdp_param_group:FSDPParamGroup": (
        "unshard",
        "wait_for_unshard",
        "post_backward",
        "finalize_backward",
    ),
}


def instrument(run: Run, model: Any) -> None:
    if isinstance(model, FullyShardedDataParallel):
        places, timer = _FSDP1, _Timer(run, "compute_device")
    else:
        places, timer = _FSDP2, _Timer(run, "device")
    # All are looked up first: with some of the waits missing, the wrong rank could be named.
    functions = []
    for place, names in places.items():
        owner = pkgutil.resolve_name(f"torch.distributed.fsdp.{place}")
        functions += [(owner, name, getattr(owner, name)) for name in names]
    for owner, name, function in functions:
        setattr(owner, name, timer.wrap(getattr(function, "_jobwatch_original", function)))


class _Timer:
    """Wraps functions whose first argument names its device in device_attribute."""

    def __init__(self, run: Run, device_attribute: str) -> None:
        self._steps, self._shield = run._steps, run._warner.shield("time FSDP")
        self._device_attribute = device_attribute
        self._running = False

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(state: Any, *args: Any, **kwargs: Any) -> Any:
            stop = None
            if not self._running:  # One of the functions may call another, to prefetch.
                with self._shield:
                    device = getattr(state, self._device_attribute)
                    stop = stopwatch(device if device.type == "cuda" else None)
            if stop is None:
                return function(state, *args, **kwargs)
            self._running = True
            try:
                return function(state, *args, **kwargs)
            finally:
                self._running = False
                with self._shield:
                    self._steps.waited(ALLREDUCE, stop())

        uncompiled: Callable[..., Any] = torch.compiler.disable(timed)
        vars(uncompiled)["_jobwatch_original"] = function
        return uncompiled
