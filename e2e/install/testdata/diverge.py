"""A training run whose loss turns NaN. Its arguments are addresses to subscribe."""

import sys
import time

import jobwatch

run = jobwatch.init()
for address in sys.argv[1:]:
    run.subscribe(email=address)
for step in range(1, 41):
    run.log(step, loss=2.0 if step <= 30 else float("nan"))
    time.sleep(0.05)
run.finish(timeout=60)
