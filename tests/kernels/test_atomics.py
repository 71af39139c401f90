"""Atomics on every type, against NumPy's `ufunc.at`."""

import numpy as np
import pytest

import pykern as pk

ITEMS = 96
NARROW = [np.int8, np.uint8, np.int16, np.uint16, np.float16]
WIDE = [np.int64, np.uint64, np.float64]


def has_wide_atomics(device):
    description = device.description
    return (
        description.api in ("cpu", "cuda", "interpret")
        or "cl_khr_int64_base_atomics" in description.extensions
    )


def values_of(dtype):
    """Their sums are exact in any order, and the wide ones carry from one half into the other."""
    small = np.random.default_rng(0).integers(-3 if np.dtype(dtype).kind != "u" else 0, 4, ITEMS)
    return (small * (0x1_F000_0001 if dtype in WIDE else 1)).astype(dtype)


@pk.kernel(group=32)
def every_atomic(a, out, olds, per_group):
    i, item = pk.global_id(0), pk.local_id(0)
    shared = pk.local_array(3, a.dtype)
    if item < 3:
        shared[item] = 0
    pk.barrier()
    pk.atomic_add(out, (0, i % 3), a[i])
    pk.atomic_min(out, (1, i % 3), a[i])
    pk.atomic_max(out, (2, i % 3), a[i])
    olds[0, i] = pk.atomic_add(out, (3, 0), 1)
    olds[1, i] = pk.atomic_exchange(out, (3, 1), i + 1)
    olds[2, i] = pk.atomic_cas(out, (3, 2), 0, i + 1)
    pk.atomic_add(shared, i % 3, a[i])
    pk.barrier()
    if item < 3:
        per_group[pk.group_id(0), item] = shared[item]


@pytest.mark.parametrize("dtype", NARROW + WIDE)
def test_every_atomic(device, dtype):
    a, places = values_of(dtype), np.arange(ITEMS) % 3
    out, olds, per_group = np.zeros((4, 3), dtype), np.zeros((3, ITEMS), dtype), np.zeros((3, 3), dtype)
    out[1] = 2
    expected, sums = out.copy(), per_group.copy()
    if dtype in WIDE and not has_wide_atomics(device):
        with pytest.raises(pk.CompileError, match=r"(?s)no 64-bit atomics.*Use an array of"):
            every_atomic[ITEMS](a, out, olds, per_group)
        return
    every_atomic[ITEMS](a, out, olds, per_group)
    for row, ufunc in zip(expected, (np.add, np.minimum, np.maximum)):
        ufunc.at(row, places, a)
    np.add.at(sums, (np.arange(ITEMS) // 32, places), a)
    np.testing.assert_array_equal(out[:3], expected[:3])
    np.testing.assert_array_equal(per_group, sums)
    for row in range(2):
        assert sorted([*olds[row], out[3, row]]) == list(range(ITEMS + 1))
    winner = int(out[3, 2])
    assert olds[2].tolist() == [0 if item + 1 == winner else winner for item in range(ITEMS)]


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int64, np.uint64])
def test_bits_and_sums_need_no_wide_atomic(device, dtype):
    @pk.kernel
    def combine(a, ors, ands, xors, sums):
        i = pk.global_id(0)
        pk.atomic_or(ors, i % 31, a[i])
        pk.atomic_and(ands, i % 31, a[i])
        pk.atomic_xor(xors, i % 31, a[i])
        if a.dtype is not pk.bool_:
            pk.atomic_add(sums, i % 31, a[i])

    a = values_of(dtype)
    results = [np.zeros(31, dtype), ~np.zeros(31, dtype), np.zeros(31, dtype), np.ones(31, dtype)]
    expected = [result.copy() for result in results]
    combine[ITEMS](a, *results)
    for result, wanted, ufunc in zip(
        results, expected, (np.bitwise_or, np.bitwise_and, np.bitwise_xor, np.add)
    ):
        ufunc.at(wanted, np.arange(ITEMS) % 31, a)
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64])
def test_vectors_go_lane_by_lane(device, dtype):
    @pk.kernel(group=32)
    def add(a, out):
        i = pk.global_id(0)
        shared = pk.local_array(2, a.dtype.with_lanes(4))
        if i < 2:
            shared[i] = 0
        pk.barrier()
        pk.atomic_add(shared, i % 2, a[i, 0:4])
        pk.barrier()
        if i < 2:
            out[i, 0:4] = shared[i]

    a, out = np.resize(values_of(dtype), (32, 4)), np.zeros((2, 4), dtype)
    add[32](a, out)
    np.testing.assert_array_equal(out, a.reshape(16, 2, 4).sum(0))


def test_a_half_minimum_and_maximum_ignore_nan(device):
    @pk.kernel
    def extremes(a, out):
        pk.atomic_min(out, 0, a[pk.global_id(0)])
        pk.atomic_max(out, 1, a[pk.global_id(0)])

    out = np.full(2, np.nan, np.float16)
    extremes[4](np.array([6e-8, np.nan, -65504, -1], np.float16), out)
    assert out.tolist() == [-65504, 2.0**-24]


def test_a_signed_sum_that_leaves_its_range_is_a_fault(device):
    @pk.kernel
    def add_least(total):
        if pk.global_id(0) < 16:
            pk.atomic_add(total, 0, -(2**31))

    with pytest.raises(pk.CheckError):
        add_least[16](np.zeros(1, np.int32))
