"""Reads a job's incidents."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime, timezone

from ._client import Client, Error, Message
from ._place import current_job, setting

_LASTING = ("invalid_argument", "permission_denied", "unauthenticated")
_RECONNECT_SECONDS = 1.0
# How long the scheduler may take to report a job.
DISCOVERY_SECONDS = 60.0


@dataclass(frozen=True)
class Finding:
    """One detector's verdict on one device, rank or job. Text that does not apply is empty."""

    kind: str
    severity: str
    summary: str
    quote: str
    job: str
    rank: int | None
    node: str
    device: str
    onset: datetime | None
    detected: datetime | None
    ended: datetime | None


@dataclass(frozen=True)
class Incident:
    """The findings that share a cause."""

    id: str
    state: str
    """Either "open" or "resolved"."""
    severity: str
    title: str
    opened: datetime | None
    resolved: datetime | None
    cause: Finding
    """The finding that probably explains the rest."""
    findings: tuple[Finding, ...]
    gpu_hours_lost: float
    runbook: str


class Job:
    """A job to read about, by default the one that this process runs in. It reports nothing."""

    def __init__(self, job: str | int | None = None) -> None:
        self._id = current_job() if job is None else str(job)
        self._address: Message = {"cluster": setting("JOBWATCH_CLUSTER"), "job": self._id}

    def incidents(self, *, only_open: bool = False) -> list[Incident]:
        """Lists the job's incidents in the order opened. Waits for the service, and raises Error."""
        with contextlib.closing(Client()) as client:
            answer = client.call("ListIncidents", {**self._named(), "onlyOpen": only_open})
        return [_incident(message) for message in answer.get("incidents", ())]

    def stream_incidents(self) -> Generator[Incident, None, None]:
        """Yields each incident, and again whenever it changes, without end.

        It rides out outages. It raises Error when it is refused, or the job stays unknown for a minute.
        """
        client, request = Client(), self._named()
        seen: dict[str, Incident] = {}
        known = time.monotonic()
        while True:
            try:
                for message in client.stream("WatchIncidents", request):
                    if "incident" in message:
                        incident = _incident(message["incident"])
                        if seen.get(incident.id) != incident:
                            seen[incident.id] = incident
                            yield incident
            except Error as error:
                if error.code != "not_found":
                    known = time.monotonic()
                if error.code in _LASTING or time.monotonic() - known > DISCOVERY_SECONDS:
                    raise
            time.sleep(_RECONNECT_SECONDS)

    def _named(self) -> Message:
        if not self._id:
            raise Error("invalid_argument", "this process is in no job: name one, or set JOBWATCH_JOB")
        return self._address


def _incident(message: Message) -> Incident:
    return Incident(
        **{key: message.get(key, "") for key in ("id", "state", "severity", "title", "runbook")},
        opened=_time(message.get("opened")),
        resolved=_time(message.get("resolved")),
        cause=_finding(message.get("cause", {})),
        findings=tuple(map(_finding, message.get("findings", ()))),
        gpu_hours_lost=float(message.get("gpuHoursLost", 0)),
    )


def _finding(message: Message) -> Finding:
    return Finding(
        **{key: message.get(key, "") for key in ("kind", "severity", "summary", "quote", "job", "node", "device")},
        rank=message.get("rank"),
        onset=_time(message.get("onset")),
        detected=_time(message.get("detected")),
        ended=_time(message.get("ended")),
    )


def _time(text: str | None) -> datetime | None:
    if not text:
        return None
    # Before Python 3.11, fromisoformat reads neither the Z nor nanoseconds.
    seconds, _, fraction = text.rstrip("Z").partition(".")
    return datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}").replace(tzinfo=timezone.utc)
