"""The device "metal": Apple's Metal, through PyObjC. It has not met real hardware."""

from __future__ import annotations

import sys

from pykern.errors import LaunchError
from pykern.runtime.driver import Device


def discover() -> list[Device]:
    if sys.platform != "darwin":
        raise LaunchError("'metal' needs macOS", "'metal-emu' runs the same MSL on a Linux CPU.")
    from pykern.runtime.drivers.metal.device import default_device

    return [default_device()]
