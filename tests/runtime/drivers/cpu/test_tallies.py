"""Each thread keeps a tally of its additions to one element, which must still find every overflow."""

import numpy as np
import pytest

import pykern as pk

pytestmark = pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])


@pk.kernel
def add_all(terms, totals):
    i = pk.global_id(0)
    if i % 3:
        totals[pk.global_id(1)] += terms[i]


@pk.kernel
def take_all(terms, totals):
    totals[0] -= terms[pk.global_id(0)]


def test_a_sum_that_just_fits(dtype):
    terms, limits = (np.arange(100_000) % 1000 == 1).astype(np.int64), np.iinfo(dtype)
    expected = int(terms[np.arange(len(terms)) % 3 != 0].sum())
    totals = np.full(3, limits.max - expected, dtype)
    add_all[len(terms), 3](terms, totals, device="cpu")
    assert totals.tolist() == [limits.max] * 3
    totals[0] = limits.min + 100
    take_all[len(terms)](terms, totals, device="cpu")
    assert totals[0] == limits.min
    assert "i128" in add_all.source("llvm", terms, totals, grid=(len(terms), 3))


def test_one_more_is_a_fault(dtype):
    terms, limits = (np.arange(100_000) % 1000 == 1).astype(np.int32), np.iinfo(dtype)
    with pytest.raises(pk.CheckError, match=r"work item \d+ (has|overflows).*\n +totals\[0\] -="):
        take_all[len(terms)](terms, np.full(1, limits.min + 99, dtype), device="cpu")


def test_shares_that_wrap_to_nothing_are_a_fault(dtype):
    with pytest.raises(pk.CheckError):
        take_all[64](np.full(64, 1 << 62), np.zeros(1, dtype), device="cpu")


def test_each_addition_of_an_unrolled_loop_counts(dtype):
    @pk.kernel
    def count(totals, out):
        own = pk.private_array(4, pk.int32)
        own[pk.global_id(0) % 4] = 1
        for k in range(4):
            totals[0] += 1
            out[pk.global_id(0)] += own[k]

    count[20](totals := np.zeros(1, dtype), np.zeros(20, np.int32), device="cpu")
    assert totals[0] == 80


def test_a_sum_of_what_a_texture_holds(dtype):
    @pk.kernel
    def total(image, totals):
        totals[0] += image.Read(pk.global_id(0), 0, 0).x

    image = pk.tensor(np.full((1, 20, 4), 3, np.int32), storage="texture_2d", device="cpu")
    total[20](image, totals := np.zeros(1, dtype))
    assert totals[0] == 60
    with pytest.raises(pk.CheckError):
        total[20](image, np.full(1, np.iinfo(dtype).max - 59, dtype))
