"""OpenCL's C API, for what pyopencl lacks or does too slowly."""

from __future__ import annotations

import ctypes
import sys
from pathlib import Path
from typing import Any

import pyopencl as cl

from pykern.errors import LaunchError

# The very loader that pyopencl is linked with, since handles pass between the two. Windows does not search a
# library's dependencies, and pyopencl's wheel brings a loader of its own there.
_LOADER = cl._cl.__file__
if sys.platform == "win32":
    _LOADER = str(next(Path(_LOADER).parents[1].glob("pyopencl.libs/opencl*.dll"), "OpenCL.dll"))
library = ctypes.CDLL(_LOADER)
# This call never waits, so it need not let go of the interpreter.
set_argument = ctypes.PyDLL(_LOADER).clSetKernelArg
library.clCreateKernel.restype = library.clCreateContext.restype = ctypes.c_void_p

_REMEDIES = {
    "OUT_OF_RESOURCES": "Use a smaller group, or fewer registers. An earlier kernel may have gone out of bounds.",
    "INVALID_WORK_GROUP_SIZE": "Use a smaller group.",
    "MEM_OBJECT_ALLOCATION_FAILURE": "Free some tensors, or use smaller ones.",
}


def check(status: int, action: str = "launch") -> None:
    if status:
        name = cl.status_code.to_string(status, "error %d")
        raise LaunchError(f"the OpenCL driver refused the {action}: {name}", _REMEDIES.get(name))


def device_numbers(device: Any, query: int, type: Any) -> tuple[int, ...]:
    """The answer to a query that pyopencl does not know: one or more numbers of the ctypes `type`."""
    handle, size, action = ctypes.c_void_p(device.int_ptr), ctypes.c_size_t(), f"query {query:#x}"
    check(library.clGetDeviceInfo(handle, query, ctypes.c_size_t(0), None, ctypes.byref(size)), action)
    answer = (type * (size.value // ctypes.sizeof(type)))()
    check(library.clGetDeviceInfo(handle, query, size, answer, None), action)
    return tuple(answer)


def open_context(device: Any) -> Any:
    """Unlike `cl.Context`, this lets other threads run meanwhile."""
    properties = (ctypes.c_ssize_t * 3)(cl.context_properties.PLATFORM, device.platform.int_ptr, 0)
    handle, status = ctypes.c_void_p(device.int_ptr), ctypes.c_int()
    context = library.clCreateContext(properties, 1, ctypes.byref(handle), None, None, ctypes.byref(status))
    check(status.value, f"context for {device.name.strip()}")
    return cl.Context.from_int_ptr(context, retain=False)
