"""A kernel means what the same Python means: each of these also runs in CPython."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import pykern as pk

VALUES = np.array([-7, -1, 0, 1, 2, 3, 6, 11], np.int32)
i = 1000  # a module's own name must not leak into a loop's


def test_branches(matches_python):
    @pk.kernel
    def branches(out, a):
        n = pk.global_id(0)
        v = a[n]
        if v < 0:
            kind = -1
        elif v == 0:
            kind = 0
        elif v % 2:
            kind = 1
        else:
            kind = 2
        out[n, 0] = kind
        out[n, 1] = 0 < v < 1
        out[n, 2] = -1 <= v < 3 != v + 1
        out[n, 3] = v or 40
        out[n, 4] = v and 50
        out[n, 5] = v > 0 and v or -v  # noqa: RUF021
        out[n, 6] = 3 if v > 2 else 2 if v > 0 else not v
        out[n, 7] = v in (1, 2, 6)
        out[n, 8] = (v, 1) == (3, 1)
        if v == 6:
            return
        out[n, 9] = 9

    matches_python(branches, VALUES, columns=10)


def test_a_skipped_operand_is_not_loaded(device):
    @pk.kernel
    def guarded(out, x, n: int):
        i = pk.global_id(0)
        out[i, 0] = i < n and x[i * 1000000] > 0
        out[i, 1] = i >= n or x[i * 1000000] > 0
        out[i, 2] = x[i * 1000000] if i < n else 7
        out[i, 3] = all(i + k < n and x[(i + k) * 1000000] > 0 for k in range(2))

    out = np.zeros((3, 4), np.int32)
    guarded[3](out, np.array([5], np.int32), 1)
    assert out.tolist() == [[1, 1, 5, 0], [0, 1, 7, 0], [0, 1, 7, 0]]


def bump(counters, n):
    counters[n, 0] += 1
    return counters[n, 0]


def test_operands_run_once_and_in_order(matches_python):
    @pk.kernel
    def ordered(out, a):
        n = pk.global_id(0)
        out[n, 1] = 0 < bump(out, n) < 2
        out[n, 2] = out[n, 0] + 10 * bump(out, n) + 100 * out[n, 0]
        out[n, 3] = a[n] > 0 and bump(out, n)
        out[n, 4] = bump(out, n) if a[n] < 0 else -1
        out[n, 2 + bump(out, n)] += out[n, 0]
        out[n, 7], out[n, 0] = out[n, 0], out[n, 7]
        while bump(out, n) < a[n]:
            out[n, 8] += 1

    matches_python(ordered, VALUES, columns=9)


def test_ranges(matches_python):
    @pk.kernel
    def ranges(out, a, step: int):
        n = pk.global_id(0)
        for k in range(88, -1, step):
            out[n, 0] += k + 1
        for k in range(a[n]):
            out[n, 1] += k
        for k in range(a[n], -5, -2):
            out[n, 2] += k
        if a[n]:
            for k in range(-9, 9, a[n]):
                out[n, 3] += k
        limit = a[n]
        for k in range(limit):
            limit -= 1
            k += 100
            out[n, 4] += k
        for k in reversed(range(a[n])):
            out[n, 5] = out[n, 5] * 2 + k
        for _ in range(2**31 - 10, 2**31 - 1, 2**30 + n):
            out[n, 6] += 1
        for value in a:
            out[n, 7] += value * n
        for k, (value, other) in enumerate(zip(a, out[n]), 2):
            out[n, 8] += k * value - other

    matches_python(ranges, VALUES, -8, columns=9)


def test_names_outlive_their_loop(matches_python):
    @pk.kernel
    def outlive(out, a):
        n = pk.global_id(0)
        i = -1
        for i in range(a[n]):  # noqa: B007
            pass
        out[n, 0] = i
        for j in range(5):
            last = j * a[n]
            if j == a[n]:
                break
        out[n, 1], out[n, 2] = j, last
        while True:
            found = out[n, 3]
            out[n, 3] += 3
            if found > a[n]:
                break
        out[n, 4] = found

    matches_python(outlive, VALUES, columns=5)


def test_break_and_continue(matches_python):
    @pk.kernel
    def jumps(out, a):
        n = pk.global_id(0)
        total = 0
        for x in range(6):
            if x == a[n]:
                continue
            y = 0
            while y < 5:
                y += 1
                if (x + y) % 3 == 0:
                    continue
                if x * y > a[n] + 6:
                    break
                total += x * y
            if total > 30:
                break
        out[n, 0] = total
        for weight in (1, 2, 3, 5, 8, 13, 21, 34, 55, 89):
            if weight == a[n]:
                continue
            if weight > 5 * a[n]:
                break
            out[n, 1] += weight
        out[n, 2] = weight
        for x in pk.unroll(range(3)):
            for y in range(a[n]):
                if y > x:
                    break
                out[n, 3] += 1
            if x == 1:
                break

    matches_python(jumps, VALUES, columns=4)


def test_a_type_changes_on_one_path(matches_python):
    @pk.kernel
    def widening(out, a):
        n = pk.global_id(0)
        v = 0
        if a[n] > 0:
            v = 0.5
        out[n, 0] = v
        w, shadow = 1, 0
        for _ in range(a[n]):
            shadow = w
            w = w / 2
        out[n, 1], out[n, 2] = w, shadow
        w = a[n]
        out[n, 3] = w // 2

    matches_python(widening, VALUES, columns=4, dtype=np.float32)


def first_multiple(values, divisor, missing=-1):
    for row in range(len(values)):
        for twice in range(2):
            if values[row] and values[row] * (twice + 1) % divisor == 0:
                return row, twice
    return missing, missing


def sign(value):
    if value < 0:
        return -1
    if value > 0:
        return 1
    return 0


def weighted(*values, scale=1, **named):
    return scale * sum(values) + named["bias"]


def compose(outer, inner):
    return lambda value: outer(inner(value))


class Point(NamedTuple):
    x: int
    y: int

    def cross(self, other):
        return self.x * other.y - self.y * other.x


TRIPLED = functools.partial(weighted, scale=3, bias=1)


def test_helpers(matches_python):
    @pk.kernel
    def helpers(out, a):
        n = pk.global_id(0)
        v = a[n]
        out[n, 0], out[n, 1] = first_multiple(a, n + 3)
        out[n, 2] = first_multiple(divisor=100, values=a, missing=v)[1]
        out[n, 3] = sign(v) + 10 * sign(-v - 1)
        out[n, 4] = weighted(v, 2, *(3, n), bias=v) + TRIPLED(v)

        def shifted(value, by=v):
            return value + by + v

        v += 100
        out[n, 5] = shifted(1)
        out[n, 6] = compose(sign, lambda value: value - 3)(a[n])
        out[n, 7] = Point(a[n], 2).cross(Point(y=n, x=5))
        out[n, 8] = functools.reduce(lambda total, digit: 3 * total + digit, map(sign, (v, a[n], -n)), 7)
        out[n, 9] = np.maximum(a[n], 1) + np.minimum(2, a[n]) + np.clip(a[n], -2, 4) + np.power(a[n], 3)

    matches_python(helpers, VALUES, columns=10)


PRIMES = (2, 3, 5, 7, 11, 13, 17, 19)
KERNEL = np.array([[1, 2, 1], [2, 4, 2]])
MODES = {"twice": 2, "thrice": 3}


def test_tuples_and_tables(matches_python):
    @pk.kernel
    def tuples(out, a):
        n = pk.global_id(0)
        x, y = a[n], n
        x, y = y, x + y
        pair = (x, y)
        for _ in range(n):
            pair = pair[1], pair[0] + pair[1]
        out[n, 0], (out[n, 1], out[n, 2]) = x, pair
        out[n, 3] = PRIMES[n] + PRIMES[-1 - n] * 100
        out[n, 4] = KERNEL[n % 2, n % 3] + KERNEL[1][n % 3] * 10
        out[n, 5] = (x, y, 5)[n % 3 - 2]
        first, *rest = [a[n] * k for k in range(4) if k != 2]
        out[n, 6] = first + rest[-1] + len(rest) + max(rest) + MODES["twice"]
        for index, (p, q) in enumerate(zip(PRIMES[:2], (x, y)), 1):
            y = 0
            out[n, 7] += index * p * q
        for p, q in itertools.product(range(2), PRIMES[1:3]):
            out[n, 8] += p * q
        out[n, 9] = a[-1] + a[-n] + a[n - 3]

    matches_python(tuples, VALUES, columns=10)


def test_constant_branches_are_not_typed(device):
    @pk.kernel
    def specialised(out, mode: pk.Const, extra: pk.Const = None):
        if mode == "set":
            out[0] = 1 if extra is None else extra(4)
        else:
            out[0] = out.no_such_attribute

    out = np.zeros(1, np.int32)
    specialised[1](out, "set")
    assert out[0] == 1
    specialised[1](out, "set", extra=lambda value: value * value)
    assert out[0] == 16


def test_a_run_time_zero_step_never_hangs(device):
    @pk.kernel
    def stuck(out, step: int):
        for _ in range(0, 4, step):
            out[0] += 1

    out = np.zeros(1, np.int32)
    with pytest.raises(pk.CheckError, match="step"):
        stuck[1](out, 0)
    if device.name != "interpret":  # which always checks
        pk.kernel(stuck.function, checked=False)[1](out, 0)
    assert out[0] == 0


def test_names_that_a_target_owns(matches_python):
    @pk.kernel
    def main(out, kernel, device: int):
        half, local, float4, α, __x, M_PI = kernel[pk.global_id(0)], 1, 2, device, 4, device + 1
        for int4 in range(half):
            local += int4
            float4 += local
            α *= 2
            __x -= 1
            M_PI += min(α, 3)
        select, get_global_id, args, pk_wrap_add, uint = local + 1, float4 + 1, α + 1, __x + 1, M_PI + 1
        out[pk.global_id(0), 0] = select + get_global_id + args + pk_wrap_add + uint

    matches_python(main, VALUES, 3, columns=1)
