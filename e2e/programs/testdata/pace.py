"""Stands in for a GPU: steps take a set time, however busy the host is."""

import time


class Pace:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.last = time.monotonic()

    def wait(self) -> None:
        time.sleep(max(0.0, self.last + self.seconds - time.monotonic()))
        self.last = time.monotonic()
