"""Times how long a DistributedDataParallel model waits for the other ranks.

It leaves the model's one communication hook to the user. Autograd runs its final callbacks in the order
queued, and DDP waits for its AllReduce in one of them. A callback queued as the backward pass begins
runs before that wait, and one that it queues in turn runs after.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import distributed

from ._run import Run
from ._steps import ALLREDUCE, OTHER_RANKS
from ._tensors import CudaMark, Reading

# The hooks must run as they are, even in a model that torch.compile traces.
_uncompiled = getattr(getattr(torch, "compiler", None), "disable", lambda function: function)


def instrument(run: Run, model: Any) -> None:
    parameter = next(model.parameters())
    run._place.ask_torch_for_device(parameter)
    model.register_forward_hook(_BackwardTimer(run, parameter.device))
    if hasattr(model, "_sync_buffers"):
        model._sync_buffers = _BufferTimer(run, parameter.device, model)


def _stopwatch(device: Any) -> Callable[[], Reading]:
    """Starts timing, and returns what stops it. NCCL only queues its work, so a GPU is timed by its own events."""
    if device.type == "cuda":
        mark = CudaMark(device)
        return lambda: functools.partial(mark.seconds_until, CudaMark(device))
    began = time.perf_counter()
    return lambda: time.perf_counter() - began


def _at_end_of_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class _BackwardTimer:
    def __init__(self, run: Run, device: Any) -> None:
        self._run, self._device = run, device
        self._queued = False

    def _hook_outputs(self, model: Any, _inputs: Any, output: Any) -> None:
        if not (torch.is_grad_enabled() and model.require_backward_grad_sync):
            return
        self._queued = False
        with self._run._warner.shield("time AllReduce"):
            for tensor in distributed._find_tensors(output):
                if tensor.grad_fn is not None:
                    tensor.register_hook(self._backward_began)

    __call__ = _uncompiled(_hook_outputs)

    def _backward_began(self, _gradient: Any) -> None:
        if not self._queued:
            self._queued = True
            with self._run._warner.shield("time AllReduce"):
                _at_end_of_backward(self._computed)

    def _computed(self) -> None:
        with self._run._warner.shield("time AllReduce"):
            _at_end_of_backward(functools.partial(self._reduced, _stopwatch(self._device)))

    def _reduced(self, stop: Callable[[], Reading]) -> None:
        with self._run._warner.shield("time AllReduce"):
            self._run._steps.waited(ALLREDUCE, stop())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or saved model gets a hook that does nothing."""
        return functools.partial, (_ignore,)


def _ignore(*_: Any) -> None:
    pass


class _BufferTimer:
    """A model with buffers, such as batch norm's, also waits for rank 0 to broadcast them."""

    def __init__(self, run: Run, device: Any, model: Any) -> None:
        self._run, self._device, self._model = run, device, model

    def _sync(self) -> None:
        stop = None
        with self._run._warner.shield("time AllReduce"):
            stop = _stopwatch(self._device)
        type(self._model)._sync_buffers(self._model)
        if stop is not None:
            with self._run._warner.shield("time AllReduce"):
                self._run._steps.waited(OTHER_RANKS, stop())

    __call__ = _uncompiled(_sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (type(self._model)._sync_buffers, self._model)
