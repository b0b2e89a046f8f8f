"""A job with no framework that goes wrong in the way named, and ends once it has heard of that."""

import sys
import time

import jobwatch

fault, address = sys.argv[1:]
run = jobwatch.init()
run.subscribe(email=address)
if fault == "hang":
    run.set_limits(min_silence=3)
    run.set_limits(checkpoint=600)
for step in range(1, 30):
    time.sleep(0.1)
    run.log(step, loss=float("nan") if fault == "nan" and step > 20 else 2.0)
if fault == "crash":
    raise MemoryError("the batch does not fit")
with run.phase("train" if fault == "hang" else "eval"):
    incident = next(run.stream_incidents())
run.finish()
print("heard of", incident.cause.kind, "and listed", [i.id for i in run.incidents()] == [incident.id])
