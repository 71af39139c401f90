"""The OpenCL driver, on pyopencl."""

from __future__ import annotations

from pykern.runtime.driver import Device, Unused
from pykern.runtime.drivers.opencl import loader


def discover() -> list[Device | Unused]:
    loader.load()

    from pykern.runtime.drivers.opencl.discovery import survey

    return survey()
