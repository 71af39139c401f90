"""What fits where, what "auto" picks, and images that lie over buffers."""

from dataclasses import replace

import numpy as np
import pytest

import pykern as pk
from pykern.runtime import storage
from pykern.targets.catalogue import describe


@pk.kernel
def double(src, dst):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(2 * src.Read(x, y, s), x, y, s)


@pk.kernel
def shift(src, dst):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(src.Read(x + 1, y - 1, s, border="zero"), x, y, s)


@pytest.mark.parametrize(
    ("gpu", "shape", "dtype", "expected"),
    [
        ("Adreno 640", (64, 64, 32), "f2", "texture_2d"),
        # Height times slices passes 16384; then the height does; then the texels pass 65536.
        ("Adreno 640", (4096, 4, 32), "f2", "texture_array"),
        ("Mali-G78", (20000, 2, 4), "f4", "image_buffer"),
        ("Mali-G78", (20000, 4, 4), "f4", "buffer"),
        ("Mali-G78", (64, 64, 32), "u1", "buffer"),
        ("Adreno 330", (5000, 4, 4), "f4", "buffer"),
        ("PowerVR GE8320", (64, 64, 32), "i4", "texture_2d"),
        ("AMD gfx1030", (64, 64, 32), "f4", "image_buffer"),
        ("Intel Iris Xe", (64, 64, 32), "f4", "buffer"),
        ("Apple A8", (64, 64, 32), "f2", "texture_2d"),
        ("Apple A14", (64, 64, 32), "f2", "buffer"),
    ],
)
def test_auto_takes_the_vendors_fastest_that_fits(gpu, shape, dtype, expected):
    chosen = storage.choose_storage(pk.TensorDescriptor(shape, dtype=dtype), describe(gpu))
    assert chosen == pk.TensorDescriptor(shape, dtype=dtype, storage=expected)


def test_a_wanted_storage_falls_back_in_the_same_order():
    def chosen(shape, wanted, gpu="Adreno 640"):
        return storage.choose_storage(pk.TensorDescriptor(shape), describe(gpu), wanted).storage

    assert chosen((8, 8, 3), "single_texture_2d") == "single_texture_2d"
    assert chosen((8, 8, 5), "single_texture_2d") == "texture_2d"
    assert chosen((8, 4096, 4), "texture_3d") == "texture_2d"
    assert chosen((8, 8, 4), "texture_array", "Adreno 540") == "image_buffer"
    assert chosen((8, 8, 4), "dense") == "dense"
    with pytest.raises(pk.LaunchError, match="not a storage type"):
        chosen((8, 8, 4), "texture")


def test_auto_on_a_device_that_prefers_textures(device, monkeypatch):
    if not all(device.description.max_image_2d):
        pytest.skip("the device has no textures")
    posing = replace(device.description, vendor="mali", api="opencl", is_gpu=True, max_image_2d=(8, 8))
    with monkeypatch.context() as patch:
        patch.setattr(device, "description", posing)
        arrays = [np.arange(height * 24.0).reshape(height, 3, 8) for height in (4, 8, 9)]
        tensors = [pk.tensor(array, storage="auto") for array in arrays]
    assert [tensor.storage for tensor in tensors] == ["texture_2d", "texture_array", "image_buffer"]
    for tensor, array in zip(tensors, arrays):
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        (
            (1, 20000, 4),
            {"storage": "texture_2d"},
            "extent is 20000 x 1 texels, and the limit is 16384 x 16384",
        ),
        ((1, 1, 9000), {"storage": "texture_array"}, "extent is 1 x 1 x 2250 texels"),
        ((2, 1, 1100, 4), {"storage": "texture_3d"}, "extent is 2200 x 1 x 1 texels"),
        ((1, 1, 5), {"storage": "single_texture_2d"}, "at most 4 channels"),
        ((1, 1, 4), {"storage": "image_buffer", "dtype": np.uint8}, "not uint8"),
        ((1 << 20, 1 << 20, 4), {"storage": "auto"}, "the largest allocation"),
    ],
)
def test_a_named_storage_that_does_not_fit_says_why(shape, options, reason):
    with pytest.raises(pk.LaunchError, match=reason):
        pk.empty(shape, device="interpret", **options)


def test_the_widest_texture_works_and_one_wider_is_refused(device):
    widest = device.description.max_image_2d[0]
    if not 0 < widest <= 1 << 17:
        pytest.skip("the device's textures have no limit within reach")
    data = np.arange(widest * 4.0).reshape(1, widest, 4)
    src = pk.tensor(data, storage="texture_2d")
    double[src.grid](src, dst := pk.empty_like(src))
    np.testing.assert_array_equal(dst.numpy(), 2 * data)
    with pytest.raises(pk.LaunchError, match=f"extent is {widest + 1} x 1"):
        pk.empty((1, widest + 1, 4), storage="texture_2d")


@pytest.mark.parametrize("kind", ["image_buffer", "texture_2d", "texture_3d"])
def test_a_texture_in_place_works_or_is_refused(device, kind):
    if not all(device.description.max_image_3d):
        pytest.skip("the device has no textures")
    data = np.arange(30.0).reshape(2, 3, 5)
    tensor = pk.tensor(data, storage=kind)
    if device.description.read_write_images:
        double[tensor.grid](tensor, tensor)
        data *= 2
    else:
        with pytest.raises(pk.LaunchError, match="both reads and writes"):
            double[tensor.grid](tensor, tensor)
    np.testing.assert_array_equal(tensor.numpy(), data)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_textures_lie_over_one_buffer_with_padded_rows(device, precision):
    description, data = device.description, np.arange(210.0).reshape(2, 3, 5, 7)
    descriptor = pk.TensorDescriptor(data.shape, precision, storage="texture_2d")
    size = storage.footprint(descriptor, description)
    if size is None:
        with pytest.raises(pk.LaunchError, match=r"over a buffer|no such images"):
            storage.allocate(descriptor, device, device.allocate(1 << 16))
        return
    step = -(-size // description.view_alignment) * description.view_alignment
    arena = device.allocate(2 * step)
    src, dst = (
        pk.Tensor(descriptor, device, storage.allocate(descriptor, device, device.view(arena, offset, size)))
        for offset in (0, step)
    )
    storage.upload(descriptor, device, src.memory, data)
    shift[src.grid](src, dst)
    expected = np.pad(data[:, :-1, 1:], [(0, 0), (1, 0), (0, 1), (0, 0)])
    np.testing.assert_array_equal(dst.numpy(), expected)

    # The buffer itself holds the result: 3 rows of 2 slices, each row starting with 5 positions of 2 batches.
    device.download(arena, raw := np.empty(2 * step, np.uint8))
    rows = raw[step : step + size].view(descriptor.dtype).reshape(3, 2, -1, 4)
    assert rows.shape[2] % description.image_row_alignment == 0
    np.testing.assert_array_equal(
        rows[:, 0, :10].reshape(3, 5, 2, 4), expected[..., :4].transpose(1, 2, 0, 3)
    )
    with pytest.raises(pk.LaunchError, match=f"takes {size} bytes of a buffer"):
        storage.allocate(descriptor, device, device.allocate(size - 1))


@pytest.mark.parametrize(("language", "sampler"), [("opencl", "CLK_ADDRESS_CLAMP"), ("msl", "clamp_to_zero")])
def test_a_zero_border_is_left_to_the_sampler(language, sampler):
    def source(kind):
        descriptor = pk.TensorDescriptor((8, 8, 8), storage=kind)
        return shift.source(language, descriptor, descriptor.replace(storage="dense"))

    for kind in ("texture_2d", "texture_array"):
        assert sampler in source(kind) and "?" not in source(kind)
    assert sampler not in source("buffer") and "?" in source("buffer")


@pk.kernel
def total(src, dst):
    sums = pk.accum4(0)
    for x in range(src.Width()):
        sums += src.Read(x, 0, 0)
    dst.Write(sums, 0, 0, 0)


def test_the_sum_of_4096_ones(device, precision):
    ones, result = pk.tensor(np.ones((1, 4096, 4)), precision), pk.empty((1, 1, 4), precision)
    total[1](ones, result)
    # In half, 2048 + 1 rounds to 2048. A device that computes in float instead is allowed to be right.
    is_exact = device.name in ("interpret", "metal-emu")
    allowed = {4096} if precision != "f16" else {2048} if is_exact else {2048, 4096}
    assert set(result.numpy().flat) <= allowed
