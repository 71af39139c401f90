"""The CUDA driver, on NVIDIA's cuda-bindings and NVRTC. Versions 12 and 13 of each will do."""

from __future__ import annotations

from pykern.errors import LaunchError
from pykern.runtime.driver import Device, Unused
from pykern.runtime.drivers.cuda import library

_OLDEST_DRIVER = 12


def discover() -> list[Device | Unused]:
    # The bindings are slow to import, so a machine without the driver never does.
    try:
        major, minor = library.version()
    except (OSError, AttributeError) as error:
        raise LaunchError(
            f"there is no CUDA device: NVIDIA's driver could not be loaded: {error}",
            "On a machine with an NVIDIA GPU, install its driver, then: pip install 'pykern-dsl[cuda]'",
        ) from None
    name = f"NVIDIA's driver for CUDA {major}.{minor}"
    if major < _OLDEST_DRIVER:
        remedy = "Update it to 525 or later, or use device='opencl'."
        return [Unused(name, f"'cuda' needs CUDA {_OLDEST_DRIVER} or later", remedy)]
    try:
        from pykern.runtime.drivers.cuda.device import present_devices
    except ImportError as error:
        extra = "cuda12" if major == 12 else "cuda"
        raise LaunchError(
            f"the device 'cuda' needs NVIDIA's Python packages: {error}", f"pip install 'pykern-dsl[{extra}]'"
        ) from None
    try:
        return present_devices(major)
    except LaunchError as error:
        return [Unused(name, error.message, error.remedy)]
    except RuntimeError as error:  # how the bindings report a function that the driver lacks
        return [Unused(name, f"cuda-bindings could not call it: {error}", "Reinstall the driver.")]
