"""The OpenCL driver, on pyopencl."""

from __future__ import annotations

from pykern.errors import LaunchError
from pykern.runtime.driver import Device


def discover() -> list[Device]:
    import pyopencl as cl

    from pykern.runtime.drivers.opencl.device import OpenCLDevice

    found = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        try:
            found += [OpenCLDevice(handle) for handle in platform.get_devices()]
        except cl.Error:  # a driver whose hardware is absent
            continue
    if not found:
        raise LaunchError(
            "there is no OpenCL device",
            "Install your GPU's OpenCL driver, or for the CPU: pip install pocl-binary-distribution",
        )
    # Platforms come in no useful order. Oclgrind is a simulator, and a GPU with memory of its own is faster.
    found.sort(key=lambda device: (device.is_simulator, not device.description.is_gpu, device.is_integrated))
    for number, device in enumerate(found):
        device.name = f"opencl:{number}" if number else "opencl"
    return list(found)
