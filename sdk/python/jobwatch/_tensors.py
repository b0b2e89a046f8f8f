"""Reads numbers out of tensors without making the training thread wait for a device."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import numbers
import sys
import time
from collections.abc import Callable
from typing import Any, Union

# A Reading that is a function may wait for a device, so only a background thread calls it.
Reading = Union[float, Callable[[], float]]


def capture(value: Any) -> Reading:
    """Keeps a scalar as it is now, and nothing of the graph that made it."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        plain = type(value) is torch.Tensor and value.is_cpu
        return float(value.item()) if plain else _capture_torch(value.detach())
    if isinstance(value, (numbers.Number, str)):
        return float(value)  # type: ignore[arg-type]  # A complex number is refused like any other wrong value.
    if type(value).__module__ == "numpy":
        return float(value.item())
    if not hasattr(value, "__float__"):
        raise TypeError(f"a {type(value).__name__} is not a number")
    # The arrays of JAX and TensorFlow never change, so they can be read later.
    return lambda: float(value.item() if hasattr(value, "item") else value)


def read(reading: Reading) -> float:
    return reading() if callable(reading) else reading


def _capture_torch(tensor: Any) -> Reading:
    if hasattr(tensor, "placements"):
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise ValueError("this rank has only a part of the DTensor: pass its full_tensor()")
        tensor = tensor.to_local()
    if tensor.numel() != 1:
        raise ValueError(f"the tensor has {tensor.numel()} elements, not one")
    if tensor.device.type == "cpu":
        return float(tensor)
    if tensor.device.type != "cuda":
        raise ValueError(f"a tensor on {tensor.device.type} cannot be read without waiting: pass a float")
    copy = tensor.to("cpu", non_blocking=True)
    copied = CudaMark(tensor.device)

    def wait() -> float:
        copied.wait()
        return float(copy)

    return wait


class CudaMark:
    """A point in the work that is queued on a GPU."""

    def __init__(self, device: Any) -> None:
        self._cuda, self._device = sys.modules["torch"].cuda, device
        if self._cuda.is_current_stream_capturing():
            raise RuntimeError("a CUDA graph is being captured")
        self._event = self._cuda.Event(enable_timing=True, blocking=True)
        self._event.record(self._cuda.current_stream(device))

    def wait(self) -> None:
        self._cuda.set_device(self._device)  # Or this thread would open a context on GPU 0.
        self._event.synchronize()

    def seconds_until(self, end: CudaMark) -> float:
        end.wait()
        return float(self._event.elapsed_time(end._event)) / 1000


def stopwatch(gpu: Any) -> Callable[[], Reading]:
    """Starts timing, and returns what stops it. NCCL only queues its work, so a GPU is timed by its own events."""
    if gpu is not None:
        mark = CudaMark(gpu)
        return lambda: functools.partial(mark.seconds_until, CudaMark(gpu))
    began = time.perf_counter()
    return lambda: time.perf_counter() - began


def spare_cuda_graphs() -> None:
    """Keeps this thread's waits from spoiling a CUDA graph that another thread is capturing."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        with contextlib.suppress(OSError, AttributeError):
            relaxed = ctypes.c_int(2)
            ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(relaxed))
