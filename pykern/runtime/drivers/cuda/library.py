"""NVIDIA's driver as a C library, for what must not depend on the version of cuda-bindings."""

from __future__ import annotations

import ctypes
import sys
from functools import cache

NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@cache
def load() -> ctypes.CDLL:
    return ctypes.CDLL(NAME)


def version() -> tuple[int, int]:
    """The newest CUDA that the driver supports; (0, 0) if it does not say."""
    number = ctypes.c_int()
    load().cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def elapsed_time(start: int, end: int) -> tuple[int, float]:
    """A status, and the milliseconds between two events. cuda-bindings 13 uses a call that came with CUDA 12.8."""
    elapsed = ctypes.c_float()
    status = load().cuEventElapsedTime(ctypes.byref(elapsed), ctypes.c_void_p(start), ctypes.c_void_p(end))
    return status, elapsed.value
