"""Vectors of 3 and 8 lanes, rows as vectors, and the products of vectors."""

import itertools
import re

import numpy as np
import pytest

import pykern as pk
from pykern.runtime.drivers.cuda.compiler import compiled
from pykern.testing import assert_close

float8, int3 = pk.float32.with_lanes(8), pk.int32.with_lanes(3)


def whole(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


@pk.kernel
def geometry(a, b, rows, numbers):
    i = pk.global_id(0)
    u, v = pk.float3(a[i]), pk.float3(b[i, 1:4])
    rows[0, i] = pk.cross(u, v)
    rows[1, i] = pk.where(u < v, u.zxy, -v) * 2 + a[i]
    rows[2, i] += pk.float3(pk.float4(b[i, 0:4]).wy, u.z) if u.x > 0 else int3(u) % 4
    for _ in range(i % 3):
        u = u.yzx + pk.dot(u, v)
    u[i % 3] = 7
    u.xy = u.yx
    rows[3, i, :] = u
    numbers[i] = pk.float4(pk.norm(v), pk.dot(v, a[i]), max(v) + len(v), any(v == 0))


def test_three_lanes(device):
    a, b, rows, numbers = whole(37, 3), whole(37, 5, seed=1), np.ones((4, 37, 3), np.float32), whole(37, 4)
    geometry[37](a, b, rows, numbers)
    v, turned = b[:, 1:4], a.copy()
    for i, u in enumerate(a):
        for _ in range(i % 3):
            u = u[[1, 2, 0]] + u @ v[i]
        turned[i] = np.where(np.arange(3) == i % 3, 7, u)[[1, 0, 2]]
    third = np.where(a[:, :1] > 0, np.stack([b[:, 3], b[:, 1], a[:, 2]], 1), a % 4)
    np.testing.assert_array_equal(
        rows, [np.cross(a, v), np.where(a < v, a[:, [2, 0, 1]], -v) * 2 + a, third + 1, turned]
    )
    lengths = np.linalg.norm(v.astype(float), axis=1)
    assert_close(numbers, np.stack([lengths, (v * a).sum(1), v.max(1) + 3, (v == 0).any(1)], 1))


@pk.kernel(group=8)
def shared(a, out, totals, type: pk.Const):
    i, j, lanes = pk.global_id(0), pk.local_id(0), len(type(0))
    cells, own = pk.local_array(9, type), pk.private_array(2, type)
    cells[j] = own[j % 2] = type(a[lanes * i : lanes * i + lanes])
    cells[8] += own[j % 2]
    own[0] = own[0][::-1] + own[1]
    pk.barrier()
    out[0, i] = cells[7 - j] * cells[8]
    out[1, i] = own[0] + pk.group_max(cells[j])
    out[2, i] = pk.dot(cells[j], own[1]) + sum(own[0])
    totals[:] += cells[j]


@pytest.mark.parametrize("type", [pk.float3, float8, pk.int16.with_lanes(8)], ids=str)
def test_in_arrays_and_among_a_group(device, type):
    lanes = len(type(0))
    a = whole(2, 8, lanes, dtype=type.dtype)
    out, totals = np.zeros((3, 16, lanes), np.float32), np.zeros(lanes, type.dtype)
    shared[16](a.ravel(), out, totals, type)
    second = a * (np.arange(8) % 2)[:, None]
    first = (a - second)[..., ::-1] + second
    sums = (a * second + first).sum(2, keepdims=True) + 0 * a
    expected = a[:, ::-1] * a.sum(1, keepdims=True), first + a.max(1, keepdims=True), sums
    np.testing.assert_array_equal(out, np.reshape(expected, out.shape))
    np.testing.assert_array_equal(totals, a.sum((0, 1)))


@pytest.mark.parametrize("narrow", [pk.float16, pk.bfloat16], ids=str)
def test_narrow_vectors_are_summed_in_float32(device, narrow):
    @pk.kernel
    def sums(a, out):
        total = a.dtype.with_lanes(3)(0)
        for row in range(len(a)):
            total += a[row]
        v = a.dtype.with_lanes(3)(a[0]) * 256
        out[0], out[1], out[2] = total, pk.cross(v, v.zyx), pk.norm(v)

    a, out = np.tile(np.array([1, 2, 33], narrow), (101, 1)), np.zeros((3, 3), np.float32)
    sums[1](a, out)
    np.testing.assert_array_equal(out[:2], [[101, 202, 3333], np.cross([1, 2, 33], [33, 2, 1]) << 16])
    assert_close(out[2], [256 * 1094**0.5] * 3)


def test_a_strided_row_is_read_before_it_is_written(device):
    @pk.kernel
    def reverse(a):
        a[:, 1] = float8(a[::-1, 1])

    a = whole(8, 2)
    expected = np.stack([a[:, 0], a[::-1, 1]], 1)
    reverse[1](a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("line", ["a[1, 0] = pk.float3(a[0]).x", "a[0] = pk.float3(1)"])
def test_a_row_of_another_length_is_a_fault(device, line):
    with pytest.raises(pk.CheckError, match="must have 3 elements"):
        pk.from_source(f"def f(a):\n    {line}")[1](whole(2, 4))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a[0, 0] = pk.cross(pk.float4(1), pk.float4(2)).x", "cross takes vectors of 3 lanes"),
        ("a[0, 0] = pk.norm(a[0])", "norm takes a vector"),
        ("a[0, 0] = pk.float3(a).x", "is not a row of numbers"),
        ("a[0, 0] = pk.float3(pk.private_array(5, float)).x", "has 5 elements"),
        ("a[0, 0] = (pk.float3(1) + pk.float4(1)).x", "different numbers of lanes"),
        ("a[0, 0] = pk.float3(1).w", "no attribute 'w'"),
        ("a[0, 0] = a.dtype.with_lanes(5)(1).x", "with_lanes"),
        ("v = FIVE(a[0, 0]); a[0, 0] = v.x", "2, 3, 4 or 8 lanes, not 5"),
        ("a[0, 0:4] = pk.float3(1)", "cannot convert float3 to float4"),
    ],
)
def test_refusals(line, message):
    kernel = pk.from_source(f"FIVE = pk.float32.with_lanes(5)\ndef f(a):\n    {line}")
    with pytest.raises(pk.CompileError, match=message) as caught:
        kernel[1](whole(2, 4), device="interpret")
    assert caught.value.span.line == 3


def test_the_products_run_in_python_too():
    assert pk.norm(pk.cross(pk.float3(3, 0, 0), pk.float3(0, 2, 0))) == 6


@pk.kernel
def byte_dots(signed, unsigned, out):
    i = pk.global_id(0)
    for at, (a, b) in enumerate(itertools.product((signed, unsigned), (signed, unsigned))):
        out[at, i] = pk.dot(a[i, 0:4], b[i, 4:8])
    out[4, i] = pk.dot(pk.int8.with_lanes(8)(signed[i]), unsigned[0])
    out[5, i] = pk.dot(signed[0, 0:4], signed[1, 0:4]) + pk.dot(signed[i, 0:2], unsigned[i, 0:2])


def test_dots_of_bytes(device):
    unsigned = np.random.default_rng(0).integers(0, 256, (203, 8), np.uint8)
    unsigned[2:6] = np.array([0, 127, 128, 255])[:, None]
    signed, out = unsigned.view(np.int8).copy(), np.zeros((6, 203), np.int32)
    byte_dots[203](signed, unsigned, out)
    s, u = signed.astype(int), unsigned.astype(int)
    pairs = [(a[:, :4] * b[:, 4:]).sum(1) for a, b in itertools.product((s, u), repeat=2)]
    np.testing.assert_array_equal(out, [*pairs, s @ u[0], s[0, :4] @ s[1, :4] + (s * u)[:, :2].sum(1)])


def test_dots_of_bytes_use_the_instructions():
    arguments = np.zeros((8, 8), np.int8), np.zeros((8, 8), np.uint8), np.zeros((6, 8), np.int32)
    code = byte_dots.code("cuda", arguments, None, None, "NVIDIA T4")
    assert compiled(code.text, code.interface.name, 75).startswith(b"\x7fELF")
    for text in (code.text, byte_dots.source("opencl", *arguments, device="NVIDIA T4")):
        assert len(set(re.findall(r"dp4a\.[su]32\.[su]32", text))) == 4
    assert "dp4a" not in byte_dots.source("opencl", *arguments, device="NVIDIA P100")
