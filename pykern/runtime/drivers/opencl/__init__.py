"""The OpenCL driver, on pyopencl."""

from __future__ import annotations

from pykern.errors import LaunchError
from pykern.runtime.driver import Device
from pykern.runtime.drivers.opencl import loader


def discover() -> list[Device]:
    platforms = loader.platforms()

    from pykern.runtime.drivers.opencl.device import OpenCLDevice

    found = [OpenCLDevice(handle) for platform in platforms for handle in platform.get_devices()]
    if not found:
        raise LaunchError("there is no OpenCL device", loader.advice())
    # Platforms come in no useful order. A GPU with memory of its own is faster.
    found.sort(
        key=lambda device: (
            device.driver.is_simulator,
            not device.description.is_gpu,
            not device.vendor.is_discrete,
        )
    )
    for number, device in enumerate(found):
        device.name = f"opencl:{number}" if number else "opencl"
    return list(found)
