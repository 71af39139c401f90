"""One kernel function of any MSL text, compiled and ready to run on the CPU."""

from __future__ import annotations

import ctypes
import math
import mmap
import threading
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_uint, c_uint64, c_void_p
from functools import cache
from typing import NamedTuple

import numpy as np

from pykern import locks
from pykern.errors import CheckError, CompileError, LaunchError
from pykern.runtime.drivers.metal.binding import MAX_BUFFERS, MAX_TEXTURES
from pykern.testing.metal_emu import toolchain
from pykern.testing.metal_emu.source import Source, TextureParameter

MAX_THREADS = 1024
MAX_THREADGROUP_BYTES = 32 * 1024

# The scheduler's number for each pixel type, and the lane types through which Metal lets a kernel see it.
_PIXELS = {"float32": (0, ("float",)), "float16": (1, ("half", "float")), "int32": (2, ("int",))}


class Texture(NamedTuple):
    # As in `ImageFormat`.
    kind: str
    # Of shape (depth or layers, height, width, channels). Rows may be padded.
    texels: np.ndarray


class _Range(ctypes.Structure):
    _fields_ = (("start", c_uint64), ("bytes", c_uint64))


class _Texture(ctypes.Structure):
    _fields_ = (
        ("start", c_uint64),
        ("row_bytes", c_uint64),
        ("size", c_uint * 3),
        ("channels", c_uint),
        ("format", c_uint),
    )


class _Dispatch(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("groups", c_uint * 3),
        ("group", c_uint * 3),
        ("buffers", _Range * MAX_BUFFERS),
        ("textures", _Texture * MAX_TEXTURES),
        ("image", _Range),
        ("threadgroup_memory", _Range),
        ("stacks", _Range),
        ("fault", c_char_p),
        ("fault_line", c_int),
        ("fault_thread", c_uint * 3),
    )


# The scheduler's state and a kernel's threadgroup arrays are static.
_lock = threading.Lock()
locks.hold_across_forks(_lock)


class Function:
    def __init__(self, text: str, name: str) -> None:
        source = Source(text)
        source.check()
        self.name, self._text = name, text
        self._entry = source.entry(name)
        self.max_threads = min(self._entry.max_threads or MAX_THREADS, MAX_THREADS)
        # If two threads each loaded a scheduler, kernels would link to one and be run by the other.
        with _lock:
            toolchain.scheduler()
        self._library = toolchain.compile_kernel(text, self._entry)
        start, threadgroup, end = (c_uint64 * 3).in_dll(self._library, "emulator_layout")
        self._image = _Range(start, end - start)
        # With no such memory, the linker leaves its start at the library's.
        self._threadgroup_memory = _Range(threadgroup, end - threadgroup if threadgroup > start else 0)
        if self._threadgroup_memory.bytes > MAX_THREADGROUP_BYTES:
            raise CompileError(
                f"{name} uses {self._threadgroup_memory.bytes} bytes of threadgroup memory, "
                f"and Metal allows {MAX_THREADGROUP_BYTES}"
            )

    def run(
        self,
        groups: Sequence[int],
        group: Sequence[int],
        buffers: Sequence[np.ndarray],
        textures: Sequence[Texture] = (),
    ) -> None:
        """Dispatches whole threadgroups. `buffers`, each contiguous, and `textures` are in binding order."""
        if not 0 < math.prod(group) <= self.max_threads:
            raise LaunchError(f"{self.name} runs 1 to {self.max_threads} threads a group, not {tuple(group)}")
        dispatch = _Dispatch(
            ctypes.cast(self._library.emulator_entry, c_void_p),
            tuple(groups),
            tuple(group),
            image=self._image,
            threadgroup_memory=self._threadgroup_memory,
        )
        for index in self._entry.buffers:
            if index >= len(buffers):
                raise LaunchError(f"{self.name} has nothing bound to [[buffer({index})]]")
            dispatch.buffers[index] = (buffers[index].ctypes.data, buffers[index].nbytes)
        for index, parameter in self._entry.textures.items():
            if index >= len(textures):
                raise LaunchError(f"{self.name} has nothing bound to [[texture({index})]]")
            dispatch.textures[index] = _bind_texture(textures[index], parameter)
        with _lock:
            dispatch.stacks = (_stacks().ctypes.data, _stacks().nbytes)
            toolchain.scheduler().emulator_run(ctypes.byref(dispatch))
        if dispatch.fault:
            raise CheckError(self._describe_fault(dispatch))

    def _describe_fault(self, dispatch: _Dispatch) -> str:
        message = f"{self.name} stopped at thread {tuple(dispatch.fault_thread)}: {dispatch.fault.decode()}"
        if line := dispatch.fault_line:
            message += f"\nMSL line {line}: " + "".join(self._text.split("\n")[line - 1 : line]).strip()
        return message


def _bind_texture(texture: Texture, parameter: TextureParameter) -> _Texture:
    texels = texture.texels
    format, scalars = _PIXELS[texels.dtype.name]
    if texture.kind != parameter.kind or parameter.scalar not in scalars:
        raise LaunchError(
            f"a {texture.kind} texture of {texels.dtype} is bound where the kernel takes "
            f"a {parameter.kind} texture of {parameter.scalar}"
        )
    return _Texture(texels.ctypes.data, texels.strides[1], texels.shape[2::-1], texels.shape[3], format)


@cache
def _stacks() -> np.ndarray:
    """Pages cost nothing until they are touched. The odd size spreads the stacks over the cache."""
    return np.frombuffer(
        mmap.mmap(-1, MAX_THREADS * (toolchain.STACK_BYTES + 320), mmap.MAP_PRIVATE), np.uint8
    )
