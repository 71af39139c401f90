"""MSL that pykern did not write: tinygrad renders it for an Apple GPU, and the emulator runs it unchanged."""

import sys
import types

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from pykern.testing.metal_emu.function import Function

tinygrad = pytest.importorskip("tinygrad")


@pytest.fixture(scope="module")
def sources(emulator):
    """Gives tinygrad a device called EMULATED, and collects the source of each kernel that it runs."""
    from tinygrad.device import Allocator, Compiled, Compiler, Program
    from tinygrad.renderer.cstyle import CStyleLanguage, MetalRenderer, tc

    seen = []

    class Renderer(MetalRenderer):
        def __init__(self, target):
            # Its own constructor would load Apple's compiler.
            CStyleLanguage.__init__(self, target)
            self.compiler, self.tensor_cores = Compiler(), tc.metal

    class Memory(Allocator):
        def _alloc(self, size, options):
            return np.zeros(size, np.uint8)

        def _offset(self, memory, size, offset):
            return memory[offset : offset + size]

        def _copyin(self, target, source):
            target[:] = np.frombuffer(source, np.uint8)

        def _copyout(self, target, source):
            target[:] = source.data

    class Kernel(Program):
        def __init__(self, device, compiled):
            self.text = compiled.lib.decode()
            self.function = Function(self.text, compiled.name)

        def __call__(self, *buffers, global_size, local_size, vals=(), **_):
            seen.append(self.text)
            self.function.run(global_size, local_size, [*buffers, *(np.int32([value]) for value in vals)])

    class EmulatedDevice(Compiled):
        def __init__(self, name):
            super().__init__(name, Memory(self), [Renderer], Kernel)

    module = types.ModuleType("tinygrad.runtime.ops_emulated")
    module.EmulatedDevice = EmulatedDevice
    with pytest.MonkeyPatch.context() as patch, tinygrad.Context(DEV="EMULATED", CACHELEVEL=0, PARALLEL=0):
        patch.setitem(sys.modules, module.__name__, module)
        yield seen


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def convolution(x, weights):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
    return np.einsum("bihwyx,oiyx->bohw", windows, weights)


def layernorm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


# Shapes, tinygrad's expression, NumPy's, and a word that shows what the MSL exercises.
CASES = {
    "maths": ([(5, 8)], lambda x: x.sin() + x.exp().sqrt(), lambda x: np.sin(x) + np.exp(x / 2), "precise::"),
    "sum": ([(4096,)], lambda x: x.square().sum(), lambda x: (x * x).sum(), "threadgroup_barrier"),
    "softmax": ([(8, 256)], lambda x: x.softmax(), softmax, "threadgroup"),
    "layernorm": ([(6, 64)], lambda x: x.layernorm(), layernorm, "sqrt"),
    "matmul": ([(32, 24), (24, 16)], lambda a, b: a @ b, np.matmul, "simdgroup_multiply_accumulate"),
    "convolution": ([(2, 3, 9, 9), (4, 3, 3, 3)], lambda x, w: x.conv2d(w, padding=1), convolution, "?"),
    "argmax": ([(7, 33)], lambda x: x.argmax(1), lambda x: x.argmax(1), "int"),
    "cumsum": ([(3, 40)], lambda x: x.cumsum(1), lambda x: x.cumsum(1), "for"),
    "half": (
        [(4, 16)],
        lambda x: x.half() * x.half() + 1,
        lambda x: x.astype(np.float16) ** 2 + np.float16(1),
        "half4",
    ),
    "bits": (
        [(16,)],
        lambda x: x.bitcast("uint32") >> 23,
        lambda x: x.astype(np.float32).view(np.uint32) >> 23,
        "as_type",
    ),
}


@pytest.mark.parametrize(("shapes", "theirs", "expected", "word"), CASES.values(), ids=CASES)
def test_tinygrads_kernels(sources, shapes, theirs, expected, word):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    sources.clear()
    result = theirs(*map(tinygrad.Tensor, arrays)).numpy()
    assert any(word in source for source in sources)
    np.testing.assert_allclose(result, expected(*(array.astype(float) for array in arrays)), 1e-5, 1e-5)
