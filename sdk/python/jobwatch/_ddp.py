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


def _uncompiled(hook: Callable[..., None]) -> Callable[..., None]:
    """Makes a hook run as it is in a model that torch.compile traces. Others are spared the cost of that."""
    compiler: Any = getattr(torch, "compiler", None)
    if not hasattr(compiler, "is_compiling"):
        return hook
    disabled = compiler.disable(hook)
    return lambda *args: disabled(*args) if compiler.is_compiling() else hook(*args)


def instrument(run: Run, model: Any) -> None:
    parameter = next(model.parameters())
    run._place.ask_torch_for_device(parameter)
    gpu = parameter.device if parameter.is_cuda else None
    model.register_forward_hook(_BackwardTimer(run, gpu))
    if hasattr(model, "_sync_buffers"):
        model._sync_buffers = _BufferTimer(run, gpu, model)


def _stopwatch(gpu: Any) -> Callable[[], Reading]:
    """Starts timing, and returns what stops it. NCCL only queues its work, so a GPU is timed by its own events."""
    if gpu is not None:
        mark = CudaMark(gpu)
        return lambda: functools.partial(mark.seconds_until, CudaMark(gpu))
    began = time.perf_counter()
    return lambda: time.perf_counter() - began


def _at_end_of_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class _BackwardTimer:
    def __init__(self, run: Run, gpu: Any) -> None:
        self._steps, self._shield, self._gpu = run._steps, run._warner.shield("time AllReduce"), gpu
        self._queued = False

    def _hook_outputs(self, model: Any, _inputs: Any, output: Any) -> None:
        if not (torch.is_grad_enabled() and model.require_backward_grad_sync):
            return
        self._queued = False
        with self._shield:
            for tensor in (output,) if isinstance(output, torch.Tensor) else distributed._find_tensors(output):
                if (node := tensor.grad_fn) is not None:
                    node.register_prehook(self._backward_began)

    __call__ = _uncompiled(_hook_outputs)

    def _backward_began(self, _gradients: Any) -> None:
        if not self._queued:
            self._queued = True
            with self._shield:
                _at_end_of_backward(self._computed)

    def _computed(self) -> None:
        with self._shield:
            _at_end_of_backward(functools.partial(self._reduced, _stopwatch(self._gpu)))

    def _reduced(self, stop: Callable[[], Reading]) -> None:
        with self._shield:
            self._steps.waited(ALLREDUCE, stop())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or saved model gets a hook that does nothing."""
        return functools.partial, (_ignore,)


def _ignore(*_: Any) -> None:
    pass


class _BufferTimer:
    """A model with buffers, such as batch norm's, also waits for rank 0 to broadcast them."""

    def __init__(self, run: Run, gpu: Any, model: Any) -> None:
        self._steps, self._shield, self._gpu = run._steps, run._warner.shield("time AllReduce"), gpu
        self._model = model

    def _sync(self) -> None:
        stop = None
        with self._shield:
            stop = _stopwatch(self._gpu)
        type(self._model)._sync_buffers(self._model)
        if stop is not None:
            with self._shield:
                self._steps.waited(OTHER_RANKS, stop())

    __call__ = _uncompiled(_sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (type(self._model)._sync_buffers, self._model)
