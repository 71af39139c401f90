"""The device "interpret": the reference meaning of the IR, in NumPy, with every check on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pykern.errors import LaunchError
from pykern.runtime.driver import Code, Device, ImageFormat, Memory, Program, Triple
from pykern.runtime.drivers.interpret.execute import Interpreter
from pykern.runtime.drivers.interpret.items import Grid
from pykern.targets.description import DeviceDescription

# NaN in every float type and -1 in every signed one, so that output which was never written shows.
_POISON = 0xFF

_DESCRIPTION = DeviceDescription(
    name="NumPy interpreter",
    api="interpret",
    is_gpu=False,
    compute_units=1,
    max_group_shape=(1024, 1024, 1024),
    local_memory=48 * 1024,
    half_arithmetic=True,
    read_write_images=True,
    image_row_alignment=8,
)


def discover() -> list[Device]:
    return [InterpretDevice()]


class InterpretDevice(Device):
    """A buffer's handle is an array of bytes, and an image's an array of shape (z, y, x, channels)."""

    name = "interpret"
    description = _DESCRIPTION
    language = "ir"

    def allocate(self, nbytes: int) -> Memory:
        try:
            return Memory(np.full(nbytes, _POISON, np.uint8), nbytes)
        except MemoryError:
            raise LaunchError(
                f"device 'interpret' is out of memory: it cannot allocate {nbytes:,} bytes",
                "Free other tensors, or use smaller ones.",
            ) from None

    def view(self, buffer: Memory, offset: int, nbytes: int) -> Memory:
        return Memory(buffer.handle[offset : offset + nbytes], nbytes)

    def allocate_image(self, format: ImageFormat, over: Memory | None = None) -> Memory:
        width, height, depth = (*format.extent, 1, 1)[:3]
        padding = -width % self.description.image_row_alignment if over and format.kind == "2d" else 0
        shape = (depth, height, width + padding, format.channels)
        nbytes = math.prod(shape) * format.scalar.size
        rows = (over or self.allocate(nbytes)).handle[:nbytes].view(format.scalar.dtype).reshape(shape)
        texels = rows[:, :, :width]
        return Memory(texels, texels.nbytes)

    def upload(self, memory: Memory, array: np.ndarray) -> None:
        target = _part_for(memory, array)
        target[...] = array.reshape(-1).view(target.dtype).reshape(target.shape)

    def download(self, memory: Memory, array: np.ndarray) -> None:
        source = _part_for(memory, array)
        array.reshape(-1).view(source.dtype).reshape(source.shape)[...] = source

    def build(self, code: Code) -> Program:
        assert code.kernel
        return InterpretProgram(Interpreter(code.kernel))

    def synchronize(self) -> None:
        """A launch is complete when it returns."""


class InterpretProgram(Program):
    max_group_size = _DESCRIPTION.max_group_size

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter

    def launcher(self, groups: Triple, group: Triple, values: Sequence[Any]) -> Callable[..., None]:
        fixed = tuple(values)

        def launch(*late: Any) -> None:
            remaining = iter(late)
            arguments = [next(remaining) if value is None else value for value in fixed]
            handles = [value.handle if isinstance(value, Memory) else value for value in arguments]
            self._interpreter.run(Grid(groups, group), handles)

        return launch


def _part_for(memory: Memory, array: np.ndarray) -> np.ndarray:
    """All of an image, or as much of a buffer as `array` covers."""
    return memory.handle[: array.nbytes] if memory.handle.ndim == 1 else memory.handle
