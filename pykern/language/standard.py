"""The functions of `math`, and the methods of numbers, that are written in the language itself, for run-time scalars."""

from __future__ import annotations

import math
from typing import Any

from pykern.language.maths import trunc


def _whole(value: Any) -> Any:
    # The shift refuses a float, as Python's own functions do.
    return int(value >> 0)


def gcd(*values: Any) -> Any:
    result = 0
    for value in values:
        other = _whole(value)
        while other != 0:
            result, other = other, result % other
    return abs(result)


def lcm(*values: Any) -> Any:
    result = 1
    for value in values:
        divisor = gcd(result, value)
        result = abs(result // divisor * value) if divisor else 0
    return result


def isqrt(value: Any, /) -> Any:
    assert value >= 0, "isqrt needs a number that is not negative"
    root = square = _whole(value)
    better = root - (root >> 1)
    while 0 < better < root:
        root, better = better, (better + square // better) >> 1
    return root


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    first, second = float(a), float(b)
    tolerance = max(rel_tol * max(abs(first), abs(second)), abs_tol)
    return first == second or (math.isfinite(first - second) and abs(first - second) <= tolerance)


def dist(p: Any, q: Any, /) -> Any:
    return math.hypot(*[float(one) - float(other) for one, other in zip(p, q, strict=True)])


def modf(value: Any, /) -> Any:
    number = value * 1.0
    return math.copysign(0.0 if math.isinf(number) else number - trunc(number), number), trunc(number)


def perm(n: Any, k: Any = None, /) -> Any:
    count = _whole(n if k is None else k)
    assert n >= 0 and count >= 0, "factorial and perm need numbers that are not negative"
    if count > n:
        return 0
    result = 1
    for taken in range(count):
        result *= _whole(n) - taken
    return result


def factorial(n: Any, /) -> Any:
    return perm(n)


def comb(n: Any, k: Any, /) -> Any:
    assert n >= 0 and k >= 0, "comb needs numbers that are not negative"
    result = int(k <= n)
    for taken in range(min(_whole(k), _whole(n) - _whole(k))):
        # Dividing first keeps every step below the result.
        common = gcd(result, taken + 1)
        result = result // common * ((_whole(n) - taken) // ((taken + 1) // common))
    return result


def bit_length(value: Any, /) -> Any:
    rest, count = abs(value >> 0), 0
    while rest != 0:
        rest, count = rest >> 1, count + 1
    return count


def bit_count(value: Any, /) -> Any:
    rest, count = abs(value >> 0), 0
    while rest != 0:
        rest, count = rest & (rest - 1), count + 1
    return count


def is_integer(value: Any, /) -> Any:
    return math.isfinite(value) and value == trunc(value)


_FUNCTIONS = (gcd, lcm, isqrt, isclose, dist, modf, perm, factorial, comb)
STAND_INS = {getattr(math, helper.__name__): helper for helper in _FUNCTIONS}
NUMBER_METHODS = {helper.__name__: helper for helper in (bit_length, bit_count, is_integer)}
