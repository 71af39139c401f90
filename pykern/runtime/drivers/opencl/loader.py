"""Loads OpenCL, and shows its loader the runtime that pip has installed."""

from __future__ import annotations

import os
import platform
import site
import sys
from pathlib import Path
from typing import Any

from pykern.errors import LaunchError


def advice() -> str:
    """How to get an OpenCL device."""
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        command = "pip install --upgrade pyopencl intel-opencl-rt intel-cmplr-lib-rt"
        return f"Install your GPU's OpenCL driver, or for the CPU: {command}"
    return "Install your GPU's OpenCL driver, or use device='cpu'."


def _runtime_from_pip() -> Path | None:
    """Intel's wheel registers itself with a placeholder for a path, so no loader finds it."""
    paths = (Path(prefix, "lib", "libintelocl.so") for prefix in (sys.prefix, site.getuserbase()))
    return next((path for path in paths if path.exists()), None)


def platforms() -> list[Any]:
    try:
        import pyopencl as cl

        import pykern.runtime.drivers.opencl.library  # noqa: F401
    except (ImportError, OSError) as error:  # Windows has no OpenCL.dll until a driver brings one
        raise LaunchError(f"OpenCL could not be loaded: {error}", advice()) from None

    is_chosen = "OCL_ICD_VENDORS" in os.environ or "OCL_ICD_FILENAMES" in os.environ
    if runtime := None if is_chosen else _runtime_from_pip():
        os.environ["OCL_ICD_FILENAMES"] = str(runtime)
    try:
        # A driver that is registered twice is listed twice.
        return list({found.int_ptr: found for found in cl.get_platforms()}.values())
    except cl.Error as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return []
        raise LaunchError(f"OpenCL's loader failed: {error}", advice()) from None
    finally:
        if runtime:
            del os.environ["OCL_ICD_FILENAMES"]
