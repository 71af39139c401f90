import math

import numpy as np
import pytest

import pykern as pk
from pykern.testing import assert_close


@pytest.fixture(params=["buffer", "dense"])
def storage(request):
    return request.param


def random(*shape):
    """Values that a half holds exactly."""
    return np.random.default_rng(sum(shape)).integers(-64, 64, shape) / 16


@pk.kernel
def center(src: pk.Tensor, dst: pk.Tensor, scale: float):
    x, y = pk.global_id(0), pk.global_id(1)
    total = pk.accum4(0)
    for s in range(src.Slices()):
        total += src.Read(x, y, s)
    mean = (total.x + total.y + total.z + total.w) / src.Channels()
    for s in range(src.Slices()):
        dst.Write((src.Read(x, y, s) - mean) * scale, x, y, s)


def test_center(device, precision, storage):
    for channels in (1, 3, 5, 17):
        data = random(2, 5, 6, channels)
        src = pk.tensor(data, precision=precision, storage=storage)
        dst = pk.empty_like(src)
        center[6, 5](src, dst, 2.0)
        assert_close(dst, (data - data.mean(-1, keepdims=True)) * 2)


def test_padding_lanes_read_as_zero_or_fill(device, storage):
    @pk.kernel
    def spoil(dst):
        dst.Write(pk.float4(-1, -2, math.nan, math.inf), 0, 0, 0)

    @pk.kernel
    def inspect(src, out):
        out[0, 0:4], out[1, 0:4] = src.Read(0, 0, 0), src.Read(0, 0, 0, fill=-math.inf)

    tensor, out = pk.empty((1, 1, 2), storage=storage), np.zeros((2, 4), np.float32)
    spoil[1](tensor)
    inspect[1](tensor, out)
    assert out.tolist() == [[-1, -2, 0, 0], [-1, -2, -math.inf, -math.inf]]


def test_borders_and_addresses(device, storage):
    @pk.kernel
    def shifted(src, zero, clamp, walked, channel, dx: int, dy: int):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        zero.Write(src.Read(x + dx, y + dy, s, border="zero"), x, y, s)
        clamp.Write(src.Read(x + dx, y + dy, s, border="clamp"), x, y, s)
        address, total = src.GetAddress(x, y, 0), pk.accum4(0)
        for _ in range(s + 1):
            total += src.Read(address)
            address += src.SliceStride()
        walked.Write(total - src.Read(address - (s + 1) * src.SliceStride()), x, y, s)
        channel.Write(src.ReadPerChannel(x, y, src.Channels() - 1 - s), x, y, s)

    data = random(2, 4, 5, 7)
    src = pk.tensor(data, storage=storage)
    outputs = [pk.empty_like(src) for _ in range(4)]
    for dx, dy in ((-2, 1), (3, -1)):
        shifted[src.grid](src, *outputs, dx, dy)
        for output, mode in zip(outputs, ("constant", "edge")):
            padded = np.pad(data, ((0, 0), (3, 3), (3, 3), (0, 0)), mode)
            assert_close(output, padded[:, 3 + dy : 7 + dy, 3 + dx : 8 + dx])
    assert_close(outputs[2], data * (np.arange(7) >= 4))
    assert_close(outputs[3], data[..., 6 - np.arange(7) // 4])


def test_sampling(device, precision):
    @pk.kernel
    def sample(src, points, nearest, bilinear):
        n = pk.global_id(0)
        nearest.Write(src.ReadNearest(points[n, 0], points[n, 1], 0), n, 0, 0)
        bilinear.Write(src.ReadBilinear(points[n, 0], points[n, 1], 0), n, 0, 0)

    data = random(4, 5, 3)
    points = np.array([[0, 0], [1.25, 2.5], [-0.5, 1], [4.5, 3.75], [-40, 1e10], [3.9, 0.1]], np.float32)
    nearest, bilinear = (pk.empty((1, 6, 3), precision=precision) for _ in range(2))
    sample[6](pk.tensor(data, precision=precision), points, nearest, bilinear)
    inside = np.clip(points, 0, (4, 3))
    assert_close(nearest, [[data[int(y), int(x)] for x, y in inside]])
    tent = [
        np.maximum(0, 1 - abs(inside[:, axis, None] - np.arange(size))) for axis, size in ((0, 5), (1, 4))
    ]
    assert_close(bilinear, np.einsum("nx,ny,yxc->nc", *tent, data)[None])


def test_depth(device, storage):
    @pk.kernel
    def along_depth(src, dst):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        for z in range(src.Depth()):
            ahead = src.Read(x, y, s, z=z + 1, border="zero")
            dst.Write(ahead + src.ReadBilinear(x, y, s, z=z - 0.5), x, y, s, z=z)

    data = random(2, 3, 4, 3, 5)
    src = pk.tensor(data, storage=storage)
    dst = pk.empty_like(src)
    along_depth[src.grid](src, dst)
    ahead = np.concatenate([data[:, :, :, 1:], 0 * data[:, :, :, :1]], 3)
    assert_close(dst, ahead + (data + data[:, :, :, [0, 0, 1]]) / 2)
    with pytest.raises(pk.LaunchError, match="'src' has a depth of 3"):
        center[4, 3](src, dst, 1.0)


@pk.kernel
def add(a, b, dst):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(a.Read(x, y, s) + b.Read(x, y, s) + pk.batch_id(), x, y, s)


def test_batches_broadcast_or_are_refused(device):
    many, one = random(3, 2, 5, 4), random(1, 2, 5, 4)
    dst = pk.empty(many.shape)
    add[dst.grid](pk.tensor(many), pk.tensor(one), dst)
    assert_close(dst, many + one + np.arange(3).reshape(3, 1, 1, 1))
    with pytest.raises(pk.LaunchError, match="batches differ: 'a' has 2 and 'dst' has 3"):
        add[dst.grid](pk.tensor(many[:2]), pk.tensor(one), dst)
    with pytest.raises(pk.LaunchError, match="same places in 'dst'"):
        add[dst.grid](pk.tensor(many), pk.tensor(one), pk.empty(one.shape))


def test_no_group_spans_two_batch_elements(device):
    @pk.kernel(group=4)
    def totals(src, per_batch, overall, repeat: pk.Const):
        total = pk.group_sum(src.Read(pk.global_id(0), 0, 0).x)
        if pk.local_id(0) == 0:
            per_batch[0 if repeat else pk.batch_id(), pk.group_id(0)] = total
            pk.atomic_add(overall, 0, total)

    data, per_batch, overall = random(3, 1, 8, 1), np.zeros((3, 2), np.float32), np.zeros(1, np.float32)
    totals[8](pk.tensor(data), per_batch, overall, False)
    assert_close(per_batch, data.reshape(3, 2, 4).sum(-1))
    assert overall[0] == data.sum()
    with pytest.raises(pk.LaunchError, match="same places in 'per_batch'"):
        totals[8](pk.tensor(data), per_batch, overall, True)


def test_explicit_batches_run_once(device):
    @pk.kernel
    def over_batch(src, dst):
        x, total = pk.global_id(0), pk.accum4(0)
        for b in range(src.Batch()):
            total += src.Read(x, 0, 0, b=b)
        dst.Write(total, x, 0, 0, b=0)

    data, dst = random(3, 1, 5, 4), pk.empty((1, 5, 4))
    over_batch[5](pk.tensor(data), dst)
    assert_close(dst, data.sum(0))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.bool_])
def test_other_dtypes_and_in_place_updates(device, dtype):
    @pk.kernel
    def invert(src, dst):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        dst.Write((~src.Read(x, y, s)).astype(dst.dtype), x, y, s)

    data = np.random.default_rng(0).integers(0, 3, (2, 3, 6)).astype(dtype)
    tensor = pk.tensor(data)
    invert[tensor.grid](tensor, tensor)
    assert tensor.dtype == dtype
    assert_close(tensor, ~data)


@pytest.mark.parametrize(
    "read",
    [
        "src.Read(0, 0, 0, fill={})[3]",
        "pk.tile.sum(pk.tile.load(src, (0, 0, pk.tile.arange(9, 10)), other={}))",
    ],
)
def test_what_stands_in_for_integers_is_an_integer(read):
    def run(value):
        text = f"@pk.kernel(group=1)\ndef subject(src: pk.Tensor, out, x):\n out[0] = {read.format(value)}"
        src = pk.tensor(np.ones((1, 1, 1), np.int32), device="interpret")
        pk.from_source(text)[1](src, out := np.zeros(1, np.float32), 0.5)
        return out[0]

    assert run(-2.0) == -2
    for value in (0.5, "x"):
        with pytest.raises(pk.CompileError, match="stands in for elements of int32"):
            run(value)
