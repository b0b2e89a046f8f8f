"""Turns the SDK's own trouble into warnings, so that none of it reaches the training loop."""

from __future__ import annotations

import contextlib
import logging


class Warner:
    """Warns once about each topic."""

    def __init__(self) -> None:
        self.told: set[str] = set()

    def once(self, topic: str, text: str) -> None:
        if topic not in self.told:
            self.told.add(topic)
            with contextlib.suppress(Exception):
                logging.getLogger("jobwatch").warning("jobwatch: %s", text)

    def failed(self, doing: str, error: Exception) -> None:
        self.once(doing, f"cannot {doing}: {error}")

    def shield(self, doing: str) -> Shield:
        return Shield(self, doing)


class Shield:
    """A context in which an exception becomes a warning. It can be used again and again, at little cost."""

    def __init__(self, warner: Warner, doing: str) -> None:
        self._warner, self._doing = warner, doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if isinstance(error, Exception):
            self._warner.failed(self._doing, error)
        return isinstance(error, Exception)
