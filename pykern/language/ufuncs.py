"""NumPy's elementwise functions that are an operator or a short formula, for scalars, vectors and tiles."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from pykern.language import maths
from pykern.language.maths import copysign, exp, isfinite, log1p, where


def add(first: Any, second: Any, /) -> Any:
    return first | second if first.dtype == second.dtype == bool else first + second


def sign(value: Any, /) -> Any:
    return where(value > 0, 1, where(value < 0, -1, abs(value)))


def square(value: Any, /) -> Any:
    return value * value


def signbit(value: Any, /) -> Any:
    return copysign(1.0, value) < 0


def heaviside(value: Any, at_zero: Any, /) -> Any:
    return where(value == 0, at_zero, where(value < 0, 0.0, sign(value * 1.0)))


def logaddexp(first: Any, second: Any, /) -> Any:
    # Equal infinities have no difference.
    return np.maximum(first, second) + log1p(exp(where(first == second, 0.0, -abs(first * 1.0 - second))))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    is_near = (abs(a * 1.0 - b) <= atol + rtol * abs(b)) & isfinite(b)
    return is_near | (a == b) | ((a != a) & (b != b) & equal_nan)


def logical_and(first: Any, second: Any, /) -> Any:
    return (first != 0) & (second != 0)


def logical_or(first: Any, second: Any, /) -> Any:
    return (first != 0) | (second != 0)


def logical_xor(first: Any, second: Any, /) -> Any:
    return (first != 0) ^ (second != 0)


def logical_not(value: Any, /) -> Any:
    return value == 0


_FORMULAS = (
    add,
    sign,
    square,
    signbit,
    heaviside,
    logaddexp,
    isclose,
    logical_and,
    logical_or,
    logical_xor,
    logical_not,
)

UFUNCS: dict[Any, Any] = {
    **{getattr(np, formula.__name__): formula for formula in _FORMULAS},
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.mod: operator.mod,
    np.divmod: divmod,
    np.negative: operator.neg,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.float_power: maths.pow,
    np.fabs: math.fabs,
    np.gcd: math.gcd,
    np.lcm: math.lcm,
    **dict.fromkeys((np.deg2rad, np.radians), math.radians),
    **dict.fromkeys((np.rad2deg, np.degrees), math.degrees),
    operator.abs: abs,
}
