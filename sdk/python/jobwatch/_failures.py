"""Describes exceptions and stacks."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from ._client import Message

_MAX_FRAMES = 25
_MAX_CHARACTERS = 2000

# The first class with a phrase in the exception's name or message wins.
_CLASSES = (
    ("ecc", ("uncorrectable ECC error", "ECC_UNCORRECTABLE")),
    ("cuda_oom", ("CUDA out of memory", "HIP out of memory", "error: out of memory", "OutOfMemoryError")),
    ("cuda_oom", ("RESOURCE_EXHAUSTED", "ResourceExhaustedError", "_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY")),
    ("host_oom", ("MemoryError", "Cannot allocate memory", "can't allocate memory", "std::bad_alloc")),
    ("nccl_timeout", ("collective operation timeout", "Timed out waiting")),
    ("nccl_timeout", ("pass monitoredBarrier", "out in monitoredBarrier", "reached monitoredBarrier")),
    ("nccl_error", ("NCCL error", "NCCL communicator", "DistBackendError", "DistNetworkError", "gloo/transport")),
    ("cuda_error", ("CUDA error", "HIP error", "cuDNN error", "CUBLAS_STATUS_", "CUDNN_STATUS_", "CUDA_ERROR_")),
)


def failure(error: BaseException) -> Message:
    line = _clip(f"{type(error).__name__}: {error}".rstrip(": "))
    kind = next((name for name, phrases in _CLASSES if any(phrase in line for phrase in phrases)), "exception")
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return {"class": "cancelled" if isinstance(error, KeyboardInterrupt) else kind, "text": f"{line}\n{_list(frames)}"}


def stack(thread: int) -> str:
    return _list(frames_of(thread))


def frames_of(thread: int) -> Iterable[tuple[FrameType, int]]:
    frame = sys._current_frames().get(thread)
    return () if frame is None else traceback.walk_stack(frame)


def _list(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Innermost first, so that a quote which is cut short keeps what matters. Reads no file: its mount may hang."""
    return _clip(
        "\n".join(
            f"{frame.f_code.co_name} ({frame.f_code.co_filename.rpartition('site-packages/')[2]}:{line})"
            for frame, line in itertools.islice(frames, _MAX_FRAMES)
        )
    )


def _clip(text: str) -> str:
    # A path that is not UTF-8 leaves lone surrogates, which the service would refuse.
    return text[:_MAX_CHARACTERS].encode(errors="replace").decode()
