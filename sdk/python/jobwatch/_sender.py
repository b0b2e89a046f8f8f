"""Holds what is owed to the service, and sends it from a thread of its own."""

from __future__ import annotations

import contextlib
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone

from ._client import Client, Error, Message
from ._job import DISCOVERY_SECONDS
from ._warn import Warner

CAPACITY = 20_000
INTERVAL = 1.0
_MAX_REQUESTS = 1000
_BATCH = 500
# The rest between the batches of a backlog leaves the interpreter to the training.
_REST = 0.05
_LONGEST_WAIT = 5.0
# The same request would be refused again. All else is retried.
_REJECTED = ("invalid_argument", "permission_denied")


class Sender:
    def __init__(self, describe: Callable[[], Message], warner: Warner) -> None:
        self.dropped = 0
        self._describe, self._warner = describe, warner
        self._client = Client()
        # Appending to a deque needs no lock, so the training thread can never wait for this one.
        self._progress: deque[tuple[float, str, Message]] = deque(maxlen=CAPACITY)
        self._requests: deque[tuple[str, Message]] = deque()
        self._batch: list[Message] = []
        self._began = time.monotonic()
        self._reached = False
        self._deadline = math.inf
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._work, name="jobwatch-sender", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def add(self, when: float, what: str, body: Message) -> None:
        """Queues a "step", "heartbeat", "error" or "metrics". A full buffer loses its oldest."""
        if len(self._progress) == CAPACITY:
            self.dropped += 1
        self._progress.append((when, what, body))

    def request(self, method: str, body: Message) -> None:
        """Queues a call. Calls are made in order."""
        if len(self._requests) >= _MAX_REQUESTS:
            raise OverflowError(f"{_MAX_REQUESTS} requests are waiting already")
        self._requests.append((method, body))

    def close(self, deadline: float) -> None:
        """Sends what is left, until a time on the monotonic clock."""
        self._deadline = deadline
        self._wake.set()
        self._thread.join(max(0.0, deadline - time.monotonic()))
        self.dropped += len(self._batch) + len(self._progress)
        # With nothing to talk to, one warning is enough.
        if (self.dropped or self._requests) and (self._reached or not self._warner.told):
            self._warner.once("lost", f"{self.dropped} reports and {len(self._requests)} requests were not delivered")

    def _work(self) -> None:
        wait, backoff = 0.0, INTERVAL
        with contextlib.closing(self._client):
            while time.monotonic() < self._deadline:
                self._wake.wait(wait)
                self._wake.clear()
                closing = self._deadline < math.inf
                failure = self._try(self._send_request) if self._requests else None
                failure = self._try(self._send_batch) or failure
                if failure is None:
                    backlog = self._requests or len(self._progress) >= (1 if closing else _BATCH)
                    if closing and not backlog:
                        return
                    wait, backoff = (0 if closing else _REST) if backlog else INTERVAL, INTERVAL
                elif closing and isinstance(failure.__cause__, (FileNotFoundError, ConnectionRefusedError)):
                    return  # Nobody is listening, so the exit need not wait.
                else:
                    # Ranks must not all come back at once. The system's generator leaves the job's seed alone.
                    wait = INTERVAL / 2 if closing else backoff * random.SystemRandom().uniform(0.5, 1)
                    backoff = min(2 * backoff, _LONGEST_WAIT)

    def _try(self, send: Callable[[], None]) -> Exception | None:
        try:
            send()
        except Exception as error:
            early = time.monotonic() - self._began < DISCOVERY_SECONDS
            if not (early and isinstance(error, Error) and error.code == "not_found"):
                self._warner.once("unreachable", f"{error}. Training goes on, and reports resume by themselves.")
            return error
        return None

    def _send_request(self) -> None:
        self._call(*self._requests[0])
        self._requests.popleft()

    def _send_batch(self) -> None:
        for _ in range(min(_BATCH - len(self._batch), len(self._progress))):
            self._batch.append(_progress(*self._progress.popleft()))
        if self._batch:
            if not self._call("Report", {**self._describe(), "sent": _stamp(time.time()), "progress": self._batch}):
                self.dropped += len(self._batch)
            self._batch = []

    def _call(self, method: str, body: Message) -> bool:
        try:
            answer = self._client.call(method, body)
        except Error as error:
            if error.code not in _REJECTED:
                raise
            self._warner.once(str(error), f"{method} was refused: {error}")
            return False
        self._reached = True
        for refusal in answer.get("refused", ()):
            self._warner.once(refusal, refusal)
        return True


def _progress(when: float, what: str, body: Message) -> Message:
    values = body.get("values", {})
    for name, number in values.items():
        if not math.isfinite(number):
            values[name] = "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    return {"time": _stamp(when), what: body}


def _stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()
