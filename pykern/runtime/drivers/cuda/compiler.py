"""CUDA source to machine code, with NVRTC. It needs no GPU."""

from __future__ import annotations

from functools import cache as once

from cuda.bindings import nvrtc

from pykern.compiler import cache
from pykern.errors import CompileError, LaunchError


@once
def _version() -> tuple[int, int]:
    try:
        return tuple(nvrtc.nvrtcVersion()[1:])
    except RuntimeError as error:
        raise LaunchError("the device 'cuda' needs NVRTC", "pip install 'pykern-dsl[cuda]'") from error


def _architecture(generation: int) -> str:
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    if generation < min(known):
        raise LaunchError(
            f"NVRTC {_version()[0]} no longer compiles for this GPU (sm_{generation})", "Use device='opencl'."
        )
    if generation not in known:  # the driver translates PTX for a GPU that is newer than NVRTC
        return f"compute_{max(number for number in known if number < generation)}"
    return "sm_90a" if generation == 90 else f"sm_{generation}"


def compiled(text: str, name: str, generation: int) -> bytes:
    """What the driver loads for the kernel `name` in `text`, from the disk cache if it is there."""
    key = cache.key("nvrtc", _version(), generation, text)
    return cache.remember(key, lambda: _compile(text, name, _architecture(generation)))


def _compile(text: str, name: str, architecture: str) -> bytes:
    program = nvrtc.nvrtcCreateProgram(text.encode(), f"{name}.cu".encode(), 0, [], [])[1]

    def output(kind: str) -> bytes:
        data = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{kind}")(program, data)
        return bytes(data)

    try:
        if nvrtc.nvrtcCompileProgram(program, 2, [f"-arch={architecture}".encode(), b"-w"])[0]:
            raise CompileError(
                f"NVRTC rejected the code for {name}, which is a bug in pykern",
                "Please report it with the kernel's source. NVRTC's log is this error's cause.",
            ) from RuntimeError(output("ProgramLog").decode(errors="replace").rstrip("\0"))
        return output("CUBIN" if architecture.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
