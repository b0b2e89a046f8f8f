"""Report a training job's progress to jobwatch, and hear when it goes wrong.

    run = jobwatch.init()
    run.subscribe(email="me@example.org")
    for step, batch in enumerate(loader):
        run.log(step, loss=train(batch))
    run.finish()

Only reading incidents waits for the service or raises. Warnings go to the logger "jobwatch".
"""

from ._client import Error
from ._job import Finding, Incident, Job
from ._run import Run, init

__all__ = ["Error", "Finding", "Incident", "Job", "Run", "init"]
