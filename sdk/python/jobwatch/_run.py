"""The run: what a training loop calls."""

from __future__ import annotations

import contextlib
import importlib
import math
import operator
import re
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sized
from datetime import timedelta
from typing import Any, Generic, Literal, SupportsFloat, SupportsInt, TypeVar, cast

from . import _failures
from ._client import Message
from ._job import Job
from ._place import Place, setting
from ._process import Process, is_awaiting_ranks, is_importing_worker
from ._sender import INTERVAL, Sender
from ._steps import DATA, Steps, is_signal, metric_name
from ._warn import Warner

_T = TypeVar("_T")

_FINISH_SECONDS = 5.0
_BEATS_PER_STACK = 5
_STARTUP_PATIENCE = 30.0
# By the top package and name of a class, the module that instruments it. Each imports its library.
_INTEGRATIONS = {
    ("torch", "DistributedDataParallel"): "._ddp",
    ("torch", "FullyShardedDataParallel"): "._fsdp",
    ("torch", "FSDPModule"): "._fsdp",
    ("transformers", "Trainer"): "._huggingface",
    ("lightning", "Trainer"): "._lightning",
    ("pytorch_lightning", "Trainer"): "._lightning",
}

_process: Process[Run] = Process()


def init(*, job: str | int | None = None, rank: int | None = None, planned_steps: int | None = None) -> Run:
    """Starts reporting for this process, or returns the run that it has already. Call it on every rank.

    The job and rank come from the scheduler and the launcher unless they are given.
    planned_steps is the number of the last step. With nothing to talk to, it warns once.
    """
    run = _process.run
    if run is None or run._finished:
        if run is not None:
            run._exit(failed=False)
        run = Run(job, rank)
        if is_importing_worker():
            run._disown()
        else:
            _process.adopt(run)
            run._start()
    if planned_steps is not None:
        run._plan(planned_steps)
    return run


class Run(Job):
    """One rank's reports, as init returns it. Its own methods never raise, and only finish waits."""

    def __init__(self, job: str | int | None, rank: int | None) -> None:
        super().__init__(job)
        self._warner = Warner()
        self._place = Place(self._id, rank)
        self._sender = Sender(self._describe, self._warner)
        self._steps = Steps(self._sender, self._warner)
        self._planned_steps = 0
        self._instrumented: weakref.WeakSet[Any] = weakref.WeakSet()
        self._active = self._finished = self._disowned = self._stepped = False
        self._quiet = threading.Event()
        self._base_phase = "startup"
        self._phases: list[str] = []
        self._trainer_thread = threading.get_ident()
        self._last_log = time.monotonic()
        self._patience = _STARTUP_PATIENCE

    @property
    def dropped(self) -> int:
        """How many steps and heartbeats were lost, because the buffer was full or the service refused them."""
        return self._sender.dropped

    def log(
        self,
        step: SupportsInt,
        *,
        loss: SupportsFloat | None = None,
        grad_norm: SupportsFloat | None = None,
        **values: SupportsFloat | None,
    ) -> None:
        """Reports a step, counted over all epochs. Values are numbers, or scalars of PyTorch, JAX or NumPy.

        The other values are step_seconds, compute_seconds, allreduce_seconds, data_wait_seconds, batch_size
        and step_skipped. Any other name is ignored, with one warning, unless a rule given to this run reads it.
        Unless it is given, step_seconds is the time since the last call, per step, less the time in phases.
        """
        if not self._active:
            if self._disowned:
                self._warner.once("child", "steps from a child process are ignored: call jobwatch.init() in it")
            return
        try:
            if self._base_phase != "train":
                self._begin_training(loss)
            now = time.monotonic()
            self._patience, self._last_log = 2 * (now - self._last_log), now
            values["loss"], values["grad_norm"] = loss, grad_norm
            self._steps.add(step, values)
        except Exception as error:
            self._warner.failed("log a step", error)

    def metrics(self, named: Mapping[str, SupportsFloat | None] | None = None, /, **more: SupportsFloat | None) -> None:
        """Reports up to 32 of the job's own metrics for its rules, such as a validation loss. It counts as no step."""
        if self._active:
            with self._warner.shield("report metrics"):
                self._steps.add_metrics({**(named or {}), **more})

    def rule(
        self,
        name: str,
        when: str,
        *,
        lasting: float | timedelta | None = None,
        severity: Literal["info", "warning", "critical"] = "warning",
        summary: str | None = None,
    ) -> None:
        """Tells the job's people when a condition, such as "isnan(val_loss)", has held for lasting seconds.

        It reads what log and metrics report, what an instrumented Trainer logs, and what the job prints.
        The service checks it, and its refusal is a warning.
        """
        with self._warner.shield("add a rule"):
            options = [f"rule.{name}={when}", f"rule.{name}.severity={severity}"]
            options.append(f"rule.{name}.for={_duration(lasting) if lasting else '0s'}")
            options.append(f"rule.{name}.summary={summary or ''}")
            self._steps.wanted |= {metric_name(word) for word in re.findall(r"\w+", when)}
            self.choose(*options)

    def _forward(self, logged: Mapping[str, Any] | None) -> None:
        """Reports those of a Trainer's metrics that the run's rules read."""
        if self._steps.wanted and logged:
            self.metrics({n: v for n, v in logged.items() if self._steps.wants(n) and not is_signal(n)})

    @contextlib.contextmanager
    def phase(self, name: Literal["startup", "eval", "checkpoint"]) -> Iterator[None]:
        """Marks a stretch that makes no steps. It has its own time limit, and is left out of the step time."""
        self._enter(name)
        try:
            yield
        finally:
            self._leave()

    def timed(self, loader: Iterable[_T]) -> Iterable[_T]:
        """Wraps a data loader, and reports the time spent waiting for it as data_wait_seconds."""
        return _TimedLoader(loader, self._steps)

    def instrument(self, target: _T) -> _T:
        """Instruments a DDP or FSDP model, or a Hugging Face or Lightning Trainer, and returns it.

        A Trainer then logs its own steps. A model adds compute_seconds and allreduce_seconds to those you log.
        """
        with self._warner.shield(f"instrument a {type(target).__name__}"):
            found = _find_integration(target)
            if found is None:
                raise TypeError("it is neither a DDP or FSDP model nor a Trainer")
            module, inner = found
            if self._active and inner not in self._instrumented:
                self._instrumented.add(inner)
                importlib.import_module(module, __package__).instrument(self, inner)
        return target

    def subscribe(
        self,
        *,
        email: str | Iterable[str] | None = None,
        slack: str | Iterable[str] | None = None,
        severity: Literal["info", "warning", "critical"] = "warning",
        kinds: Iterable[str] | None = None,
        finished: bool = False,
    ) -> None:
        """Adds recipients to the job, to hear of these kinds (or all) from this severity up.

        With finished they are also told when the job ends or, if none is named, its owner is.
        """
        with self._warner.shield("subscribe"):
            filters: dict[str, Any] = {"severity": str(severity), "kinds": _texts(kinds)}
            if finished:
                filters["finished"] = True
            if finished and not email and not slack:
                self._request("Subscribe", **filters)
            self._change_recipients("Subscribe", email, slack, **filters)

    def unsubscribe(
        self,
        *,
        email: str | Iterable[str] | None = None,
        slack: str | Iterable[str] | None = None,
        finished: bool = False,
    ) -> None:
        """Removes recipients from the job. finished takes back what subscribe asked for the owner."""
        with self._warner.shield("unsubscribe"):
            if finished:
                self._request("Unsubscribe", finished=True)
            self._change_recipients("Unsubscribe", email, slack)

    def set_limits(
        self,
        *,
        min_silence: float | timedelta | None = None,
        startup: float | timedelta | None = None,
        eval: float | timedelta | None = None,
        checkpoint: float | timedelta | None = None,
        slowdown: float | None = None,
        ignore: Iterable[str] | None = None,
    ) -> None:
        """Sets this attempt's own thresholds. What is left out stays as it was.

        min_silence is the shortest silence that is a stall, and startup, eval and checkpoint are the longest
        that each phase may take, all in seconds. slowdown is the growth in step time that counts, such as 0.15.
        ignore lists the kinds that are not to be judged.
        """
        with self._warner.shield("set limits"):
            times = {"minSilence": min_silence, "startup": startup, "eval": eval, "checkpoint": checkpoint}
            limits = {name: _duration(limit) for name, limit in times.items() if limit is not None}
            growth = float(slowdown or 0)
            self._request("SetLimits", attempt=self._place.attempt, slowdown=growth, ignore=_texts(ignore), **limits)

    def choose(self, *options: str) -> None:
        """Gives the job options, for this attempt and those after it.

        Each is one key=value, as in a job's comment: "mute=gpu_idle", "on.training_stalled=requeue".
        If one is wrong, a warning says why and none is taken.
        """
        with self._warner.shield("choose"):
            self._request("Choose", attempt=self._place.attempt, options=_texts(options))

    def finish(self, timeout: float = _FINISH_SECONDS) -> None:
        """Says that this rank is done, and waits at most timeout seconds for what is left to be sent."""
        self._finished = True
        self._quiet.set()
        # In a finally block, only the exit will show whether the exception that is on its way was a crash.
        if sys.exc_info()[1] is None:
            self._close(timeout, "heartbeat", {"phase": "done"})

    def _start(self) -> None:
        if not self._id:
            self._warner.once("unreachable", "this process is in no job, so nothing is reported: set JOBWATCH_JOB")
            return
        with self._warner.shield("start"):
            self._sender.start()
            self._active = True
            if self._place.rank == 0 and setting("JOBWATCH_OPTIONS"):
                self._request("Choose", attempt=self._place.attempt, environment=setting("JOBWATCH_OPTIONS"))
            threading.Thread(target=self._beat, name="jobwatch-heartbeat", daemon=True).start()

    def _disown(self) -> None:
        self._active, self._disowned = False, True

    def _fail(self, error: BaseException) -> None:
        with self._warner.shield("report an exception"):
            self._close(_FINISH_SECONDS, "error", _failures.failure(error))

    def _exit(self, *, failed: bool) -> None:
        # A script that only subscribed has finished nothing.
        done = not failed and (self._stepped or self._finished)
        self._close(_FINISH_SECONDS, "heartbeat", {"phase": "done"} if done else None)

    def _close(self, timeout: float, what: str, last_word: Message | None) -> None:
        if not self._active:
            return
        self._active = False
        self._quiet.set()
        with self._warner.shield("finish"):
            deadline = time.monotonic() + timeout
            self._steps.close(deadline - timeout / 2)
            if last_word is not None:
                self._sender.add(time.time(), what, last_word)
            self._sender.close(deadline)

    def _plan(self, steps: float) -> None:
        with self._warner.shield("take the planned steps"):
            self._planned_steps = int(steps) if 0 < steps < 1 << 63 else 0

    def _instrument_if_distributed(self, model: Any) -> None:
        if _find_integration(model) is not None:
            self.instrument(model)

    def _begin_training(self, loss: object) -> None:
        self._base_phase, self._stepped = "train", True
        self._trainer_thread, self._last_log = threading.get_ident(), time.monotonic()
        with self._warner.shield("identify the GPU"):
            self._place.ask_torch_for_device(loss)

    def _rest(self, phase: str) -> None:
        """Sets the phase that holds until the next step."""
        self._base_phase = phase
        self._announce()

    def _enter(self, phase: str) -> None:
        if phase not in ("startup", "train", "eval", "checkpoint"):
            self._warner.once("phase", f"the phase {phase!r} counts as eval: use startup, eval or checkpoint")
            phase = "eval"
        self._phases.append(phase)
        self._announce()

    def _leave(self) -> None:
        del self._phases[-1:]
        self._announce()

    def _phase(self) -> str:
        return (self._phases[-1:] or [self._base_phase])[0]

    def _announce(self) -> None:
        phase = self._phase()
        self._steps.pause(bool(self._phases) and phase != "train")
        if self._active:
            self._sender.add(time.time(), "heartbeat", {"phase": phase})

    def _beat(self) -> None:
        overdue_beats, clocks = 0, (0.0, 0.0)
        while not self._quiet.wait(INTERVAL):
            with self._warner.shield("send a heartbeat"):
                now = time.time()
                heartbeat: Message = {"phase": self._phase()}
                overdue = time.monotonic() - self._last_log > max(self._patience, INTERVAL)
                overdue_beats = overdue_beats + 1 if overdue and heartbeat["phase"] != "done" else 0
                if overdue_beats % _BEATS_PER_STACK == 1:
                    heartbeat["stack"] = _failures.stack(self._trainer_thread)
                    (wall, cpu), clocks = clocks, (time.monotonic(), time.process_time())
                    if overdue_beats > 1:
                        heartbeat["cpuCores"] = (clocks[1] - cpu) / (clocks[0] - wall)
                if not self._quiet.is_set() and (self._stepped or not is_awaiting_ranks(self._trainer_thread)):
                    self._sender.add(now, "heartbeat", heartbeat)

    def _describe(self) -> Message:
        place = self._place
        place.ask_torch_for_rank()
        who = {"attempt": place.attempt, "rank": operator.index(place.rank), "node": place.node, "device": place.device}
        return {**self._address, **who, "plannedSteps": self._planned_steps}

    def _change_recipients(
        self, method: str, email: str | Iterable[str] | None, slack: str | Iterable[str] | None, **filters: Any
    ) -> None:
        # One request each, so that a wrong address costs the others nothing.
        for channel, addresses in (("email", email), ("slack", slack)):
            for address in _texts(addresses):
                self._request(method, recipients=[{"channel": channel, "to": address}], **filters)

    def _request(self, method: str, **fields: Any) -> None:
        if self._active:
            self._sender.request(method, {**self._address, **fields})


class _TimedLoader(Generic[_T]):
    """Stands in for the loader: it can be iterated again, and has the loader's length and attributes."""

    def __init__(self, loader: Iterable[_T], steps: Steps) -> None:
        self._loader, self._steps = loader, steps

    def __iter__(self) -> Iterator[_T]:
        began = time.perf_counter()
        for batch in self._loader:
            self._steps.waited(DATA, time.perf_counter() - began)
            yield batch
            began = time.perf_counter()

    def __len__(self) -> int:
        return len(cast(Sized, self._loader))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


def _find_integration(target: Any) -> tuple[str, Any] | None:
    """Finds what to instrument, and the module that does. It may be inside a model, as after torch.compile."""
    torch = sys.modules.get("torch")
    for part in target.modules() if torch is not None and isinstance(target, torch.nn.Module) else (target,):
        for cls in type(part).__mro__:
            if module := _INTEGRATIONS.get((cls.__module__.partition(".")[0], cls.__name__)):
                return module, part
    return None


def _texts(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else [str(text) for text in texts or ()]


def _duration(limit: float | timedelta) -> str:
    seconds = limit.total_seconds() if isinstance(limit, timedelta) else float(limit)
    if not 0 < seconds < math.inf:
        raise ValueError(f"{limit} is not a time in seconds")
    return f"{seconds:.6f}s"
