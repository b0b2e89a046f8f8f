"""Logs the steps of a Lightning Trainer, from either the lightning or the pytorch_lightning package."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from ._run import Run, init
from ._steps import DATA


def instrument(_run: Run, trainer: Any) -> None:
    packages = (cls.__module__.partition(".trainer.")[0] for cls in type(trainer).__mro__)
    package = next(name for name in packages if name in ("lightning.pytorch", "pytorch_lightning"))
    trainer.callbacks.append(_new_callback(package))


def _new_callback(package: str) -> Any:
    """Each package accepts only its own Callback."""
    base = importlib.import_module(package).Callback
    return type("JobwatchCallback", (_Hooks, base), {"__reduce__": lambda _: (_new_callback, (package,))})()


class _Hooks:
    """Finds its run anew in setup, because a strategy may have copied the trainer into another process."""

    _run: Run
    _step = 0
    _evaluating = False
    _loss: Any = None
    _logged: Mapping[str, Any] = {}
    _batch_ended: float | None = None

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._run = init()
        self._run._rest("startup")
        trainer.save_checkpoint = functools.partial(_save_checkpoint, trainer)

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        vars(trainer).pop("save_checkpoint", None)
        self._run._rest("done")

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._step, self._loss, self._batch_ended = trainer.global_step, None, None
        self._run._plan(trainer.max_steps)
        self._run._instrument_if_distributed(trainer.strategy.model)

    def on_train_batch_start(self, *_: Any) -> None:
        if self._batch_ended is not None:
            self._run._steps.waited(DATA, self._run._steps.clock() - self._batch_ended)

    def on_train_batch_end(self, trainer: Any, _module: Any, outputs: Any, *_: Any) -> None:
        with self._run._warner.shield("read loss"):
            # Each is already divided by the number of batches that a step accumulates.
            loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
            if loss is not None:
                self._loss = loss.detach() + (0 if self._loss is None else self._loss)
        if trainer.global_step != self._step:
            self._run.log(trainer.global_step, loss=self._loss)
            self._step, self._loss = trainer.global_step, None
            self._forward(trainer)
        self._batch_ended = self._run._steps.clock()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._batch_ended = None

    def on_validation_start(self, *_: Any) -> None:
        self._evaluating = True
        self._run._enter("eval")

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if self._evaluating:
            self._evaluating = False
            self._run._leave()
            self._forward(trainer)

    def _forward(self, trainer: Any) -> None:
        """Lightning keeps each metric's last tensor, so only those that it has replaced are news."""
        if not self._run._steps.wanted or trainer.sanity_checking:
            return
        with self._run._warner.shield("read the metrics"):
            logged = dict(trainer.callback_metrics)
            self._run._forward({name: value for name, value in logged.items() if self._logged.get(name) is not value})
            self._logged = logged

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_exception = on_validation_end


def _save_checkpoint(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Lightning has a hook for the start of a checkpoint, and none for its end."""
    with init().phase("checkpoint"):
        return type(trainer).save_checkpoint(trainer, *args, **kwargs)
