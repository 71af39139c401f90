"""Reads with a zero border are shared only where they are sure to be of one texel."""

import numpy as np
import pytest

import pykern as pk

DATA = np.arange(1, 7 * 5 * 4 + 1, dtype=np.float32).reshape(7, 5, 4)


def moved(rows=0, columns=0):
    return np.pad(DATA, [(4, 4), (4, 4), (0, 0)])[4 + rows :, 4 + columns :][:7, :5]


@pk.kernel
def windows(src, dst):
    x, y = pk.global_id(0), pk.global_id(1)
    total = pk.float4(0)
    for row in (0, 1, 2):
        for dy in (-1, 0, 1):
            total += src.Read(x, y + row + dy, 0, border="zero")
    dst.Write(total, x, y, 0)


@pk.kernel
def changing(src, dst):
    x, y = pk.global_id(0), pk.global_id(1)
    row = y
    total = src.Read(x, row, 0, border="zero")
    row += 1
    total += 2 * src.Read(x, row, 0, border="zero")
    if x >= 0:
        row += 1
    total += 4 * src.Read(x, row, 0, border="zero")
    for _ in range(src.Slices()):
        row -= 3
    total += 8 * src.Read(x, row, 0, border="zero") + 16 * src.Read(x - 1, y, 0, border="zero")
    dst.Write(total + 32 * src.Read(x, 1 + y, 0, border="zero"), x, y, 0)


@pk.kernel
def rewriting(src, dst):
    x, y = pk.global_id(0), pk.global_id(1)
    dst.Write(src.Read(x, y, 0), x, y, 0)
    dst.Write(dst.Read(x, y, 0, border="zero") * 2, x, y, 0)
    dst.Write(dst.Read(x, y, 0, border="zero") + 1, x, y, 0)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (windows, sum(moved(row + dy) for row in (0, 1, 2) for dy in (-1, 0, 1))),
        (changing, moved() + 34 * moved(1) + 4 * moved(2) + 8 * moved(-1) + 16 * moved(0, -1)),
        (rewriting, DATA * 2 + 1),
    ],
)
def test_results(device, kernel, expected):
    src = pk.tensor(DATA, device=device)
    kernel[5, 7](src, dst := pk.empty_like(src))
    np.testing.assert_array_equal(dst.numpy(), expected)


def test_overlapping_windows_load_each_texel_once():
    src, dst = pk.TensorDescriptor(DATA.shape), pk.TensorDescriptor(DATA.shape)
    assert str(windows.source("opencl", src, dst)).count("src[") == 5
