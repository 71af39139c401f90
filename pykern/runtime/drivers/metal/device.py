"""Metal's buffers, textures and pipelines. This module imports only on macOS."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import Metal
import numpy as np
import objc

from pykern.errors import CompileError, LaunchError
from pykern.runtime.driver import Code, Device, ImageFormat, Memory, Triple
from pykern.runtime.drivers.metal.binding import Bindings, BoundProgram, row_bytes
from pykern.runtime.drivers.metal.commands import Commands
from pykern.targets.catalogue import apple_family, identify
from pykern.targets.description import DeviceDescription

_PIXEL_FORMATS = {
    "float32": Metal.MTLPixelFormatRGBA32Float,
    "float16": Metal.MTLPixelFormatRGBA16Float,
    "int32": Metal.MTLPixelFormatRGBA32Sint,
}
_TEXTURE_TYPES = {
    "buffer": Metal.MTLTextureTypeTextureBuffer,
    "2d": Metal.MTLTextureType2D,
    "array": Metal.MTLTextureType2DArray,
    "3d": Metal.MTLTextureType3D,
}


class _Buffer(NamedTuple):
    buffer: Any
    offset: int = 0

    def contents(self, nbytes: int) -> np.ndarray:
        """Shared with the GPU, so valid only while no work is queued."""
        memory = self.buffer.contents().as_buffer(self.offset + nbytes)
        return np.frombuffer(memory, np.uint8)[self.offset :]


class _Texture(NamedTuple):
    texture: Any
    format: ImageFormat
    # The buffer that it lies over, if any.
    backing: _Buffer | None


class MetalProgram(BoundProgram):
    def __init__(self, gpu: Any, commands: Commands, code: Code) -> None:
        super().__init__(code.interface)
        self._commands = commands
        name = code.interface.name
        library, error = gpu.newLibraryWithSource_options_error_(code.text, _compile_options(gpu), None)
        if library is None:
            raise CompileError(
                f"Metal on {gpu.name()} refused the source of {name}:\n{error.localizedDescription()}",
                "This is a bug in pykern. Please report it.",
            )
        function = library.newFunctionWithName_(name)
        self._pipeline, error = gpu.newComputePipelineStateWithFunction_error_(function, None)
        if self._pipeline is None:
            raise CompileError(
                f"Metal on {gpu.name()} could not build {name}: {error.localizedDescription()}"
            )
        self.max_group_size = self._pipeline.maxTotalThreadsPerThreadgroup()
        width = self._pipeline.threadExecutionWidth()
        if code.interface.subgroup_size not in (0, width):
            raise CompileError(
                f"{name} needs SIMD groups of {code.interface.subgroup_size}, and Metal gives it {width}"
            )

    def dispatch(self, groups: Triple, group: Triple, bindings: Bindings) -> None:
        with self._commands.batch():
            encoder = self._commands.compute_encoder()
            encoder.setComputePipelineState_(self._pipeline)
            for index, memory in enumerate(bindings.buffers):
                encoder.setBuffer_offset_atIndex_(memory.handle.buffer, memory.handle.offset, index)
            for index, memory in enumerate(bindings.textures):
                encoder.setTexture_atIndex_(memory.handle.texture, index)
            if constants := bindings.constants:
                encoder.setBytes_length_atIndex_(constants, len(constants), len(bindings.buffers))
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(Metal.MTLSize(*groups), Metal.MTLSize(*group))


class MetalDevice(Device):
    """Buffers are shared with the CPU. Textures are private, which every Mac allows, and copied by blits."""

    name = "metal"
    language = "msl"

    def __init__(self, gpu: Any) -> None:
        self._gpu = gpu
        self._commands = Commands(gpu)
        self.description = _describe(gpu)

    def allocate(self, nbytes: int) -> Memory:
        with self._commands.batch():
            # Metal has no empty buffers, and a texture buffer's one row is padded.
            buffer = self._gpu.newBufferWithLength_options_(
                self._aligned(max(nbytes, 1)), Metal.MTLResourceStorageModeShared
            )
        if buffer is None:
            raise LaunchError(f"{self.description.name} has no room for a buffer of {nbytes} bytes")
        return Memory(_Buffer(buffer), nbytes)

    def view(self, buffer: Memory, offset: int, nbytes: int) -> Memory:
        # An offset must lie inside its buffer, which an empty view's need not.
        return Memory(_Buffer(buffer.handle.buffer, buffer.handle.offset + offset if nbytes else 0), nbytes)

    def allocate_image(self, format: ImageFormat, over: Memory | None = None) -> Memory:
        nbytes = format.nbytes
        if format.kind == "buffer":
            over = over or self.allocate(nbytes)
        with self._commands.batch():
            descriptor = _texture_descriptor(format)
            if over:
                descriptor.setStorageMode_(Metal.MTLStorageModeShared)
                row = row_bytes(format, self.description)
                texture = over.handle.buffer.newTextureWithDescriptor_offset_bytesPerRow_(
                    descriptor, over.handle.offset, self._aligned(row) if format.kind == "buffer" else row
                )
            else:
                descriptor.setStorageMode_(Metal.MTLStorageModePrivate)
                texture = self._gpu.newTextureWithDescriptor_(descriptor)
        if texture is None:
            raise LaunchError(f"{self.description.name} has no room for a texture of {format.extent} texels")
        return Memory(_Texture(texture, format, over.handle if over else None), nbytes)

    def upload(self, memory: Memory, array: np.ndarray) -> None:
        with self._commands.batch():
            if _is_private(memory):
                staging = self.allocate(array.nbytes)
                staging.handle.contents(array.nbytes)[...] = array.reshape(-1).view(np.uint8)
                self._blit(memory.handle, staging.handle.buffer, to_texture=True)
            else:
                target, source = self._shared(memory, array)
                target[...] = source

    def download(self, memory: Memory, array: np.ndarray) -> None:
        self.raise_faults()
        self.fetch(memory, array)

    def fetch(self, memory: Memory, array: np.ndarray) -> None:
        with self._commands.batch():
            if _is_private(memory):
                staging = self.allocate(array.nbytes)
                self._blit(memory.handle, staging.handle.buffer, to_texture=False)
                memory = staging
            source, target = self._shared(memory, array)
            target[...] = source

    def build(self, code: Code) -> MetalProgram:
        with self._commands.batch():
            return MetalProgram(self._gpu, self._commands, code)

    def synchronize(self) -> None:
        self._commands.wait()
        self.raise_faults()

    def _queue_lock(self) -> AbstractContextManager[Any]:
        """A batch holds this while it launches, so a second lock could be taken in either order."""
        return self._commands.lock

    def sequence(self, launches: Sequence[Callable[[], None]]) -> Callable[[], None]:
        def run() -> None:
            with self._commands.batch():
                for launch in launches:
                    launch()

        return run

    def time(self, work: Callable[[], object]) -> float:
        seconds = self._commands.time(work)
        self.raise_faults()
        return seconds

    def _aligned(self, nbytes: int) -> int:
        return nbytes + -nbytes % self.description.view_alignment

    def _shared(self, memory: Memory, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Waits for the GPU, and gives the bytes of `memory` and of `array` in one shape."""
        self._commands.wait()
        handle, data = memory.handle, array.reshape(-1).view(np.uint8)
        if isinstance(handle, _Buffer):
            return (handle.contents(data.size) if data.size else data.copy()), data
        rows = data.reshape(math.prod(handle.format.extent[1:]), -1)
        row = row_bytes(handle.format, self.description)
        return handle.backing.contents(len(rows) * row).reshape(-1, row)[:, : rows.shape[1]], rows

    def _blit(self, handle: _Texture, buffer: Any, to_texture: bool) -> None:
        format = handle.format
        width, height, planes = (*format.extent, 1)[:3]
        layers, depth = (planes, 1) if format.kind == "array" else (1, planes)
        row = width * format.channels * format.scalar.size
        origin, size = Metal.MTLOrigin(0, 0, 0), Metal.MTLSize(width, height, depth)
        with self._commands.blit_encoder() as encoder:
            for layer in range(layers):
                # Apple asks for zero bytes per image when there is only one.
                place = (buffer, layer * height * row, row, height * row if depth > 1 else 0)
                if to_texture:
                    encoder.copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_(
                        *place, size, handle.texture, layer, 0, origin
                    )
                else:
                    encoder.copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_(
                        handle.texture, layer, 0, origin, size, *place
                    )


def default_device() -> MetalDevice:
    # Metal finds no default device in a process that has not loaded CoreGraphics.
    ctypes.CDLL("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics")
    with objc.autorelease_pool():
        gpu = Metal.MTLCreateSystemDefaultDevice()
        if gpu is None:
            raise LaunchError("this Mac has no GPU that Metal can use", "Use 'cpu'.")
        return MetalDevice(gpu)


def _describe(gpu: Any) -> DeviceDescription:
    name = str(gpu.name())
    # The families' numbers are consecutive, and each includes those before it.
    family = sum(bool(gpu.supportsFamily_(Metal.MTLGPUFamilyApple1 + earlier)) for earlier in range(11))
    # An Intel Mac's GPU has at least the limits of Apple's fourth family, which promises no SIMD width.
    promised = apple_family(DeviceDescription(name, identify("", name)[0], generation=family or 4))
    shape = gpu.maxThreadsPerThreadgroup()
    texel_bytes = {"float32": 16, "float16": 8, "int32": 16}
    alignments = {
        scalar: gpu.minimumLinearTextureAlignmentForPixelFormat_(format)
        for scalar, format in _PIXEL_FORMATS.items()
    }
    row_alignment = max(-(-alignment // texel_bytes[scalar]) for scalar, alignment in alignments.items())
    return replace(
        promised,
        generation=family,
        extensions=promised.extensions if _has_metal_3(gpu) else promised.extensions - {"atomic_float"},
        max_group_size=shape.width,
        max_group_shape=(shape.width, shape.height, shape.depth),
        local_memory=gpu.maxThreadgroupMemoryLength(),
        max_allocation=gpu.maxBufferLength(),
        view_alignment=max(promised.view_alignment, *alignments.values()),
        read_write_images=gpu.readWriteTextureSupport() >= Metal.MTLReadWriteTextureTier2,
        # Only Apple's own GPUs put a texture over a shared buffer.
        max_image_buffer=promised.max_image_buffer if family else 0,
        image_row_alignment=row_alignment if family else 0,
    )


def _has_metal_3(gpu: Any) -> bool:
    """True only from macOS 13 on."""
    return bool(gpu.supportsFamily_(Metal.MTLGPUFamilyMetal3))


def _compile_options(gpu: Any) -> Any:
    options = Metal.MTLCompileOptions.new()
    # The default follows the SDK that Python was linked against, which can be years older than the system.
    options.setLanguageVersion_(
        Metal.MTLLanguageVersion3_0 if _has_metal_3(gpu) else Metal.MTLLanguageVersion2_3
    )
    # By default Metal assumes that there are no infinities and no NaNs.
    if options.respondsToSelector_("setMathMode:"):
        options.setMathMode_(Metal.MTLMathModeSafe)
        options.setMathFloatingPointFunctions_(Metal.MTLMathFloatingPointFunctionsPrecise)
    else:
        # Before macOS 15.
        options.setFastMathEnabled_(False)
    return options


def _texture_descriptor(format: ImageFormat) -> Any:
    width, height, planes = (*format.extent, 1, 1)[:3]
    descriptor = Metal.MTLTextureDescriptor.new()
    descriptor.setTextureType_(_TEXTURE_TYPES[format.kind])
    descriptor.setPixelFormat_(_PIXEL_FORMATS[format.scalar.name])
    descriptor.setWidth_(width)
    descriptor.setHeight_(height)
    descriptor.setDepth_(planes if format.kind == "3d" else 1)
    descriptor.setArrayLength_(planes if format.kind == "array" else 1)
    descriptor.setUsage_(Metal.MTLTextureUsageShaderRead | Metal.MTLTextureUsageShaderWrite)
    return descriptor


def _is_private(memory: Memory) -> bool:
    return isinstance(memory.handle, _Texture) and memory.handle.backing is None
