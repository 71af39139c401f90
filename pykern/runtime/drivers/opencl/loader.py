"""Loads OpenCL, and shows its loader the runtime that pip has installed."""

from __future__ import annotations

import contextlib
import os
import platform
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from pykern.errors import LaunchError


def advice() -> str:
    """How to get an OpenCL device."""
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        command = "pip install --upgrade pyopencl intel-opencl-rt intel-cmplr-lib-rt"
        return f"Install your GPU's OpenCL driver, or for the CPU: {command}"
    return "Install your GPU's OpenCL driver, or use device='cpu'."


def load() -> None:
    try:
        import pykern.runtime.drivers.opencl.library  # noqa: F401
    except (ImportError, OSError) as error:  # Windows has no OpenCL.dll until a driver brings one
        raise LaunchError(
            f"there is no OpenCL device: OpenCL could not be loaded: {error}", advice()
        ) from None


@contextlib.contextmanager
def runtime_from_pip() -> Iterator[Path | None]:
    """Intel's wheel registers itself with a placeholder for a path, so no loader would find it.

    It is left out where the user has chosen the drivers. The loader reads its settings at its first call.
    """
    paths = (Path(prefix, "lib", "libintelocl.so") for prefix in (sys.prefix, site.getuserbase()))
    is_chosen = "OCL_ICD_VENDORS" in os.environ or "OCL_ICD_FILENAMES" in os.environ
    if runtime := None if is_chosen else next(filter(Path.exists, paths), None):
        os.environ["OCL_ICD_FILENAMES"] = str(runtime)
    try:
        yield runtime
    finally:
        if runtime:
            del os.environ["OCL_ICD_FILENAMES"]
