"""One kernel text gives NumPy's answer on every storage, layout, element type and number of channels."""

import itertools

import numpy as np
import pytest

import pykern as pk
from pykern.ir.tensor import AXES
from pykern.runtime.storage import misfit

LAYOUTS = {"HWC": (3, 5), "BHWC": (2, 3, 5), "HWDC": (1, 3, 5, 2), "BHWDC": (3, 2, 5, 3)}
ELEMENTS = {name: {"precision": name} for name in ("f32", "f32_f16", "f16")} | {"int32": {"dtype": np.int32}}
CHANNELS = (1, 3, 4, 5, 17)

EVERY = list(itertools.product(AXES, LAYOUTS, ELEMENTS))
# Each storage with two layouts and two element types, so that every layout meets every type too.
SOME = [
    (storage, list(LAYOUTS)[turn % 4], list(ELEMENTS)[(turn + turn // 4) % 4])
    for turn, storage in enumerate(storage for storage in AXES for _ in range(2))
]


@pk.kernel
def stencil(src, dst):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    for z in range(src.Depth()):
        # Padding lanes are summed too, and the 1 is written to them: they must still read as zero.
        value = src.Read(x - 1, y + 1, s, z=z - 1, border="zero") + 1
        value += 2 * src.Read(x + 1, y - 1, s, z=z + 1, border="zero")
        value += 3 * src.Read(x + 2, y - 1, s, z=z + 1, border="clamp")
        address = src.GetAddress(x, y, 0, z=z)
        for _ in range(src.Slices()):
            value += sum(src.Read(address))
            address += src.SliceStride()
        value -= min(src.Read(x, y, src.Slices() - 1, z=z, fill=1000))
        dst.Write(value, x, y, s, z=z)


def reference(data):
    """`stencil` on BHWDC."""

    def shifted(dy, dx, dz, mode):
        padded = np.pad(data, [(0, 0), (2, 2), (2, 2), (2, 2), (0, 0)], mode)
        return np.roll(padded, (-dy, -dx, -dz), (1, 2, 3))[:, 2:-2, 2:-2, 2:-2]

    last_slice = data[..., (data.shape[-1] - 1) // 4 * 4 :]
    taps = shifted(1, -1, -1, "constant") + 2 * shifted(-1, 1, 1, "constant") + 3 * shifted(-1, 2, 1, "edge")
    return taps + 1 + data.sum(-1, keepdims=True) - last_slice.min(-1, keepdims=True)


def require(device, storage):
    if reason := misfit(pk.TensorDescriptor((1, 1, 4), storage=storage), device.description):
        # A real GPU's driver may lack a kind of image. The devices that CI runs must have them all.
        assert device.description.is_gpu, reason
        pytest.skip(reason)


@pytest.mark.parametrize(
    ("storage", "layout", "element"),
    [case if case in SOME else pytest.param(*case, marks=pytest.mark.sweep) for case in EVERY],
)
def test_two_passes_of_a_stencil(device, storage, layout, element):
    require(device, storage)
    for channels in CHANNELS[:3] if storage == "single_texture_2d" else CHANNELS:
        # Whole numbers this small stay below 2048, so they are exact in half too.
        data = np.random.default_rng(channels).integers(0, 4, (*LAYOUTS[layout], channels))
        src = pk.tensor(data, storage=storage, **ELEMENTS[element])
        middle, dst = pk.empty_like(src), pk.empty_like(src)
        assert (src.storage, src.descriptor.layout) == (storage, layout)
        stencil[src.grid](src, middle)
        stencil[src.grid](middle, dst)
        expected = reference(reference(data.reshape(src.descriptor.bhwdc))).reshape(data.shape)
        np.testing.assert_array_equal(src.numpy(), data)
        np.testing.assert_array_equal(dst.numpy(), expected, f"{channels} channels")


@pk.kernel
def spread(src, a, b, c, d, e, f):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    for dst in (a, b, c, d, e, f):
        dst.Write(src.Read(x, y, s), x, y, s)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_extreme_values_survive_every_storage(device, dtype):
    require(device, "texture_3d")
    if dtype is np.int32:
        values = [-(2**31), 2**31 - 1, 2**24 + 1, -1, 0, 1]
    else:
        values = [np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).tiny, 1 + np.finfo(dtype).eps]
    data = np.array(values, dtype).reshape(1, 2, 3)
    src = pk.tensor(data, storage="texture_2d")
    copies = [pk.empty(data.shape, dtype=dtype, storage=storage) for storage in AXES if storage != "buffer"]
    spread[src.grid](src, *copies)
    for copy in copies:
        np.testing.assert_array_equal(copy.numpy(), data, copy.storage)


@pk.kernel
def probe(src, positions, out):
    i = pk.global_id(0)
    out[i] = src.Read(positions[i, 0], positions[i, 1], 1, z=positions[i, 2], b=1, border="zero").x


@pytest.mark.parametrize("storage", ["buffer", "texture_2d", "texture_array", "texture_3d"])
def test_a_zero_border_reaches_to_the_ends_of_int(device, storage):
    """Where axes share a texture's coordinate, a far position must not wrap round into the texture."""
    require(device, storage)
    src = pk.tensor(np.ones((2, 3, 3, 2, 8), np.float32), storage=storage)
    far = [-(2**31), -(2**30), -1, 3, 2**24 + 1, 2**30, 2**31 - 1]
    positions = np.vstack([[1, 1, 1], *(np.eye(3, dtype=int) * distance for distance in far)]).astype(
        np.int32
    )
    out = np.full(len(positions), -1, np.float32)
    probe[len(out)](src, positions, out)
    assert out.tolist() == [1] + [0] * (len(out) - 1)
