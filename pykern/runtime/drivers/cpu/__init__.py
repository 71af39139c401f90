"""The "cpu" device: kernels as native code on the host's cores, through llvmlite."""

from __future__ import annotations

from pykern.runtime.driver import Device, Unused


def discover() -> list[Device | Unused]:
    try:
        from pykern.runtime.drivers.cpu.device import CpuDevice
    except (ImportError, OSError) as error:
        # llvmlite's own message is general, and the system's is behind it.
        reason = f"it could not be loaded: {error} {error.__context__ or ''}".rstrip()
        return [Unused("llvmlite", reason, "pip install --force-reinstall --only-binary :all: llvmlite")]
    return [CpuDevice()]
