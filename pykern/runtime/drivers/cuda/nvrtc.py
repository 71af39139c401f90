"""NVIDIA's compiler as a library. It needs no GPU.

cuda-bindings loads only the NVRTC of its own major version, which PyTorch's pins choose. But it is the driver that
decides: it runs no code from a later major version than its own.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pykern.errors import CompileError, LaunchError

# Where NVIDIA's wheels put each major version, newest first. PyTorch for Windows carries its own.
_IN_WHEELS = {
    13: (
        "nvidia/cu13/lib/libnvrtc.so.13",
        "nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll",
        "torch/lib/nvrtc64_130_0.dll",
    ),
    12: (
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
        "torch/lib/nvrtc64_120_0.dll",
    ),
}
NEWEST, OLDEST = max(_IN_WHEELS), min(_IN_WHEELS)
_ERROR_COMPILATION = 6


class Nvrtc:
    def __init__(self, path: Path) -> None:
        self._library = library = ctypes.CDLL(str(path))
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        self._name = str(path)
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._check(library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor)))
        self.version = major.value, minor.value
        self._name = f"NVRTC {major.value}.{minor.value} ({path})"
        self._check(library.nvrtcGetNumSupportedArchs(ctypes.byref(count)))
        generations = (ctypes.c_int * count.value)()
        self._check(library.nvrtcGetSupportedArchs(generations))
        self.generations = tuple(generations)

    def __str__(self) -> str:
        return self._name

    def compile(self, text: str, name: str, architecture: str) -> bytes:
        """Machine code for an `architecture` such as "sm_86", or PTX for one such as "compute_86"."""
        library, program, file = self._library, ctypes.c_void_p(), f"{name}.cu".encode()
        self._check(library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), file, 0, None, None))
        try:
            options = (ctypes.c_char_p * 2)(f"-arch={architecture}".encode(), b"-w")
            if status := library.nvrtcCompileProgram(program, len(options), options):
                log = "\n" + self._output(program, "ProgramLog").decode(errors="replace").rstrip("\0\n")
                if status == _ERROR_COMPILATION:
                    raise CompileError(
                        f"{self} rejected the code for {name}:{log}",
                        "This is a bug in pykern. Please report it with the kernel's source.",
                    )
                self._check(status, log)
            return self._output(program, "CUBIN" if architecture.startswith("sm_") else "PTX")
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self._check(self._library[f"nvrtcGet{kind}Size"](program, ctypes.byref(size)))
        data = ctypes.create_string_buffer(size.value)
        self._check(self._library[f"nvrtcGet{kind}"](program, data))
        return data.raw

    def _check(self, status: int, log: str = "") -> None:
        if status:
            cause = self._library.nvrtcGetErrorString(status).decode()
            raise LaunchError(f"{self} is broken: {cause}{log}", "Reinstall it, or use device='opencl'.")


@cache
def for_driver(major: int) -> Nvrtc:
    """The newest NVRTC here whose code a driver for CUDA `major` runs."""
    remedy = f"pip install 'pykern-dsl[{'cuda' if major >= NEWEST else f'cuda{major}'}]'"
    passed_over = ""
    try:
        for path in _candidates(major):
            found = Nvrtc(path)
            if OLDEST <= found.version[0] <= major:
                return found
            passed_over = f", and cannot use {found}"
    except (OSError, AttributeError, RuntimeError) as error:
        raise LaunchError(f"NVRTC could not be loaded: {error}", f"Reinstall it: {remedy}") from None
    raise LaunchError(
        f"NVIDIA's driver for CUDA {major} needs NVRTC {min(major, NEWEST)}{passed_over}", remedy
    )


def _candidates(major: int) -> Iterator[Path]:
    places = (place for version, places in _IN_WHEELS.items() if version <= major for place in places)
    for path in filter(
        Path.exists, (Path(folder, place).absolute() for place in places for folder in sys.path)
    ):
        # Some of the wheels do not find their own second half unless it is loaded already.
        for builtins in path.parent.glob("*nvrtc-builtins*"):
            if ".alt." not in builtins.name:
                ctypes.CDLL(str(builtins))
        yield path

    from cuda import pathfinder

    try:
        toolkit = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path  # conda's, or the system's
    except pathfinder.DynamicLibNotFoundError:
        return
    yield Path(str(toolkit))
