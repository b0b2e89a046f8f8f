"""A JobService that keeps what it is told. The real one is tested under e2e/sdk."""

import json
import socketserver
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler

STATUSES = {"not_found": 404, "unavailable": 503, "unauthenticated": 401, "resource_exhausted": 429}


class Service:
    def __init__(self):
        self.calls = []
        self.headers = []
        self.tries = 0
        # A Connect code, "slow", "proxy" or None.
        self.outage = None
        self.incidents = []
        # For each stream, its incidents and the code with which it ends.
        self.streams = []
        self._servers = []

    def listen(self, address, tls=None):
        kind = socketserver.ThreadingUnixStreamServer if isinstance(address, str) else socketserver.ThreadingTCPServer
        server = kind(address, Handler)
        server.daemon_threads, server.service = True, self
        server.handle_error = lambda *_: None  # Clients hang up.
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._servers.append(server)
        return server.server_address

    def close(self):
        self.outage = None
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def bodies(self, method):
        return [body for name, body in self.calls if name == method]

    def progress(self, what, rank=0):
        reports = (report for report in self.bodies("Report") if report["rank"] == rank)
        return [item[what] for report in reports for item in report["progress"] if what in item]

    def values(self, name, rank=0):
        return [step["values"].get(name) for step in self.progress("step", rank)]

    def phases(self, rank=0):
        """The phases in order, without repeats or the start-up, which a quick test may not have."""
        names = [beat["phase"] for beat in self.progress("heartbeat", rank) if beat["phase"] != "startup"]
        return [name for i, name in enumerate(names) if names[i - 1 : i] != [name]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        service, method = self.server.service, self.path.rpartition("/jobwatch.v1.JobService/")[2]
        body = self.rfile.read(int(self.headers["Content-Length"]))
        service.headers.append(self.headers)
        service.tries += 1
        while service.outage == "slow":
            time.sleep(0.01)
        if service.outage == "proxy":
            return self.answer(403, b"<html>Forbidden</html>")
        if service.outage:
            return self.refuse(STATUSES[service.outage], service.outage)
        if method == "WatchIncidents":
            incidents, code = service.streams.pop(0)
            messages = [(0, {"incident": i} if i else {}) for i in incidents] + [(2, {"error": {"code": code}})]
            frames = ((flags, json.dumps(message).encode()) for flags, message in messages)
            return self.answer(200, b"".join(struct.pack(">BI", flags, len(data)) + data for flags, data in frames))
        request = json.loads(body, parse_constant=lambda word: 1 / 0)  # JSON has no bare NaN.
        if any(to["channel"] == "email" and "@" not in to["to"] for to in request.get("recipients", ())):
            return self.refuse(400, "invalid_argument")
        service.calls.append((method, request))
        return self.answer(200, json.dumps({"incidents": service.incidents} if service.incidents else {}).encode())

    def refuse(self, status, code):
        self.answer(status, json.dumps({"code": code, "message": f"it is {code}"}).encode())

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
