"""Makes the real Metal runtime importable on the stand-in. As a pytest plugin, it also provides "metal"."""

import importlib
import sys
from unittest import mock

import pykern.runtime.drivers.metal
from tests.runtime.drivers.metal import stand_in

_MODULES = ("pykern.runtime.drivers.metal.device", "pykern.runtime.drivers.metal.commands")


def metal_device(name, family):
    """A `MetalDevice` on a GPU of Apple's `family`, or with 0 on another maker's."""
    with mock.patch.dict(sys.modules, Metal=stand_in, objc=stand_in):
        for module in _MODULES:
            sys.modules.pop(module, None)
        runtime = importlib.import_module(_MODULES[0])
    return runtime.MetalDevice(stand_in.MTLDevice(name, family))


def pytest_configure():
    # What GitHub's macOS runners report: no SIMD-group instructions, and no float atomics.
    device = metal_device("Apple Paravirtual device", 5)
    pykern.runtime.drivers.metal.discover = lambda: [device]
