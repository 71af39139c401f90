"""Tuples, named tuples, dataclasses, `*args` and None as arguments."""

import dataclasses
from typing import ClassVar, NamedTuple

import numpy as np
import pytest

import pykern as pk
import pykern.language.tile as tl


class Spring(NamedTuple):
    stiffness: float
    rest: np.ndarray

    def force(self, i, x):
        return -self.stiffness * (x - self.rest[i])


@dataclasses.dataclass
class Settings:
    dt: float
    spring: Spring
    steps: pk.Const = 2
    bias: np.ndarray | None = None
    MASS: ClassVar[float] = 4.0

    @property
    def half(self):
        return self.dt / 2

    def kick(self, i, x):
        return self.half * self.spring.force(i, x) / self.MASS

    @staticmethod
    def twice(x):
        return 2 * x


@pk.kernel
def advance(out, x, settings: Settings):
    i = pk.global_id(0)
    value = x[i]
    for _ in pk.unroll(range(settings.steps)):
        value += settings.kick(i, value)
    if settings.bias is not None:
        value += settings.twice(settings.bias[i])
    out[i] = value


def test_a_dataclass_with_methods(device, in_python):
    x, rest = np.linspace(0, 1, 9, dtype=np.float32), np.linspace(2, 3, 9, dtype=np.float32)
    for settings in (
        Settings(0.1, Spring(3.0, rest)),
        Settings(0.3, Spring(2, rest[::-1])),
        Settings(0.3, Spring(2.0, rest), 3, x),
    ):
        out, expected = np.zeros(9, np.float32), np.zeros(9)
        advance[9](out, x, settings)
        in_python(advance, 9, [expected, x, settings])
        np.testing.assert_allclose(out, expected, rtol=1e-6)


@pk.kernel
def weighted(out, *terms, scale=1):
    i = pk.global_id(0)
    out[i] = scale * sum(weight * values[i] for weight, values in terms)


def test_any_number_of_arguments(device):
    a, b, out = np.arange(5, dtype=np.int32), np.ones(5, np.uint8), np.zeros(5, np.int32)
    weighted[5](out, (2, a), (3, pk.array(b)), (-1, a))
    np.testing.assert_array_equal(out, a + 3)
    weighted[5](out, (2, a), scale=3)
    np.testing.assert_array_equal(out, 6 * a)
    weighted[5](out)
    np.testing.assert_array_equal(out, 0)


@pk.kernel
def chosen(which, sources, targets, totals):
    i = pk.global_id(0)
    source, target = sources[which[i]], targets[which[i]]
    row = source[i % len(source)]
    total = source.shape[1] + sum(row) - sum(value for value in row)
    for k, value in enumerate(row):
        total += k * value
    target[i] = total
    totals[which[i] % 2][0] += row[-1]
    pk.atomic_add(totals[which[i] % 2], 1, 1)


def test_a_run_time_index_chooses_among_arrays(device):
    sources = tuple(
        np.arange(rows * columns, dtype=dtype).reshape(rows, columns)
        for rows, columns, dtype in ((2, 3, np.int32), (5, 1, np.uint8), (3, 6, np.int32))
    )
    which = np.arange(40, dtype=np.int32) * 7 % 6 - 3
    targets, totals = tuple(np.zeros((3, 40), np.int32)), tuple(np.zeros((2, 2), np.int32))
    chosen[40](which, sources, targets, totals)
    expected, sums = np.zeros((3, 40)), np.zeros((2, 2))
    for i, pick in enumerate(which):
        row = sources[pick][i % len(sources[pick])]
        expected[pick, i] = len(row) + np.arange(len(row)) @ row
        sums[pick % 2] += row[-1], 1
    np.testing.assert_array_equal(targets, expected)
    np.testing.assert_array_equal(totals, sums)


def test_a_run_time_index_chooses_among_named_tuples_and_tensors(device):
    @pk.kernel
    def gather(out, springs, tensors):
        i = pk.global_id(0)
        out[i] = springs[i % 2].force(i, 1.0) + tensors[i // 2].Read(0, 0, 0).x + tensors[i // 2].Width()

    rest, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    tensors = pk.tensor(np.full((1, 1, 4), 100.0)), pk.tensor(np.full((1, 3, 4), 200.0))
    gather[4](out, (Spring(1.0, rest), Spring(2.0, 2 * rest)), tensors)
    np.testing.assert_array_equal(out, [-1 + 101, 2 + 101, 1 + 203, 10 + 203])


def test_tiles_of_a_chosen_array(device):
    @pk.kernel(group=32)
    def doubled(arrays):
        array, at = arrays[pk.group_id(0)], tl.arange(0, 64)
        tl.store(array, at, 2 * tl.load(array, at, mask=at < len(array)), mask=at < len(array))

    arrays = np.arange(10, dtype=np.float32), np.arange(50, dtype=np.float32)
    doubled[64](arrays)
    for array in arrays:
        np.testing.assert_array_equal(array, 2 * np.arange(len(array)))


def test_one_array_in_two_places_is_one_buffer(device):
    @pk.kernel
    def chain(pair, last):
        i = pk.global_id(0)
        pair[0][i] = 5
        last[i] = pair[1][i] + 1

    a, b = np.zeros(4, np.int32), np.zeros(4, np.int32)
    chain[4]((a, b), b)
    assert (a.tolist(), b.tolist()) == ([5] * 4, [1] * 4)
    chain[4]((a, a), b)
    assert b.tolist() == [6] * 4
    whole = np.zeros(5, np.int32)
    with pytest.raises(pk.LaunchError, match=r"'pair\[0\]' and 'pair\[1\]' overlap"):
        chain[4]((whole[:4], whole[1:]), b)
