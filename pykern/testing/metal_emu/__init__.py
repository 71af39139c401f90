"""The device "metal-emu": MSL, compiled by clang against the headers in include/ and run on the CPU."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pykern.errors import LaunchError
from pykern.runtime.driver import Code, Device, ImageFormat, Memory, Triple
from pykern.runtime.drivers.metal.binding import Bindings, BoundProgram, row_bytes
from pykern.targets.catalogue import describe
from pykern.testing.metal_emu import toolchain
from pykern.testing.metal_emu.function import Function, Texture

_ALIGNMENT = 256


class EmulatedProgram(BoundProgram):
    def __init__(self, code: Code) -> None:
        super().__init__(code.interface)
        self._function = Function(code.text, code.interface.name)
        self.max_group_size = self._function.max_threads

    def dispatch(self, groups: Triple, group: Triple, bindings: Bindings) -> None:
        buffers = [memory.handle for memory in bindings.buffers]
        if bindings.constants:
            buffers.append(np.frombuffer(bindings.constants, np.uint8).copy())
        self._function.run(groups, group, buffers, [memory.handle for memory in bindings.textures])


class Emulator(Device):
    """A buffer's handle is an array of bytes, and an image's is a `Texture`."""

    name = "metal-emu"
    language = "msl"
    description = replace(
        describe("Apple M1"), name="Metal, emulated on the CPU", is_gpu=False, max_allocation=1 << 34
    )

    def allocate(self, nbytes: int) -> Memory:
        try:
            block = np.empty(_in_words(nbytes) + _ALIGNMENT, np.uint8)
        except MemoryError:
            raise LaunchError(f"the host has no room for {nbytes:,} bytes") from None
        start = -block.ctypes.data % _ALIGNMENT
        # All bits set is a NaN, so that a read before any write shows.
        block.fill(0xFF)
        return Memory(block[start : start + _in_words(nbytes)], nbytes)

    def view(self, buffer: Memory, offset: int, nbytes: int) -> Memory:
        return Memory(buffer.handle[offset : offset + _in_words(nbytes)], nbytes)

    def allocate_image(self, format: ImageFormat, over: Memory | None = None) -> Memory:
        width, height, depth = (*format.extent, 1, 1)[:3]
        texel = format.channels * format.scalar.size
        row = row_bytes(format, self.description) if over else width * texel
        texels: np.ndarray = np.ndarray(
            (depth, height, width, format.channels),
            format.scalar.dtype,
            (over or self.allocate(depth * height * row)).handle,
            strides=(height * row, row, texel, format.scalar.size),
        )
        return Memory(Texture(format.kind, texels), format.nbytes)

    def upload(self, memory: Memory, array: np.ndarray) -> None:
        target, source = _matched(memory, array)
        target[...] = source

    def download(self, memory: Memory, array: np.ndarray) -> None:
        self.raise_faults()
        self.fetch(memory, array)

    def fetch(self, memory: Memory, array: np.ndarray) -> None:
        source, target = _matched(memory, array)
        target[...] = source

    def build(self, code: Code) -> EmulatedProgram:
        return EmulatedProgram(code)

    def synchronize(self) -> None:
        """Every launch has finished by the time that it returns."""
        self.raise_faults()


def _in_words(nbytes: int) -> int:
    """A narrow atomic takes the whole word that holds its element."""
    return nbytes + -nbytes % 4


def _matched(memory: Memory, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of `memory` and of `array` that have one shape and type."""
    data = array.reshape(-1).view(np.uint8)
    if isinstance(memory.handle, Texture):
        texels = memory.handle.texels
        return texels, data.view(texels.dtype).reshape(texels.shape)
    return memory.handle[: data.size], data


def discover() -> list[Device]:
    toolchain.zig()
    return [Emulator()]
