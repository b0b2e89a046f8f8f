import ssl
import subprocess
from datetime import datetime, timezone

import pytest

import jobwatch
from fake_service import until
from jobwatch._sender import CAPACITY


@pytest.mark.parametrize("outage", ["slow", "proxy", "unavailable", "resource_exhausted", "not_found"])
def test_training_goes_on_and_reports_resume(service, warnings, outage):
    service.outage = outage
    run = jobwatch.init()
    run.subscribe(email="me@example.org")
    run.log(0, loss=1.0)
    until(lambda: service.tries >= (1 if outage == "slow" else 3))
    for step in range(1, 1200):
        run.log(step, loss=1.0)
    assert service.calls == []
    service.outage = None
    until(lambda: len(service.progress("step")) >= 1200)
    run.finish()
    assert [step["number"] for step in service.progress("step")] == list(range(1200))
    assert (len(service.bodies("Subscribe")), run.dropped) == (1, 0)
    assert len(warnings()) == (0 if outage in ("slow", "not_found") else 1)


def test_with_the_service_down_the_buffer_keeps_the_newest(absent_service, socket_path, warnings):
    run = jobwatch.init()
    total = CAPACITY + 2000
    for step in range(total):
        run.log(step)
    until(warnings)
    assert run.dropped >= 1000
    absent_service.listen(socket_path)
    run.finish(timeout=60)
    steps = absent_service.progress("step")
    assert steps[-1]["number"] == total - 1
    assert len(steps) < total <= len(steps) + run.dropped


def test_finish_gives_up_on_a_service_that_never_answers(service, warnings):
    service.outage = "slow"
    run = jobwatch.init()
    run.log(1)
    run.finish(timeout=0.2)
    assert run.dropped >= 2
    assert len(warnings()) == 1


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, "set JOBWATCH_SERVER"),
        ({"JOBWATCH_JOB": ""}, "set JOBWATCH_JOB"),
        ({"JOBWATCH_SERVER": "example"}, "must start with http"),
    ],
)
def test_with_nothing_to_talk_to_it_warns_once(monkeypatch, warnings, variables, advice):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    run = jobwatch.init()
    run.subscribe(email="me@example.org")
    with run.phase("eval"):
        run.log(1, loss=1.0)
    run.finish()
    (warning,) = warnings()
    assert advice in warning


def test_the_socket_gets_no_token_and_uses_no_proxy(service, monkeypatch):
    proxy = type(service)()
    monkeypatch.setenv("http_proxy", "http://{}:{}".format(*proxy.listen(("127.0.0.1", 0))))
    monkeypatch.setenv("JOBWATCH_TOKEN", "secret")
    jobwatch.init().finish()
    proxy.close()
    assert (proxy.tries, service.headers[0]["Authorization"]) == (0, None)


def test_https_needs_the_certificate_and_sends_the_token(absent_service, monkeypatch, tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=test -addext"
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    monkeypatch.setenv("JOBWATCH_SERVER", "https://{}:{}/".format(*absent_service.listen(("127.0.0.1", 0), tls)))
    monkeypatch.setenv("JOBWATCH_TOKEN", "secret\n")
    with pytest.raises(jobwatch.Error, match="set JOBWATCH_CA_FILE"):
        jobwatch.Job().incidents()
    monkeypatch.setenv("JOBWATCH_CA_FILE", str(tmp_path / "crt"))
    assert jobwatch.Job().incidents() == []
    assert absent_service.headers[0]["Authorization"] == "Bearer secret"


def test_incidents_are_typed_and_reading_them_reports_nothing(service):
    cause = {"kind": "straggler", "rank": 0, "onset": "2026-03-02T10:20:10.123456789Z"}
    service.incidents = [{"id": "a", "opened": "2026-03-02T10:20:40Z", "cause": cause, "findings": [cause, {}]}]
    (incident,) = jobwatch.Job(7).incidents(only_open=True)
    assert service.calls == [("ListIncidents", {"cluster": "", "job": "7", "onlyOpen": True})]
    assert incident.cause.onset == datetime(2026, 3, 2, 10, 20, 10, 123456, timezone.utc)
    assert (incident.opened.second, incident.resolved) == (40, None)
    assert [finding.rank for finding in incident.findings] == [0, None]


def test_a_stream_rides_out_breaks_and_repeats_nothing(service):
    opened, resolved = {"id": "a", "state": "open"}, {"id": "a", "state": "resolved"}
    service.streams = [([], "not_found"), ([opened, None], "unavailable"), ([opened, resolved], "unauthenticated")]
    stream = jobwatch.Job().stream_incidents()
    assert [next(stream).state, next(stream).state] == ["open", "resolved"]
    with pytest.raises(jobwatch.Error) as refusal:
        next(stream)
    assert refusal.value.code == "unauthenticated"
