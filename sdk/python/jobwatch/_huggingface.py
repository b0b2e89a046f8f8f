"""Logs the steps of a Hugging Face Trainer.

A callback alone would not do: it sees a loss only every logging_steps, with NaN filtered out, and hears
of an evaluation or a checkpoint only when that is over. So the trainer's methods are wrapped too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback

from ._run import Run

_PHASES = {
    "evaluate": "eval",
    "predict": "eval",
    "save_model": "checkpoint",
    "_save_checkpoint": "checkpoint",
    "_load_best_model": "checkpoint",
}


def instrument(run: Run, trainer: Any) -> None:
    callback = JobwatchCallback(run, trainer)
    trainer.add_callback(callback)
    _wrap(trainer, "training_step", callback.training_step)
    _wrap(trainer, "get_batch_samples", callback.get_batch_samples)
    for method, phase in _PHASES.items():
        _wrap(trainer, method, functools.partial(callback.in_phase, phase))


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replaces a method, where this version has it, with around(method, ...)."""
    if (method := getattr(owner, name, None)) is not None:
        setattr(owner, name, functools.update_wrapper(functools.partial(around, method), method))


class JobwatchCallback(TrainerCallback):  # type: ignore[misc]
    def __init__(self, run: Run, trainer: Any) -> None:
        self._run, self._trainer = run, trainer
        self._accelerator = self._loss = self._grad_norm = None

    def training_step(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loss = method(*args, **kwargs)
        with self._run._warner.shield("read loss"):
            # Each is already divided by the number of batches that a step accumulates.
            self._loss = loss.detach() + (0 if self._loss is None else self._loss)
        return loss

    def clip_grad_norm(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        norm = method(*args, **kwargs)
        if self._grad_norm is None:  # A second call would measure what the first has clipped.
            self._grad_norm = norm
        return norm

    def get_batch_samples(self, method: Callable[..., Any], batches: Any, *args: Any, **kwargs: Any) -> Any:
        return method(iter(self._run.timed(batches)), *args, **kwargs)

    def in_phase(self, phase: Any, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._run.phase(phase):
            return method(*args, **kwargs)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._run._warner.shield("instrument a Trainer"):
            self._run._plan(state.max_steps)
            self._run._rest("startup")
            if self._trainer.accelerator is not self._accelerator:
                self._accelerator = self._trainer.accelerator
                _wrap(self._accelerator, "clip_grad_norm_", self.clip_grad_norm)
            self._run._instrument_if_distributed(self._trainer.model_wrapped)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        skipped = getattr(self._accelerator, "optimizer_step_was_skipped", False) or None
        self._run.log(state.global_step, loss=self._loss, grad_norm=self._grad_norm, step_skipped=skipped)
        self._loss = self._grad_norm = None

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._run._forward(logs)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._run._rest("done")
