import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import jobwatch
from fake_service import Service


@pytest.fixture(autouse=True)
def socket_path(monkeypatch):
    """Puts the test in job 42, with a socket on which nothing listens yet."""
    for name in list(os.environ):
        if name != "JOBWATCH_LAB" and any(part in name for part in ("JOBWATCH_", "SLURM", "PBS_", "RANK", "CUDA_")):
            monkeypatch.delenv(name)
    # pytest's own folders are too deep for a socket.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("JOBWATCH_SOCKET", folder + "/agent.sock")
        monkeypatch.setenv("JOBWATCH_JOB", "42")
        yield folder + "/agent.sock"
        if run := jobwatch._run._process.run:
            run.finish(timeout=0)


@pytest.fixture
def absent_service():
    service = Service()
    yield service
    service.close()


@pytest.fixture
def service(absent_service, socket_path):
    absent_service.listen(socket_path)
    return absent_service


@pytest.fixture
def warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "jobwatch"]


@pytest.fixture
def script(tmp_path):
    """Runs Python source in a process of its own."""

    def run(source, status=0, python=sys.executable):
        path = tmp_path / "train.py"
        path.write_text(textwrap.dedent(source))
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
        result = subprocess.run(
            [python, path], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, result.stderr
        return result

    return run
