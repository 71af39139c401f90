"""The device "metal": Apple's Metal, through PyObjC. It has not met real hardware."""

from __future__ import annotations

import sys

from pykern.errors import LaunchError
from pykern.runtime.driver import Device, Unused


def discover() -> list[Device | Unused]:
    if sys.platform != "darwin":
        raise LaunchError("'metal' needs macOS", "'metal-emu' runs the same MSL on a Linux CPU.")
    try:
        from pykern.runtime.drivers.metal.device import default_device
    except ImportError as error:
        return [
            Unused(
                "PyObjC", f"it could not be loaded: {error}", "pip install --upgrade pyobjc-framework-Metal"
            )
        ]
    return [default_device()]
