"""Tries each call on the job that the environment names, and says how it went."""

import jobwatch

run = jobwatch.init()
run.subscribe(email="stranger@example.org")
for step in range(10):
    run.log(step, loss=float("nan"))
run.finish(timeout=15)
try:
    seen = len(run.incidents())
except jobwatch.Error:
    seen = 0
print("all dropped:", run.dropped > 10, "seen:", seen)
