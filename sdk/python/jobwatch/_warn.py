"""Turns the SDK's own trouble into warnings, so that none of it reaches the training loop."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator


class Warner:
    """Warns once about each topic."""

    def __init__(self) -> None:
        self.told: set[str] = set()

    def once(self, topic: str, text: str) -> None:
        if topic not in self.told:
            self.told.add(topic)
            with contextlib.suppress(Exception):
                logging.getLogger("jobwatch").warning("jobwatch: %s", text)

    @contextlib.contextmanager
    def shield(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed(doing, error)

    def failed(self, doing: str, error: Exception) -> None:
        self.once(doing, f"cannot {doing}: {error}")
