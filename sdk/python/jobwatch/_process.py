"""Tells a run how its process forks and ends."""

from __future__ import annotations

import atexit
import os
import sys
from types import TracebackType
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from ._failures import frames_of


class _Reporter(Protocol):
    """What the process's hooks need of a run."""

    def _fail(self, error: BaseException) -> None: ...
    def _exit(self, *, failed: bool) -> None: ...
    def _disown(self) -> None: ...


_R = TypeVar("_R", bound=_Reporter)


class Process(Generic[_R]):
    """Holds the process's one run. Its hooks are installed once, and each calls the one that it replaced."""

    def __init__(self) -> None:
        self.run: _R | None = None
        self._hooked = False
        self._exit_failed = False

    def adopt(self, run: _R) -> None:
        self.run = run
        if self._hooked:
            return
        self._hooked = True
        self._next_excepthook, self._next_exit = sys.excepthook, sys.exit
        # Launchers such as Hydra catch an exception and exit with 1, which atexit cannot see.
        sys.excepthook, sys.exit = self._excepthook, self._exit
        atexit.register(self._at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _excepthook(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        self._next_excepthook(kind, error, trace)
        # At a prompt the process lives on.
        if self.run is not None and not hasattr(sys, "ps1"):
            self.run._fail(error)

    def _exit(self, status: Any = None, /) -> NoReturn:
        self._exit_failed = status not in (None, 0)
        self._next_exit(status)

    def _at_exit(self) -> None:
        if self.run is not None:
            self.run._exit(failed=self._exit_failed)

    def _forked(self) -> None:
        if self.run is not None:
            self.run._disown()
            self.run = None


def is_importing_worker() -> bool:
    """Whether this is a spawned worker, such as a data loader's, that is importing the main script again."""
    processes = sys.modules.get("multiprocessing")
    return processes is not None and getattr(processes.current_process(), "_inheriting", False)


def is_awaiting_ranks(thread: int) -> bool:
    """Whether the thread has spawned the real ranks and waits for them. Its heartbeats would pass for rank 0's."""
    return any(
        frame.f_code.co_name == "join" and frame.f_code.co_filename.endswith("torch/multiprocessing/spawn.py")
        for frame, _ in frames_of(thread)
    )
