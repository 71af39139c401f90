"""Goes through OpenCL's platforms and devices. One that fails is reported, and does not hide the others."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from pykern.errors import LaunchError
from pykern.runtime.driver import Device, Unused
from pykern.runtime.drivers.opencl import loader
from pykern.runtime.drivers.opencl.description import objection
from pykern.runtime.drivers.opencl.device import OpenCLDevice, driver_name

_UPDATE = "Update its driver, or use another device."


def survey() -> list[Device | Unused]:
    found = list(_everything())
    usable = [device for device in found if isinstance(device, OpenCLDevice)]
    if not found:
        raise LaunchError("there is no OpenCL device", loader.advice())
    # Platforms come in no useful order, and a GPU with memory of its own is faster.
    usable.sort(key=lambda one: (not one.description.is_gpu, not one.vendor.is_discrete, one.driver.rank))
    for number, device in enumerate(usable):
        device.name = f"opencl:{number}" if number else "opencl"
    return [*usable, *(entry for entry in found if isinstance(entry, Unused))]


def _everything() -> Iterator[Device | Unused]:
    try:
        with loader.runtime_from_pip() as runtime:
            platforms = _platforms()
    except cl.Error as error:
        yield Unused("OpenCL's loader", f"it failed to list the drivers: {error}", loader.advice())
        return
    if runtime:
        try:
            ctypes.CDLL(str(runtime))  # the loader does not say why it skips a library
        except OSError as error:
            yield Unused(str(runtime), f"it could not be loaded: {error}", loader.advice(), is_fault=False)
    for platform in platforms:
        name = "an OpenCL driver"
        try:
            name = platform.name.strip()
            handles = platform.get_devices()
        except cl.Error as error:
            yield Unused(name, f"it failed to list its devices: {error}", _UPDATE)
            continue
        if not handles:
            yield Unused(name, "it has no device here", loader.advice(), is_fault=False)
        yield from (_examined(handle, name) for handle in handles)


def _platforms() -> list[Any]:
    try:
        # A driver that is registered twice is listed twice.
        return list({platform.int_ptr: platform for platform in cl.get_platforms()}.values())
    except cl.Error as error:
        if error.code == cl.status_code.PLATFORM_NOT_FOUND_KHR:
            return []
        raise


def _examined(handle: Any, platform: str) -> Device | Unused:
    name = f"a device of {platform}"
    try:
        name = f"{handle.name.strip()} ({driver_name(handle)})"
        reason = objection(handle)
        return Unused(name, reason, _UPDATE) if reason else OpenCLDevice(handle)
    except (cl.Error, LaunchError) as error:
        return Unused(name, f"its driver failed to describe it: {error}", _UPDATE)
