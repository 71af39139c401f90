"""Numba functions as helpers, and launches from inside Numba functions."""

import math
import sys

import numba
import numpy as np
import pytest

import pykern as pk


@numba.njit
def clamp(value, low=0.0, high=1.0):
    return min(max(value, low), high)


@numba.njit(fastmath=True)
def shade(row, at):
    t = clamp(row[at])
    return t * t * (3 - 2 * t), math.sqrt(t)


@pk.kernel
def shaded(x, out):
    i = pk.global_id(0)
    smooth, root = shade(x, i)
    out[i] = smooth + root


@pk.kernel
def scale(src, dst, factor, offset: pk.int8 = 0):
    x, y = pk.global_id(0), pk.global_id(1)
    dst[y, x] = src[y, x] * factor + offset


@pk.kernel(group=32)
def total(x, out, square: pk.Const):
    value = x[pk.global_id(0)]
    value = pk.group_sum(value * value if square else value)
    if pk.local_id(0) == 0:
        pk.atomic_add(out, 0, value)


@numba.njit(nogil=True)
def scale_over(width, height, src, dst, factor, offset):
    scale[width, height](src, dst, factor, offset)


def python_calls(function, *arguments):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    # Numba reports its own function to the profiler.
    return [name for name in calls if name != function.__name__]


def test_njit_function_is_a_helper(device):
    x = np.linspace(-0.5, 1.5, 41, dtype=np.float32)
    out = np.empty_like(x)
    shaded[len(x)](x, out, device=device)
    np.testing.assert_allclose(out, [sum(shade(x, at)) for at in range(len(x))], rtol=1e-5)


def test_launch_stays_out_of_the_interpreter():
    src = np.arange(300 * 401, dtype=np.float32).reshape(300, 401)
    dst = np.zeros_like(src)
    scale_over(401, 300, src, dst, 2.0, 1)
    assert python_calls(scale_over, 401, 300, src, dst, 0.5, -3) == []
    np.testing.assert_array_equal(dst, src * 0.5 - 3)


def test_strided_arrays():
    src, block = np.arange(120.0).reshape(10, 12)[::-2, 1::3], np.zeros((8, 5))
    scale_over(4, 5, src, block.T[:, ::2], 1.0, 0)
    assert python_calls(scale_over, 4, 5, src, block.T[:, ::2], 3.0, 0) == []
    np.testing.assert_array_equal(block[::2], 3 * src.T)
    assert not block[1::2].any()


def test_one_array_passed_twice():
    x = np.ones((3, 20), np.float32)
    scale_over(20, 3, x, x, 4.0, 1)
    assert (x == 5).all()


def test_bad_launches_raise_and_write_nothing():
    block = np.ones((4, 20), np.float32)
    with pytest.raises(pk.LaunchError, match="overlap"):
        scale_over(20, 3, block[:3], block[1:], 2.0, 0)
    with pytest.raises(pk.LaunchError, match="grid"):
        scale_over(-1, 2, block[:2], block[2:], 2.0, 0)
    with pytest.raises(pk.LaunchError, match="does not fit"):
        scale_over(20, 2, block[:2], block[2:], 2.0, 1000)
    scale_over(0, 2, block[:2], block[2:], 2.0, 0)
    assert (block == 1).all()


def test_groups_constants_and_a_kernel_as_an_argument():
    @numba.njit
    def moments(kernel, x):
        out = np.zeros(2, np.int32)
        kernel[len(x)](x, out[:1], False)
        kernel[(len(x),)](x, out[1:], True)
        return out

    x = np.arange(640, dtype=np.int32)
    assert moments(total, x).tolist() == [x.sum(), (x * x).sum()]
    with pytest.raises(pk.LaunchError, match="does not divide"):
        moments(total, x[:50])


def test_launch_from_a_parallel_loop():
    @numba.njit(parallel=True)
    def each(src, dst):
        for at in numba.prange(len(src)):
            scale[src.shape[2], src.shape[1]](src[at], dst[at], at)

    src = np.ones((6, 200, 200), np.int32)
    dst = np.empty_like(src)
    each(src, dst)
    np.testing.assert_array_equal(dst, src * np.arange(6)[:, None, None])


@pytest.mark.parametrize(
    ("caller", "cause"),
    [
        (lambda x: total[32](x, x, x[0] > 0), "pk.Const"),
        (lambda x: total[32](x, x, True, group=32), "by position"),
        (lambda x: total[32]([1], x, True), "arrays and numbers"),
        (lambda x: total[32](x), "missing"),
        (lambda x: total[1.5](x, x, True), "a grid is"),
    ],
)
def test_refusals_name_the_cause(caller, cause):
    with pytest.raises(pk.LaunchError, match=cause):
        numba.njit(caller)(np.zeros(32, np.int32))


def test_each_caller_has_the_globals_of_its_own_compilation():
    factor = 2

    @pk.kernel
    def times(src, dst):
        dst[pk.global_id(0)] = src[pk.global_id(0)] * factor

    def call(src, dst):
        times[1](src, dst)
        return dst[0]

    early, ones = numba.njit(call), np.ones(1)
    assert early(ones, np.zeros(1)) == 2
    factor = 3
    assert numba.njit(call)(ones, np.zeros(1)) == 3
    assert early(ones, np.zeros(1)) == 2
    with pytest.raises(pk.LaunchError, match="recompile"):
        early(ones, ones)
    early.recompile()
    assert early(ones, np.zeros(1)) == early(ones, ones) == 3


@pk.kernel
def apply(src, dst, function: pk.Const):
    dst[0] = function(src, src[0])


def halved(row, value):
    return value / 2


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_helpers_declared_signature_converts(dtype):
    src, dst = np.array([301.5]).astype(dtype), np.zeros(1)
    # One function under each signature, which the cache must tell apart.
    for signature in (
        "int32({0}[:], {0})",
        "float64({0}[:], uint16)",
        "uint8({0}[:], float64)",
        "int32(int32[:], int32); float32(float32[:], float32)",
    ):
        helper = numba.njit(signature.format(dtype.__name__).split("; "))(halved)
        apply[1](src, dst, helper, device="cpu")
        assert dst[0] == helper(src, src[0])


def test_a_helper_may_use_numbas_types_and_prange():
    @numba.njit
    def helper(row, value):
        total = numba.float32(0)
        for at in numba.prange(len(row)):
            total += numba.int16(row[at])
        return total

    src, dst = np.float32([1.5, 2.75]), np.zeros(1)
    apply[1](src, dst, helper, device="cpu")
    assert dst[0] == helper(src, 0) == 3


@pytest.mark.parametrize(
    ("decorator", "cause"),
    [(numba.njit(locals={"value": numba.int8}), "locals="), (numba.vectorize, "DUFunc")],
)
def test_helpers_that_would_mean_something_else_are_refused(decorator, cause):
    with pytest.raises(pk.CompileError, match=cause):
        apply[1](np.ones(1), np.zeros(1), decorator(halved), device="cpu")


def test_a_fault_is_raised_through_njit_code():
    halve = pk.from_source("def halve(a):\n    i = pk.global_id(0)\n    assert a[i] % 2 == 0\n    a[i] //= 2")

    @numba.njit
    def twice(a):
        halve[len(a)](a)
        halve[len(a)](a)

    with pytest.raises(pk.CheckError, match="work item 1 fails an assertion"):
        twice(np.array([4, 6, 8]))
    twice(values := np.array([4, 8]))
    assert values.tolist() == [1, 2]
