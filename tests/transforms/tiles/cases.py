"""Checks that run on every device and on the model of NVIDIA's instructions. NumPy in float64 is the reference."""

import math

import numpy as np

import pykern as pk
from examples.tile_attention import attention
from examples.tile_matmul import matmul
from pykern import tile as tl
from pykern.testing import assert_close


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def check_matmul(device, rows, columns, depth, dtype, block=(32, 32, 16), group=64, result=np.float32):
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype, seed=1)
    c = pk.array(np.full((rows, columns), np.nan, result), device=device)
    matmul(pk.array(a, device=device), pk.array(b, device=device), c, block, group)()
    assert_close(c, wide(a) @ wide(b))


def check_attention(device, queries, keys, width, dtype, block=(32, 32), group=64):
    q, k, v = (
        normal(2, length, width, dtype=dtype, seed=seed) for seed, length in enumerate((queries, keys, keys))
    )
    out = pk.array(np.full(q.shape, np.nan, dtype), device=device)
    attention(*(pk.array(array, device=device) for array in (q, k, v)), out, block, group)()
    shares = np.exp(wide(q) @ wide(k).mT / math.sqrt(width))
    assert_close(out, shares / shares.sum(-1, keepdims=True) @ wide(v))


@pk.kernel
def product(a, b, c, left: pk.Const, right: pk.Const, rounding: pk.Const, sizes: pk.Const):
    rows, columns, shared = tl.arange(0, sizes[0]), tl.arange(0, sizes[1]), tl.arange(0, sizes[2])

    def operand(array, form, down, across):
        if form == "transposed":
            return tl.load(array, (across[:, None], down[None, :])).T
        values = tl.load(array, (down[:, None], across[None, :]))
        return -values if form == "negated" else values

    total = tl.dot(operand(a, left, rows, shared), operand(b, right, shared, columns), 1.0, rounding)
    tl.store(c, (rows[:, None], columns[None, :]), total)


def check_operand_forms(device, left, right, dtype, rounding="ieee", sizes=(32, 64, 32), group=64):
    rows, columns, depth = sizes
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype, seed=1)
    c = np.zeros((rows, columns), np.float32)
    forms = {"plain": lambda array: array, "transposed": lambda array: array.T.copy(), "negated": np.negative}
    product[group](
        forms[left](a), forms[right](b), c, left, right, rounding, sizes, group=group, device=device
    )
    assert_close(c, wide(a) @ wide(b) + 1, "f32" if rounding == "ieee" else "f32_f16")


@pk.kernel(group=128)
def product_then_everything(a, b, extra, out, rows_out, columns_out):
    i, j, k = tl.arange(0, 32), tl.arange(0, 32), tl.arange(0, 16)
    c = tl.load(a, (i[:, None], k[None, :])) @ tl.load(b, (k[:, None], j[None, :]))
    mixed = c + c.T * tl.load(extra, (i[:, None], j[None, :]))
    tl.store(out, (i[:, None], j[None, :]), mixed - tl.max(c, 0)[:, None])
    tl.store(rows_out, i, tl.sum(c, 1))
    tl.store(columns_out, j, tl.min(c, 0) + tl.sum(c))


def check_layout_changes(device):
    a, b, extra = normal(32, 16, dtype=np.float16), normal(16, 32, dtype=np.float16), normal(32, 32)
    out, rows, columns = (np.zeros(shape, np.float32) for shape in ((32, 32), 32, 32))
    product_then_everything[128](a, b, extra, out, rows, columns, device=device)
    c = wide(a) @ wide(b)
    assert_close(out, c + c.T * extra - c.max(0)[:, None])
    assert_close(rows, c.sum(1))
    assert_close(columns, c.min(0) + c.sum())


def convolved(x, weights, bias, stride=1, padding=0, dilation=1):
    x = np.pad(wide(x), ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    reach = [dilation * (size - 1) + 1 for size in weights.shape[1:3]]
    patches = np.lib.stride_tricks.sliding_window_view(x, reach, (1, 2))[
        :, ::stride, ::stride, :, ::dilation, ::dilation
    ]
    return np.einsum("byxihw,ohwi->byxo", patches, wide(weights)) + bias


def check_convolution(device, shape, outputs, size, storage, parameters=None, precision="f32_f16", **options):
    x, bias = normal(*shape, dtype=np.float16), normal(outputs)
    weights = normal(outputs, size, size, shape[-1], dtype=np.float16)
    src = pk.tensor(x, precision=precision, storage=storage, device=device)
    actual = pk.ops.conv2d(src, weights, bias, parameters=parameters, **options)
    assert_close(actual, convolved(x, weights, bias, **options))
