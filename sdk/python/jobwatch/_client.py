"""Speaks the Connect protocol, as JSON over HTTP/1.1, to an agent's socket or a server."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import ssl
import struct
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from ._place import setting

Message = dict[str, Any]

_DEFAULT_SOCKET = "/run/jobwatch/agent.sock"
_SERVICE = "/jobwatch.v1.JobService/"
_MAX_ANSWER_BYTES = 64 << 20
_ENVELOPE = struct.Struct(">BI")
_END_OF_STREAM = 2
_CALL_TIMEOUT = 20.0
# The service keeps a stream alive every 15 s.
_STREAM_TIMEOUT = 60.0


class Error(Exception):
    """The service refused a call, or could not be reached."""

    code: str
    """A Connect code, such as "unavailable", "not_found", "unauthenticated" or "invalid_argument"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


class _SocketConnection(http.client.HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class Client:
    """Holds one connection, so it serves one thread. It uses no proxy and follows no redirect."""

    def __init__(self) -> None:
        chosen, server, self._token = setting("JOBWATCH_SOCKET"), setting("JOBWATCH_SERVER"), setting("JOBWATCH_TOKEN")
        self._socket = chosen or _DEFAULT_SOCKET
        if server and (not os.path.exists(self._socket) or (self._token and not chosen)):
            self._servers = [url.strip() for url in server.split(",")]
        else:
            self._servers = []
        self._ca_file = setting("JOBWATCH_CA_FILE") or None
        self._connection: http.client.HTTPConnection | None = None

    def call(self, method: str, request: Message) -> Message:
        # A connection that was kept may have been closed since, and the next server may be up.
        spare_tries = (self._connection is not None) + len(self._servers[1:])
        while True:
            try:
                with self._as_errors():
                    response = self._post(method, "application/json", _encode(request), _CALL_TIMEOUT)
                    return _decode(response.read(_MAX_ANSWER_BYTES))
            except Error as error:
                if spare_tries == 0 or not isinstance(error.__cause__, ConnectionError):
                    raise
                spare_tries -= 1

    def stream(self, method: str, request: Message) -> Iterator[Message]:
        body = _encode(request)
        with self._as_errors(), contextlib.closing(self):
            response = self._post(
                method, "application/connect+json", _ENVELOPE.pack(0, len(body)) + body, _STREAM_TIMEOUT
            )
            while True:
                flags, length = _ENVELOPE.unpack(response.read(_ENVELOPE.size))
                message = _decode(response.read(min(length, _MAX_ANSWER_BYTES)))
                if not flags & _END_OF_STREAM:
                    yield message
                elif "error" in message:
                    raise _refusal(message["error"])
                else:
                    return

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _post(self, method: str, content_type: str, body: bytes, timeout: float) -> http.client.HTTPResponse:
        self._connection = self._connection or self._connect(timeout)
        headers, prefix = {"Content-Type": content_type, "Connect-Protocol-Version": "1"}, ""
        if self._servers:
            prefix = urlsplit(self._servers[0]).path.rstrip("/")
            if not (self._token.isascii() and self._token.isprintable()):
                raise Error("unauthenticated", "JOBWATCH_TOKEN holds characters that no token has")
            if self._token:
                headers["Authorization"] = "Bearer " + self._token
        self._connection.request("POST", prefix + _SERVICE + method, body, headers)
        response = self._connection.getresponse()
        if response.status == http.client.OK:
            return response
        with contextlib.suppress(ValueError, KeyError):
            raise _refusal(_decode(response.read(_MAX_ANSWER_BYTES)))
        raise http.client.HTTPException(f"HTTP {response.status} {response.reason}")

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        if not self._servers:
            return _SocketConnection(self._socket, timeout)
        url = urlsplit(self._servers[0])
        if url.scheme == "http" and url.hostname:
            return http.client.HTTPConnection(url.hostname, url.port or 80, timeout=timeout)
        if url.scheme == "https" and url.hostname:
            context = ssl.create_default_context(cafile=self._ca_file)
            return http.client.HTTPSConnection(url.hostname, url.port or 443, timeout=timeout, context=context)
        raise Error("invalid_argument", "JOBWATCH_SERVER must start with http:// or https://")

    @contextlib.contextmanager
    def _as_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, struct.error, http.client.HTTPException) as error:
            self.close()
            if not self._servers:
                advice = "without an agent, set JOBWATCH_SERVER and JOBWATCH_TOKEN"
                raise Error("unavailable", f"cannot reach the agent at {self._socket} ({error}): {advice}") from error
            self._servers.append(self._servers.pop(0))
            advice = ": set JOBWATCH_CA_FILE" if isinstance(error, ssl.SSLCertVerificationError) else ""
            raise Error("unavailable", f"cannot reach {self._servers[-1]} ({error}){advice}") from error


def _encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def _decode(body: bytes) -> Message:
    message = json.loads(body)
    if not isinstance(message, dict):
        raise ValueError("the answer is not jobwatch's")
    return message


def _refusal(error: Message) -> Error:
    return Error(str(error["code"]), str(error.get("message", error["code"])))
