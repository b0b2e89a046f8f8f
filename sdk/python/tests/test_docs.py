import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]


@pytest.mark.parametrize("heading", ["JAX", "Keras"])
def test_the_manuals_loop_runs(service, script, monkeypatch, heading):
    manual = (PACKAGE / "../../docs/sdks.md").read_text()
    source = re.search(rf"^### {heading}$.*?^```python\n(.*?)^```", manual, re.M | re.S)[1]
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert "jobwatch:" not in script(source, python=os.environ["JOBWATCH_LAB"] + "/jax/bin/python").stderr
    losses = service.values("loss")
    assert [step["number"] for step in service.progress("step")] == list(range(1, 41))
    assert losses[-1] < losses[0]
    assert {"eval", "done"} <= set(service.phases())


def test_the_wheel_is_typed_and_needs_nothing(tmp_path):
    shutil.copytree(PACKAGE / "jobwatch", tmp_path / "jobwatch")
    shutil.copy(PACKAGE / "pyproject.toml", tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/jobwatch-*-py3-none-any.whl")
    assert "jobwatch/py.typed" in zipfile.ZipFile(wheel).namelist()
    # -S hides every installed package.
    command = [sys.executable, "-S", "-c", "import jobwatch; jobwatch.init().finish()"]
    subprocess.run(command, cwd=wheel.parent, env={**os.environ, "PYTHONPATH": str(wheel)}, check=True)
