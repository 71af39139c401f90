"""How a kernel's parameters reach Metal, for the real runtime and the emulator alike.

Buffers take `[[buffer(i)]]` and images take `[[texture(i)]]`, in order, each counted from 0. The scalars lie
in one struct, in order and naturally aligned, in the buffer slot after the last buffer.
"""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import CompileError, LaunchError
from pykern.ir.interface import Interface
from pykern.runtime.driver import ImageFormat, Memory, Program, Triple
from pykern.targets.description import DeviceDescription

MAX_BUFFERS = 31
MAX_TEXTURES = 128
# The most that `setBytes` takes.
MAX_CONSTANT_BYTES = 4096


class Bindings(NamedTuple):
    buffers: list[Memory]
    textures: list[Memory]
    # The struct of scalars; empty if there are none.
    constants: bytes


class BoundProgram(Program):
    def __init__(self, interface: Interface) -> None:
        self._buffers, self._textures, self._scalars = (
            [position for position, slot in enumerate(interface.parameters) if slot.kind == kind]
            for kind in ("buffer", "image", "scalar")
        )
        types = [interface.parameters[position].type for position in self._scalars]
        self._dtypes = [type.dtype for type in types]
        # A count of zero pads the end to the widest field's alignment, as the compiler does.
        end = f"0{max(types, key=lambda type: type.size).dtype.char}" if types else ""
        self._struct = struct.Struct("".join(dtype.char for dtype in self._dtypes) + end)
        if self._struct.size > MAX_CONSTANT_BYTES:
            raise CompileError(
                f"{interface.name} takes {self._struct.size} bytes of scalars, and Metal allows "
                f"{MAX_CONSTANT_BYTES}",
                "Pass them in an array.",
            )

    @abstractmethod
    def dispatch(self, groups: Triple, group: Triple, bindings: Bindings) -> None: ...

    def launcher(self, groups: Triple, group: Triple, values: Sequence[Any]) -> Callable[..., None]:
        if max(count * size for count, size in zip(groups, group)) >= 1 << 32:
            raise LaunchError("Metal's grid is at most 2 ** 32 - 1 work items along an axis", "Use two axes.")
        fixed = list(values)
        gaps = [position for position, value in enumerate(fixed) if value is None]
        if not gaps:
            bindings = self._bind(fixed)
            return lambda: self.dispatch(groups, group, bindings)

        def launch(*late: Any) -> None:
            filled = fixed.copy()
            for position, value in zip(gaps, late, strict=True):
                filled[position] = value
            self.dispatch(groups, group, self._bind(filled))

        return launch

    def _bind(self, values: list[Any]) -> Bindings:
        scalars = [values[position] for position in self._scalars]
        try:
            constants = self._struct.pack(*scalars)
        except OverflowError:
            # struct refuses a half that is out of range, where IEEE rounds it to infinity.
            with np.errstate(over="ignore"):
                constants = self._struct.pack(
                    *(dtype.type(value) for dtype, value in zip(self._dtypes, scalars))
                )
        return Bindings(
            [values[position] for position in self._buffers],
            [values[position] for position in self._textures],
            constants,
        )


def row_bytes(format: ImageFormat, device: DeviceDescription) -> int:
    """From one row to the next, in an image that lies over a buffer."""
    step = device.image_row_alignment if format.kind == "2d" else 1
    return -(-format.extent[0] // step) * step * format.channels * format.scalar.size
