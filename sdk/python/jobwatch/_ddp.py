"""Times how long a DistributedDataParallel model waits for the other ranks.

It leaves the model's one communication hook to the user. Autograd runs its final callbacks in the order
queued, and DDP waits for its AllReduce in one of them. A callback queued as the backward pass begins
runs before that wait, and one that it queues in turn runs after.

Reentrant checkpointing nests a backward pass for each segment, and DDP waits at the end of the pass that
makes the last gradient. So the same callbacks are queued from that gradient too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import distributed

from ._run import Run
from ._steps import ALLREDUCE, OTHER_RANKS
from ._tensors import Reading, stopwatch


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
    model.register_forward_hook(_BackwardTimer(run, gpu, model))
    if hasattr(model, "_sync_buffers"):
        model._sync_buffers = _BufferTimer(run, gpu, model)


def _at_end_of_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


class _BackwardTimer:
    def __init__(self, run: Run, gpu: Any, model: Any) -> None:
        self._steps, self._shield, self._gpu = run._steps, run._warner.shield("time AllReduce"), gpu
        self._syncing = self._queued = self._timing = False
        # Every gradient is hooked until a backward pass has shown which comes last. DDP keeps their nodes alive.
        self._last_gradient: int | None = None
        with torch.enable_grad():
            nodes = [p.view_as(p).grad_fn.next_functions[0][0] for p in model.parameters() if p.requires_grad]
        self._gradient_hooks = {
            i: node.register_prehook(functools.partial(self._gradient_made, i)) for i, node in enumerate(nodes)
        }

    def _hook_outputs(self, model: Any, _inputs: Any, output: Any) -> None:
        if not torch.is_grad_enabled():
            return
        self._syncing = model.require_backward_grad_sync
        if not self._syncing:
            return
        self._queued = self._timing = False
        with self._shield:
            if self._last_gradient is not None:
                for i in self._gradient_hooks.keys() - {self._last_gradient}:
                    self._gradient_hooks.pop(i).remove()
            for tensor in (output,) if isinstance(output, torch.Tensor) else distributed._find_tensors(output):
                if (node := tensor.grad_fn) is not None:
                    node.register_prehook(self._backward_began)

    __call__ = _uncompiled(_hook_outputs)

    def _backward_began(self, _gradients: Any) -> None:
        if not self._queued:
            self._queued = True
            with self._shield:
                _at_end_of_backward(self._computed)

    def _gradient_made(self, index: int, _gradients: Any) -> None:
        if self._syncing:
            self._last_gradient = index
            with self._shield:
                _at_end_of_backward(self._computed)

    def _computed(self) -> None:
        if not self._timing:
            with self._shield:
                _at_end_of_backward(functools.partial(self._reduced, stopwatch(self._gpu)))
                self._timing = True

    def _reduced(self, stop: Callable[[], Reading]) -> None:
        self._timing = False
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
            stop = stopwatch(self._gpu)
        type(self._model)._sync_buffers(self._model)
        if stop is not None:
            with self._shield:
                self._steps.waited(OTHER_RANKS, stop())

    __call__ = _uncompiled(_sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (type(self._model)._sync_buffers, self._model)
