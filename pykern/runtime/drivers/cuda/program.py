"""A loaded kernel, and its launches."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from cuda.bindings import driver

from pykern import locks
from pykern.codegen.cuda import STATIC_LOCAL_BYTES
from pykern.ir.interface import Interface, Slot
from pykern.runtime import generated
from pykern.runtime.driver import Program, Triple
from pykern.runtime.drivers.cuda.status import checked

_MOST_GROUPS = ((1 << 31) - 1, 65535, 65535)
# Each parameter has a cell of this many bytes. The last one, the first group, takes two.
_CELL = 16


class Owner(Protocol):
    """What a program needs of its device."""

    def retry(self, call: Callable[..., tuple[Any, ...]], *operands: Any) -> None: ...


def _format(slot: Slot) -> str:
    if slot.kind != "scalar":
        return "Qii" if slot.kind == "image" else "Q8x"
    letter = {"int64": "q", "uint64": "Q"}.get(slot.type.name, slot.type.dtype.char)
    return f"{letter}{_CELL - slot.type.size}x"


def _fields(slot: Slot) -> tuple[str, ...]:
    """The attributes of a `Memory` that make up its parameter."""
    return {"scalar": (), "buffer": ("address",), "image": ("address", "width", "height")}[slot.kind]


class CudaProgram(Program):
    # The same kernel, built to fail a device-side assertion at a fault.
    asserting: CudaProgram | None = None

    def __init__(self, device: Owner, module: Any, interface: Interface, text: str) -> None:
        self.text = text
        self._device, self._slots, attributes = device, interface.parameters, driver.CUfunction_attribute
        self._function = checked("load a kernel", driver.cuModuleGetFunction(module, interface.name.encode()))
        self._dynamic_bytes = interface.local_bytes if interface.local_bytes > STATIC_LOCAL_BYTES else 0
        if self._dynamic_bytes:
            most_bytes = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            answer = driver.cuFuncSetAttribute(self._function, most_bytes, self._dynamic_bytes)
            checked(f"give a kernel {self._dynamic_bytes} bytes of local memory", answer)
        most_items = attributes.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        self.max_group_size = checked("load a kernel", driver.cuFuncGetAttribute(most_items, self._function))

    def launcher(self, groups: Triple, group: Triple, values: Sequence[Any]) -> Callable[..., None]:
        """Here `int` among the `values` opens a slot as None does, for a bare address.

        The function also takes `stream=`, for another than the device's own.
        """
        slots, count = self._slots, len(self._slots)
        # The open slots get the first cells, so that one call fills them all.
        opened = [at for at, value in enumerate(values) if value is None or value is int]
        order = sorted(range(count), key=lambda at: at not in opened)
        cells = ctypes.create_string_buffer(_CELL * (count + 2))
        places = [*map(order.index, range(count)), count]
        pointers = (ctypes.c_void_p * len(places))(*(ctypes.addressof(cells) + _CELL * at for at in places))
        for at in order[len(opened) :]:
            parts = [getattr(values[at], field) for field in _fields(slots[at])] or [values[at]]
            struct.pack_into("=" + _format(slots[at]), cells, _CELL * places[at], *parts)

        scope: dict[str, Any] = {
            "enqueue": driver.cuLaunchKernel,
            "function": self._function,
            # The bindings would make this again from a 0 at each call.
            "own": driver.CUstream(0),
            "fill": struct.Struct("=" + "".join(_format(slots[at]) for at in opened)).pack_into,
            "cells": memoryview(cells),
            "lock": locks.renewed(),
            "retry": self._device.retry,
            "kept": (pointers, list(values)),
        }
        passed = []
        for at in opened:
            passed += [f"v{at}.{field}" for field in _fields(slots[at]) if values[at] is None] or [f"v{at}"]
        lines = [f"fill(cells, 0, {', '.join(passed)})"] * bool(opened)
        sizes, is_split = str(groups)[1:-1], any(size > most for size, most in zip(groups, _MOST_GROUPS))
        if is_split:
            scope |= {"pieces": lambda: _pieces(groups), "start": struct.Struct("=3q").pack_into}
            lines += ["for first, sizes in pieces():", f"    start(cells, {_CELL * count}, *first)"]
            sizes = "*sizes"
        geometry = f"{sizes}, {str(group)[1:-1]}, {self._dynamic_bytes}"
        operands = f"function, {geometry}, stream or own, {ctypes.addressof(pointers)}, 0"
        lines.append("    " * is_split + f"if enqueue({operands})[0]: retry(enqueue, {operands})")
        if opened or is_split:
            lines = ["with lock:", *(f"    {line}" for line in lines)]
        launch = generated.function([*(f"v{at}" for at in opened), "stream=0"], lines, scope)
        launch.cuda_device = self._device  # type: ignore[attr-defined]
        launch.writes_borrowed = any(  # type: ignore[attr-defined]
            value is int and slot.written for value, slot in zip(values, slots)
        )
        return launch


def _pieces(groups: Triple) -> Any:
    """The first group and the size of each launch that a grid beyond CUDA's limits takes."""
    for first in itertools.product(*(range(0, size, most) for size, most in zip(groups, _MOST_GROUPS))):
        yield first, [min(most, size - start) for start, size, most in zip(first, groups, _MOST_GROUPS)]
