"""Turns the calls of run.log into timed steps."""

from __future__ import annotations

import functools
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from ._sender import CAPACITY, Sender
from ._tensors import Reading, capture, read, spare_cuda_graphs
from ._warn import Warner

# A rank that never logs must not collect timings for ever. FSDP makes several for each layer and micro-batch.
_MAX_WAITS = 32768
ALLREDUCE, DATA, OTHER_RANKS = "allreduce_seconds", "data_wait_seconds", "other ranks"
_NAMES = ("loss", "grad_norm", "step_seconds", "compute_seconds", ALLREDUCE, DATA, "batch_size", "step_skipped")
_LISTED_NAMES = ", ".join(_NAMES)
# The most of a job's own metrics that the service takes at once, and the longest name.
_MAX_METRICS, _MAX_NAME = 32, 64

_Waits = list[tuple[str, Reading]]


class Steps:
    """A step whose values are still on a device counts as made when they arrive, as the host runs ahead."""

    def __init__(self, sender: Sender, warner: Warner) -> None:
        self._sender, self._warner = sender, warner
        self._waits: deque[tuple[str, Reading]] = deque(maxlen=_MAX_WAITS)
        self._late: queue.SimpleQueue[tuple[Reading | None, dict[str, Any], _Waits] | None] = queue.SimpleQueue()
        self._reader: threading.Thread | None = None
        # The time spent in pauses, and when the present one began. One tuple, so that threads see it whole.
        self._pauses: tuple[float, float | None] = (0.0, None)
        self._logged: Reading = -1
        # The words in the conditions of the run's rules. Of the names that are no signals, a step takes only these.
        self.wanted: frozenset[str] = frozenset()
        self._last: tuple[int, float] | None = None

    def clock(self) -> float:
        total, since = self._pauses
        return (time.perf_counter() if since is None else since) - total

    def pause(self, paused: bool) -> None:
        """Stops or restarts the clock."""
        total, since = self._pauses
        if paused and since is None:
            self._pauses = total, time.perf_counter()
        elif not paused and since is not None:
            self._pauses = total + time.perf_counter() - since, None

    def waited(self, for_what: str, seconds: Reading) -> None:
        if self._pauses[1] is None:
            self._waits.append((for_what, seconds))

    def add(self, step: Any, given: dict[str, Any]) -> None:
        number = step if type(step) is int else capture(step)
        late = self._reader is not None or callable(number)
        values: dict[str, Any] = {}
        for name, value in given.items():
            if name not in _NAMES and not self.wants(name):
                advice = f"it takes {_LISTED_NAMES}, and what run.rule reads. For other rules, use run.metrics"
                self._warner.once(f"name {name}", f"run.log ignores {name!r}: {advice}")
            elif type(value) is float:
                values[name] = value
            elif value is not None:
                try:
                    values[name] = reading = capture(value)
                    late = late or callable(reading)
                except Exception as error:
                    self._warner.failed(f"read {name}", error)
        waits: _Waits = []
        if self._waits and number != self._logged:
            overflowed = len(self._waits) == _MAX_WAITS
            waits = [self._waits.popleft() for _ in range(len(self._waits))]
            waits = [] if overflowed else waits
            late = late or any(callable(seconds) for _, seconds in waits)
        self._logged = number
        self._queue(number, values, waits, late)

    def wants(self, name: str) -> bool:
        return bool(self.wanted) and metric_name(name) in self.wanted

    def add_metrics(self, given: Mapping[str, Any]) -> None:
        values: dict[str, Any] = {}
        for name in sorted(given, key=lambda name: not self.wants(name)):
            if len(values) == _MAX_METRICS or len(name) > _MAX_NAME:
                limits = f"at most {_MAX_METRICS} names, of at most {_MAX_NAME} characters"
                self._warner.once("metrics", f"run.metrics ignores {name!r}: it takes {limits}")
            elif is_signal(name):
                self._warner.once(f"name {name}", f"run.metrics ignores {name!r}: give it to run.log")
            elif given[name] is not None:
                with self._warner.shield(f"read {name}"):
                    values[name] = capture(given[name])
        if values:
            self._queue(None, values, [], self._reader is not None or any(map(callable, values.values())))

    def _queue(self, number: Reading | None, values: dict[str, Any], waits: _Waits, late: bool) -> None:
        """Takes a step or, with no number, some metrics."""
        if not late:
            self._complete(number, values, waits)
        elif self._late.qsize() >= CAPACITY:
            self._sender.dropped += 1
        else:
            if self._reader is None:
                reader = threading.Thread(target=self._read_late, name="jobwatch-reader", daemon=True)
                reader.start()
                self._reader = reader
            self._late.put((number, values, waits))

    def close(self, deadline: float) -> None:
        if self._reader is not None:
            self._late.put(None)
            self._reader.join(max(0.0, deadline - time.monotonic()))

    def _read_late(self) -> None:
        spare_cuda_graphs()
        while (step := self._late.get()) is not None:
            number, readings, waits = step
            values = {}
            for name, reading in readings.items():
                with self._warner.shield(f"read {name}"):
                    values[name] = read(reading)
            with self._warner.shield("log a step"):
                waited = [(what, read(seconds)) for what, seconds in waits]
                self._complete(None if number is None else read(number), values, waited)

    def _complete(self, step: Any, values: dict[str, float], waits: list[tuple[str, Any]]) -> None:
        if step is None:
            self._sender.add(time.time(), "metrics", {"values": values})
            return
        number = int(step)
        if not 0 <= number < 1 << 63:
            raise ValueError(f"{number} is not a step's number")
        now, last = self.clock(), self._last
        if last is None or number != last[0]:
            self._last = number, now
        if last is not None and number > last[0]:
            stride = number - last[0]
            if now > last[1]:
                values.setdefault("step_seconds", (now - last[1]) / stride)
            if waits:
                _add_waits(values, waits, stride)
        self._sender.add(time.time(), "step", {"number": number, "values": values})


@functools.lru_cache(maxsize=1024)
def metric_name(written: str) -> str:
    """Returns a name as rules write it: "Eval/Loss" is eval_loss."""
    return "_".join(re.findall("[a-z0-9]+", written.lower()))


def is_signal(name: str) -> bool:
    return metric_name(name) in _NAMES


def _add_waits(values: dict[str, float], waits: list[tuple[str, float]], stride: int) -> None:
    totals: dict[str, float] = {}
    for what, seconds in waits:
        totals[what] = totals.get(what, 0.0) + seconds / stride
    # Without the time in AllReduce, a rank's own work cannot be told from its wait for the others.
    if ALLREDUCE in totals and (own := values.get("step_seconds", 0.0) - sum(totals.values())) > 0:
        values.setdefault("compute_seconds", own)
    for name in (ALLREDUCE, DATA):
        if name in totals:
            values.setdefault(name, totals[name])
