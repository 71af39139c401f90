"""The functions of `math` that are written in the language itself, for run-time scalars."""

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


STAND_INS = {getattr(math, helper.__name__): helper for helper in (gcd, lcm, isqrt, isclose, dist, modf)}
