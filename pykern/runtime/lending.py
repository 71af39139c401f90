"""Hands a device's memory to other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.interop.dlpack import CUDA, DEFAULT_STREAM, HOST, Layout, NotShareable, capsule
from pykern.runtime.driver import Device, Memory


def device_of(device: Device) -> tuple[int, int]:
    if device.description.api == "cuda":
        return CUDA, device.number  # type: ignore[attr-defined]
    if device.description.api not in ("cpu", "interpret"):
        raise NotShareable(
            f"memory on {device.name!r} cannot be shared with other libraries",
            "Copy it with .numpy(), or use the device 'cuda' or 'cpu'.",
        )
    return HOST, 0


def lend(device: Device, memory: Memory, layout: Layout, offset: int, **options: Any) -> object:
    """`__dlpack__` for the elements that start `offset` bytes into `memory`."""
    place, stream = device_of(device), options.pop("stream", None)
    if options.pop("dl_device", None) not in (None, place) or (place[0] == CUDA and options.get("copy")):
        raise NotShareable(f"an array on {device.name!r} is shared only as it is", "Copy it with .numpy().")
    device.raise_faults()
    memory.is_lent = device.has_lent = True
    if place[0] == CUDA and stream not in (None, -1, 0, DEFAULT_STREAM):
        device.lend(memory, stream)  # type: ignore[attr-defined]
    return capsule(address_of(memory) + offset, layout, memory, place, **options)


def address_of(memory: Memory) -> int:
    """The interpreter's memory is a NumPy array, and records no address."""
    return memory.address or (memory.handle.ctypes.data if isinstance(memory.handle, np.ndarray) else 0)
