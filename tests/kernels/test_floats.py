"""Python's floats: float64 where they reach one, float32 elsewhere, and exact against integers."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

import pykern as pk

tl = pk.tile
STEPS = (0.1, 0.2, 0.7)


@pytest.fixture
def float64(device):
    if not device.description.float64:
        pytest.skip("needs float64")


def scaled(value, factor=0.3):
    if value > 0.25:
        return value * factor, 0.1
    return value / 3, 0.7


@pk.kernel
def sources(out, singles, a, n):
    i = pk.global_id(0)
    out[i, 0] = a
    out[i, 1] = 1 / n
    out[i, 2] = i * 0.1
    d = 0.1 if i % 2 else 0.2
    out[i, 3] = d
    out[i, 4] = math.sqrt(i + n) + math.exp(a)
    total = 0
    for k in range(n):
        total += k * a
    out[i, 5] = total
    out[i, 6], out[i, 7] = scaled(i * a)
    out[i, 8] = STEPS[i % 3]
    out[i, 9] = (a, 0.3, i)[i % 3]
    out[i, 10] = float(singles[i]) * 0.1
    kept = a
    if i == 2:
        kept = singles[i]
    out[i, 11] = kept
    out[i, 12] = max(a, singles[i])
    out[i, 13] = round(1234567.891 * (a + i) * 100) / 100
    out[i, 14] = 1.0 if a * 3 > 0.3 else 2.0
    time, pair = 0.0, (0.1, 0.0)
    while time < 1:
        time += a
        pair = pair[1] + 0.3, pair[0]
    out[i, 15] = time + pair[0]
    out[i, 16] = a**i + n**-1 + a % 0.03


def test_a_float_that_reaches_a_float64_has_pythons_digits(matches_python, float64):
    singles = np.array([0, 1.5, -2.25, 3, 0.0625], np.float32)
    matches_python(sources, singles, 0.1, 7, columns=17, dtype=np.float64, rtol=1e-14)


def test_an_argument_scales_float64s(float64):
    @pk.kernel
    def scale(out, a: float):
        out[pk.global_id(0)] *= a

    out = np.ones(2)
    for factor in (0.1, 1e300, 3):
        scale[2](out, factor)
    assert out.tolist() == [0.1 * 1e300 * 3] * 2


def test_float64_that_no_argument_has(float64):
    @pk.kernel
    def remainder(out, a):
        out[0] = (pk.float64(1) * a - 0.1) * 1e12

    remainder[1](out := np.zeros(1, np.float32), 0.1 + 2e-12)
    assert out[0] == np.float32((0.1 + 2e-12 - 0.1) * 1e12)


@pk.kernel(group=32)
def together(sums, grid, a):
    i = pk.local_id(0)
    sums[i] = pk.group_sum(i * a) + pk.simd_shuffle(i / 7, 3)
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    plane = rows * a + columns / 3
    tl.store(grid, (rows, columns), plane.T + tl.sum(plane, 0)[None, :] + pk.where(rows % 2 == 1, 0.1, 3.0))


def test_groups_and_tiles_keep_the_digits(float64):
    together[32](sums := np.zeros(32), grid := np.zeros((16, 16)), 0.1)
    rows, columns = np.indices((16, 16))
    plane = rows * 0.1 + columns / 3
    np.testing.assert_allclose(sums, 49.6 + 3 / 7, rtol=1e-14)
    np.testing.assert_allclose(grid, plane.T + plane.sum(0) + np.where(rows % 2, 0.1, 3), rtol=1e-14)


@pk.kernel
def narrow(singles, doubles, a, uses_doubles: pk.Const):
    i = pk.global_id(0)
    step = STEPS[i % 3] * a
    singles[i] = step * (i + 3)
    if uses_doubles:
        step = a * i
        doubles[i] = step


def test_what_reaches_only_float32_depends_on_no_other_argument_or_use_of_its_name(float64):
    results = np.zeros((3, 64), np.float32)
    narrow[64](results[0], np.zeros(64, np.float32), 0.37, False)
    narrow[64](results[1], np.zeros(64), 0.37, False)
    narrow[64](results[2], doubles := np.zeros(64), 0.37, True)
    assert doubles.tolist() == [0.37 * i for i in range(64)]
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_allclose(results[2], [STEPS[i % 3] * 0.37 * (i + 3) for i in range(64)], rtol=3e-7)
    assert "double" not in narrow.source("opencl", results[1], doubles, 0.37, False)


def test_float32_work_beside_float64_stays_float32():
    @pk.kernel
    def beside(singles, doubles, a, b):
        total = 0.0
        for k in range(len(singles)):
            total += singles[k] * a
        value = b * 2
        doubles[0], doubles[1] = value, total
        value = a * 3
        singles[0] = value

    text = beside.source("cuda", np.zeros(4, np.float32), np.zeros(2), 0.1, 0.1)
    assert all(part in text for part in ("float a", "double b", "float total", "a * 3.0f"))


COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
BOUNDS = (2.5, 16777216.0, 16777216.5, -16777217.0, 2.0**31, 2.0**63, -1e30, math.inf, math.nan)


@pk.kernel
def compared(out, wholes, reals):
    i = pk.global_id(0)
    for at, test in enumerate(COMPARISONS):
        out[i, at] = test(wholes[i], reals[i])
        out[i, 6 + at] = test(reals[i], wholes[i])
        out[i, 12 + at] = test(reals[i], 16777217)
        out[i, 18 + at] = sum(int(test(wholes[i], bound)) << bit for bit, bound in enumerate(BOUNDS))


@pytest.mark.parametrize(("whole", "real"), [("i4", "f4"), ("u4", "f2"), ("i8", "f8"), ("u8", "f4")])
def test_integers_compare_exactly_with_floats(device, matches_python, whole, real):
    if real == "f8" and not device.description.float64:
        pytest.skip("needs float64")
    limits = np.iinfo(whole)
    edges = [
        sign * (1 << power) + step for power in (1, 11, 24, 53) for step in (-1, 0, 1) for sign in (1, -1)
    ]
    wholes = [limits.min, limits.max, *(edge for edge in edges if limits.min <= edge <= limits.max)]
    pairs = list(itertools.product(wholes, [*wholes, 2.5, math.inf, -math.inf, math.nan]))
    with np.errstate(over="ignore"):
        reals = np.array([float(pair[1]) for pair in pairs]).astype(real)
    matches_python(compared, np.array([pair[0] for pair in pairs], whole), reals, columns=24)


def test_integers_compare_exactly_with_pythons_floats(matches_python, float64):
    @pk.kernel
    def against(out, wholes, a, n):
        i = pk.global_id(0)
        out[i, 0], out[i, 1], out[i, 2] = wholes[i] == a, wholes[i] < n / 2, a >= 16777217

    for a in (16777217.0, 3.00000001, 16777216.5):
        matches_python(against, np.array([3, 16777216, 16777217], np.int32), a, 33554433, columns=3)


def ratio(dividend, divisor, is_negated):
    if is_negated:
        return -(dividend / divisor)
    return dividend / divisor


@pk.kernel
def rounded(out, dividends, divisors):
    i = pk.global_id(0)
    a, b = dividends[i], divisors[i]
    out[i, 0], out[i, 1], out[i, 2], out[i, 3] = int(a / b), round(a / b), math.floor(a / b), math.ceil(a / b)
    quotient = 0
    for k in range(i % 3):
        quotient = ratio(a, b, k == 1)
    out[i, 4], out[i, 5] = math.ceil(quotient), round(a / 2)
    out[i, 6] = int(abs(float(a) / b))


def test_a_quotient_of_integers_rounds_exactly(matches_python):
    dividends = [0, 1, -1, 5, -5, 7, 16777217, -16777219, 2**31 - 1, 1 - 2**31, 100000001]
    pairs = np.array(list(itertools.product(dividends, [1, -1, 2, -2, 3, 16777216, 2**31 - 1])), np.int32)
    matches_python(rounded, *pairs.T.copy(), columns=7)


def test_quotients_of_wide_integers_and_into_narrow_types():
    @pk.kernel
    def divide(wide, small, reals, dividends, divisors):
        i = pk.global_id(0)
        quotient = dividends[i] / divisors[i]
        wide[i], small[i], reals[i] = pk.ceil(quotient), pk.uint8(quotient), pk.ceil(quotient)

    pairs = np.array([(2**62 + 1, 2), (-1, 2), (900, 4)])
    outputs = [np.zeros(3, dtype) for dtype in (np.int64, np.uint8, np.float32)]
    divide[3](*outputs, *pairs.T.copy())
    assert outputs[0].tolist() == [math.ceil(Fraction(*pair)) for pair in pairs.tolist()]
    assert outputs[1].tolist() == [255, 0, 225]
    assert list(map(repr, outputs[2].tolist())) == [repr(2.0**61), "-0.0", "225.0"]


def test_a_quotient_by_a_constant_1_rounds_exactly():
    @pk.kernel
    def count(out, n, block: pk.Const):
        out[0], out[1], out[2] = math.ceil(n / block), int(-n / block), round(n / 1.0)

    count[1](out := np.zeros(3, np.int32), n := 2**24 + 1, 1)
    assert out.tolist() == [n, -n, n]


def test_a_float_against_a_constant_integer_is_as_against_any_other(matches_python, float64):
    @pk.kernel
    def against(out, singles, a, n):
        i = pk.global_id(0)
        out[i, 0], out[i, 1], out[i, 2] = a > 3, a == 3, (n - i) / n < 1
        time = 0.0
        while time < 1:
            time += 0.1
            out[i, 3] += 1

    @pk.kernel
    def converted(out, singles):
        i = pk.global_id(0)
        out[i, 0] = float(singles[i]) * 10 > 1

    singles = np.float32([0.1, 0.05])
    matches_python(against, singles, 3.00000001, 2**30, columns=4)
    matches_python(converted, singles, columns=1)


def test_a_float32_against_an_integer_needs_no_float64():
    @pk.kernel
    def clipped(out, singles, a):
        i, total = pk.global_id(0), 0.0
        for k in range(4):
            total += singles[k] * a
        out[i] = int(total) if total > 0 and singles[i] < 6 and a > 0.0 else 0

    assert "double" not in clipped.source("cuda", np.zeros(4, np.int32), np.zeros(4, np.float32), 0.5)


def test_the_steps_of_one_float_agree(matches_python, float64):
    @pk.kernel
    def split(out, a):
        x = a * (pk.global_id(0) + 1)
        out[pk.global_id(0), 0] = int(x) + x % 1.0

    matches_python(split, 2.99999999, count=2, columns=1, dtype=np.float32, rtol=1e-6)


def test_a_quotient_stays_exact_through_extremes_and_beside_floats(matches_python):
    @pk.kernel
    def limited(out, dividends, divisors, a):
        i = pk.global_id(0)
        n, d = dividends[i], divisors[i]
        out[i, 0], out[i, 1] = math.ceil(max(n / d, 1)), round(min(n / d, (n + 1) / d))
        out[i, 2] = math.floor(-min(max(n / d, -(2**40)), n / 3))
        out[i, 3], out[i, 4] = int(max(n, 7) / d), math.ceil(max(n / d, a))
        out[i, 5] = round(n / d if i % 2 else a)

    dividends = [0, 1, -1, 5, -5, 7, 16777217, -16777219, 2**31 - 1, 2**45 + 3]
    pairs = np.array(list(itertools.product(dividends, [1, -1, 2, -2, 3, 16777216])))
    matches_python(limited, *pairs.T.copy(), 2.5, columns=6, dtype=np.int64)


def test_an_integer_that_only_meets_a_float_keeps_its_value(device):
    @pk.kernel
    def extremes(out, rows):
        i, high, last = pk.global_id(0), -math.inf, 0.5
        for value in rows[i]:
            high = max(high, value)
            if value > 0:
                last = value
        out[i, 0], out[i, 1] = int(high), int(last)

    rows = np.array([[16777216, 16777217, 3], [2**62 + 1, 2**62 + 3, 2**62 + 2], [-5, -(2**60) - 1, -4]])
    extremes[3](out := np.zeros((3, 2), np.int64), rows)
    assert out.tolist() == [[16777217, 3], [2**62 + 3, 2**62 + 2], [-4, 0]]


def test_an_arrays_bools_are_pythons(matches_python):
    @pk.kernel
    def logic(out, ps, qs):
        i = pk.global_id(0)
        p, q = ps[i], qs[i]
        values = (
            p + q,
            p - q,
            -p,
            p * q,
            p // (q + 1),
            p << 3,
            p**2,
            p & q,
            p ^ 3,
            max(p, q),
            p > q,
            sum((p, q)),
        )
        for at, value in enumerate(values):
            out[i, at] = value

    matches_python(logic, np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool), columns=12)


def test_scratch_of_unstated_width_is_refused_in_float64_work():
    @pk.kernel
    def staged(a):
        scratch = pk.private_array(2, float)
        scratch[0] = a[0] / 3
        a[0] = scratch[0]

    staged[1](singles := np.float32([6]), device="interpret")
    assert singles[0] == 2
    with pytest.raises(pk.CompileError, match="float is float32"):
        staged[1](np.ones(1), device="interpret")
