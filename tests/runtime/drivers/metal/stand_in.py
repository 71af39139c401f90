"""A stand-in for PyObjC's `Metal` and `objc` modules, so that the real runtime's Python runs without a Mac.

Kernels run on the emulator, and as late as Metal may run them: only when someone waits. The assertions
are rules from Apple's documentation. test_selectors.py checks every name here against Apple's.
"""

import contextlib
import threading
from collections import namedtuple

import numpy as np

from pykern.errors import CheckError, CompileError
from pykern.testing.metal_emu import Emulator
from pykern.testing.metal_emu.function import Function, Texture

MTLCommandBufferStatusCommitted, MTLCommandBufferStatusCompleted, MTLCommandBufferStatusError = 2, 4, 5
MTLGPUFamilyApple1, MTLGPUFamilyMetal3 = 1001, 5001
MTLLanguageVersion2_3, MTLLanguageVersion3_0 = 131075, 196608
MTLMathFloatingPointFunctionsPrecise = 1
MTLMathModeSafe = 0
MTLPixelFormatRGBA16Float, MTLPixelFormatRGBA32Sint, MTLPixelFormatRGBA32Float = 115, 124, 125
MTLReadWriteTextureTier2 = 2
MTLResourceStorageModeShared = 0
MTLStorageModeShared, MTLStorageModePrivate = 0, 2
MTLTextureType2D, MTLTextureType2DArray, MTLTextureType3D, MTLTextureTypeTextureBuffer = 2, 3, 7, 9
MTLTextureUsageShaderRead, MTLTextureUsageShaderWrite = 1, 2

MTLSize = namedtuple("MTLSize", "width height depth")
MTLOrigin = namedtuple("MTLOrigin", "x y z")

_DTYPES = {MTLPixelFormatRGBA16Float: "f2", MTLPixelFormatRGBA32Sint: "i4", MTLPixelFormatRGBA32Float: "f4"}
_KINDS = {
    MTLTextureType2D: "2d",
    MTLTextureType2DArray: "array",
    MTLTextureType3D: "3d",
    MTLTextureTypeTextureBuffer: "buffer",
}
_LINEAR_ALIGNMENT = 64
_pools = threading.local()


@contextlib.contextmanager
def autorelease_pool():
    _pools.depth = getattr(_pools, "depth", 0) + 1
    try:
        yield
    finally:
        _pools.depth -= 1


def _answer(value):
    return lambda self: value


def _setter(field):
    return lambda self, value: setattr(self, field, value)


class NSError:
    def __init__(self, error):
        self._error = error

    def localizedDescription(self):
        return str(self._error)


class MTLCompileOptions:
    _mode = _functions = None
    _version = 0
    _fast = _modern = True
    new = classmethod(lambda cls: cls())
    setLanguageVersion_ = _setter("_version")
    setMathMode_ = _setter("_mode")
    setMathFloatingPointFunctions_ = _setter("_functions")
    setFastMathEnabled_ = _setter("_fast")

    def respondsToSelector_(self, selector):
        return self._modern and hasattr(self, selector.replace(":", "_"))


class MTLTextureDescriptor:
    new = classmethod(lambda cls: cls())
    setTextureType_ = _setter("_type")
    setPixelFormat_ = _setter("_format")
    setWidth_ = _setter("_width")
    setHeight_ = _setter("_height")
    setDepth_ = _setter("_depth")
    setArrayLength_ = _setter("_layers")
    setUsage_ = _setter("_usage")
    setStorageMode_ = _setter("_mode")

    def _shape(self):
        assert self._usage == MTLTextureUsageShaderRead | MTLTextureUsageShaderWrite
        assert self._depth == 1 or self._type == MTLTextureType3D
        assert self._layers == 1 or self._type == MTLTextureType2DArray
        shape = (self._depth * self._layers, self._height, self._width, 4)
        assert min(shape) > 0
        return shape


class _VariableList:
    def __init__(self, data):
        self.as_buffer = lambda count: data.data[:count]


class MTLBuffer:
    def __init__(self, length):
        self._data = Emulator().allocate(length).handle  # aligned for any vector, as Metal's are

    def contents(self):
        return _VariableList(self._data)

    def newTextureWithDescriptor_offset_bytesPerRow_(self, descriptor, offset, row):
        assert descriptor._mode == MTLStorageModeShared and offset % _LINEAR_ALIGNMENT == 0
        assert row % _LINEAR_ALIGNMENT == 0
        shape, dtype = descriptor._shape(), np.dtype(_DTYPES[descriptor._format])
        assert offset + shape[1] * row <= self._data.size
        strides = (0, row, 4 * dtype.itemsize, dtype.itemsize)
        return Texture(_KINDS[descriptor._type], np.ndarray(shape, dtype, self._data, offset, strides))


class MTLLibrary:
    def __init__(self, text):
        self._text = text

    def newFunctionWithName_(self, name):
        return self._text, name


class MTLComputePipelineState:
    threadExecutionWidth = _answer(32)

    def __init__(self, function):
        self._function = function

    def maxTotalThreadsPerThreadgroup(self):
        return self._function.max_threads


class MTLCommandEncoder:
    def __init__(self, commands):
        assert commands._encoder is None and commands._status == 0
        self._commands, commands._encoder = commands, self

    def endEncoding(self):
        self._record(lambda: None)
        self._commands._encoder = None

    def _record(self, step):
        assert self._commands._encoder is self
        self._commands._steps.append(step)


class MTLComputeCommandEncoder(MTLCommandEncoder):
    setComputePipelineState_ = _setter("_pipeline")

    def __init__(self, commands):
        super().__init__(commands)
        self._buffers, self._textures = {}, {}

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        assert offset < buffer._data.size and index < 31
        self._buffers[index] = buffer._data[offset:]

    def setBytes_length_atIndex_(self, data, length, index):
        assert len(data) == length <= 4096 and index < 31
        self._buffers[index] = np.frombuffer(data, np.uint8).copy()

    def setTexture_atIndex_(self, texture, index):
        self._textures[index] = texture

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, group):
        assert min(groups) > 0
        function = self._pipeline._function
        bound = [[table[index] for index in range(len(table))] for table in (self._buffers, self._textures)]
        self._record(lambda: function.run(groups, group, *bound))


class MTLBlitCommandEncoder(MTLCommandEncoder):
    def copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_toTexture_destinationSlice_destinationLevel_destinationOrigin_(  # noqa: E501
        self, buffer, offset, row, image, size, texture, layer, level, origin
    ):
        texels, linear = self._regions(texture, layer, level, origin, size, buffer, offset, row, image)
        self._record(lambda: np.copyto(texels, linear))

    def copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_(  # noqa: E501
        self, texture, layer, level, origin, size, buffer, offset, row, image
    ):
        texels, linear = self._regions(texture, layer, level, origin, size, buffer, offset, row, image)
        self._record(lambda: np.copyto(linear, texels))

    def _regions(self, texture, layer, level, origin, size, buffer, offset, row, image):
        assert (
            level == 0 and origin == (0, 0, 0) and (layer == 0 if texture.kind == "3d" else size.depth == 1)
        )
        texels = texture.texels[layer : layer + size.depth, : size.height, : size.width]
        strides = (image, row, *texels.strides[2:])
        return texels, np.ndarray((*size[::-1], 4), texels.dtype, buffer._data, offset, strides)


class MTLCommandBuffer:
    GPUStartTime = _answer(100.0)

    def __init__(self, queue):
        assert _pools.depth, "an autoreleased object leaks without a pool"
        self._queue, self._steps, self._status = queue, [], 0
        self._encoder = self._error = None

    def computeCommandEncoder(self):
        return MTLComputeCommandEncoder(self)

    def blitCommandEncoder(self):
        return MTLBlitCommandEncoder(self)

    def commit(self):
        assert self._encoder is None and self._status == 0
        self._status = MTLCommandBufferStatusCommitted
        self._queue._committed.append(self)

    def waitUntilCompleted(self):
        assert self._status, "this would wait for ever"
        while self._status == MTLCommandBufferStatusCommitted:
            self._queue._committed.pop(0)._run()

    def status(self):
        return self._status

    def error(self):
        return self._error

    def GPUEndTime(self):
        """A second for each step, the end of an encoder included."""
        assert self._status == MTLCommandBufferStatusCompleted
        return self.GPUStartTime() + len(self._steps)

    def _run(self):
        try:
            for step in self._steps:
                step()
            self._status = MTLCommandBufferStatusCompleted
        except CheckError as error:
            self._status, self._error = MTLCommandBufferStatusError, NSError(error)


class MTLCommandQueue:
    def __init__(self):
        self._committed = []

    def commandBuffer(self):
        return MTLCommandBuffer(self)


class MTLDevice:
    maxThreadsPerThreadgroup = _answer(MTLSize(1024, 1024, 1024))
    maxThreadgroupMemoryLength = _answer(32768)
    maxBufferLength = _answer(1 << 28)
    _is_recent = True
    readWriteTextureSupport = _answer(MTLReadWriteTextureTier2)

    def __init__(self, name, family):
        self._name, self._family = name, family

    def name(self):
        return self._name

    def supportsFamily_(self, family):
        if family == MTLGPUFamilyMetal3:
            return self._is_recent and self._family >= 7
        return MTLGPUFamilyApple1 <= family < MTLGPUFamilyApple1 + self._family

    def minimumLinearTextureAlignmentForPixelFormat_(self, format):
        return _LINEAR_ALIGNMENT

    def newCommandQueue(self):
        return MTLCommandQueue()

    def newBufferWithLength_options_(self, length, options):
        assert options == MTLResourceStorageModeShared
        return MTLBuffer(length) if 0 < length <= self.maxBufferLength() else None

    def newTextureWithDescriptor_(self, descriptor):
        assert descriptor._mode == MTLStorageModePrivate
        return Texture(
            _KINDS[descriptor._type], np.full(descriptor._shape(), -7, _DTYPES[descriptor._format])
        )

    def newLibraryWithSource_options_error_(self, text, options, error):
        safe = (options._mode, options._functions) == (MTLMathModeSafe, MTLMathFloatingPointFunctionsPrecise)
        assert error is None and (safe if options._modern else not options._fast)
        assert options._version <= (MTLLanguageVersion3_0 if self._is_recent else MTLLanguageVersion2_3)
        if options._version < (MTLLanguageVersion3_0 if "atomic_float*" in text else MTLLanguageVersion2_3):
            return None, NSError("the source needs a later version of the language")
        return MTLLibrary(text), None

    def newComputePipelineStateWithFunction_error_(self, function, error):
        try:
            return MTLComputePipelineState(Function(*function)), error
        except CompileError as refusal:
            return None, NSError(refusal)
