"""The CUDA driver, on NVIDIA's cuda-bindings and NVRTC."""

from __future__ import annotations

import ctypes
import sys

from pykern.errors import LaunchError
from pykern.runtime.driver import Device

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def discover() -> list[Device]:
    # The bindings are slow to import, so a machine without the driver never does.
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        raise LaunchError(
            f"there is no CUDA device: NVIDIA's driver ({_LIBRARY}) is not installed",
            "On a machine with an NVIDIA GPU, install its driver, then: pip install 'pykern-dsl[cuda]'",
        ) from None
    try:
        from pykern.runtime.drivers.cuda.device import present_devices
    except ImportError as error:
        raise LaunchError(
            f"the device 'cuda' needs NVIDIA's Python packages: {error}", "pip install 'pykern-dsl[cuda]'"
        ) from None
    return present_devices()
