"""Maths on scalars and vectors. Outside a kernel each computes with NumPy, so helpers run in Python too."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from pykern.ir.operations import OPERATIONS


def sqrt(value: Any) -> Any:
    """The square root."""
    return np.sqrt(value)


def exp(value: Any) -> Any:
    """e to the power of `value`."""
    return np.exp(value)


def exp2(value: Any) -> Any:
    """2 to the power of `value`."""
    return np.exp2(value)


def expm1(value: Any) -> Any:
    """`exp(value) - 1`, accurate near 0."""
    return np.expm1(value)


def log(value: Any) -> Any:
    """The natural logarithm."""
    return np.log(value)


def log2(value: Any) -> Any:
    """The logarithm to base 2."""
    return np.log2(value)


def log10(value: Any) -> Any:
    """The logarithm to base 10."""
    return np.log10(value)


def log1p(value: Any) -> Any:
    """`log(1 + value)`, accurate near 0."""
    return np.log1p(value)


def cbrt(value: Any) -> Any:
    """The cube root."""
    return np.cbrt(value)


def sin(value: Any) -> Any:
    """The sine."""
    return np.sin(value)


def cos(value: Any) -> Any:
    """The cosine."""
    return np.cos(value)


def tan(value: Any) -> Any:
    """The tangent."""
    return np.tan(value)


def asin(value: Any) -> Any:
    """The inverse sine."""
    return np.arcsin(value)


def acos(value: Any) -> Any:
    """The inverse cosine."""
    return np.arccos(value)


def atan(value: Any) -> Any:
    """The inverse tangent."""
    return np.arctan(value)


def sinh(value: Any) -> Any:
    """The hyperbolic sine."""
    return np.sinh(value)


def cosh(value: Any) -> Any:
    """The hyperbolic cosine."""
    return np.cosh(value)


def tanh(value: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(value)


def asinh(value: Any) -> Any:
    """The inverse hyperbolic sine."""
    return np.arcsinh(value)


def acosh(value: Any) -> Any:
    """The inverse hyperbolic cosine."""
    return np.arccosh(value)


def atanh(value: Any) -> Any:
    """The inverse hyperbolic tangent."""
    return np.arctanh(value)


def floor(value: Any) -> Any:
    """Rounds down and keeps the type; `math.floor` gives an integer."""
    return np.floor(value)


def ceil(value: Any) -> Any:
    """Rounds up and keeps the type; `math.ceil` gives an integer."""
    return np.ceil(value)


def trunc(value: Any) -> Any:
    """Rounds toward zero and keeps the type."""
    return np.trunc(value)


def round(value: Any) -> Any:
    """Rounds halves to even and keeps the type; `round` gives an integer."""
    return np.rint(value)


def abs(value: Any) -> Any:
    """The absolute value."""
    return np.abs(value)


def isnan(value: Any) -> Any:
    """Whether `value` is NaN."""
    return np.isnan(value)


def isinf(value: Any) -> Any:
    """Whether `value` is infinite."""
    return np.isinf(value)


def isfinite(value: Any) -> Any:
    """Whether `value` is neither NaN nor infinite."""
    return np.isfinite(value)


def rsqrt(value: Any) -> Any:
    """`1 / sqrt(value)`."""
    return 1 / np.sqrt(value)


def erf(value: Any) -> Any:
    """The error function."""
    return np.vectorize(math.erf)(value)[()]


def erfc(value: Any) -> Any:
    """`1 - erf(value)`, accurate for large values."""
    return np.vectorize(math.erfc)(value)[()]


def gamma(value: Any) -> Any:
    """The gamma function."""
    return OPERATIONS["gamma"].evaluate(value)[()]  # type: ignore[misc]


def lgamma(value: Any) -> Any:
    """The logarithm of the gamma function's absolute value."""
    return OPERATIONS["lgamma"].evaluate(value)[()]  # type: ignore[misc]


def pow(base: Any, exponent: Any) -> Any:
    """`base` to the power of `exponent`, as a float."""
    return np.float_power(base, exponent)


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y)."""
    return np.arctan2(y, x)


def hypot(x: Any, y: Any) -> Any:
    """The length of (x, y)."""
    return np.hypot(x, y)


def fmod(dividend: Any, divisor: Any) -> Any:
    """The remainder with the dividend's sign; `%` takes the divisor's."""
    return np.fmod(dividend, divisor)


def copysign(magnitude: Any, sign: Any) -> Any:
    """`magnitude` with the sign of `sign`."""
    return np.copysign(magnitude, sign)


def fma(left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`."""
    return left * right + addend


def min(*values: Any) -> Any:
    """Python's `min`, lane by lane: the first value unless a later one is smaller."""
    return reduce(lambda best, value: where(value < best, value, best), values)


def max(*values: Any) -> Any:
    """Python's `max`, lane by lane: the first value unless a later one is larger."""
    return reduce(lambda best, value: where(value > best, value, best), values)


def fmin(first: Any, second: Any) -> Any:
    """The smaller float, ignoring a NaN. One instruction on a GPU, where `min` takes two."""
    return np.fmin(first, second)


def fmax(first: Any, second: Any) -> Any:
    """The larger float, ignoring a NaN. One instruction on a GPU, where `max` takes two."""
    return np.fmax(first, second)


def clamp(value: Any, low: Any, high: Any) -> Any:
    """`min(max(value, low), high)`, so NaN stays NaN."""
    return min(max(value, low), high)


def dot(left: Any, right: Any) -> Any:
    """The sum of the products of two vectors' lanes, at the width of `pk.accum` or wider."""
    return sum(left * right)


def cross(left: Any, right: Any) -> Any:
    """The cross product of two vectors of 3 lanes, at the width of `pk.accum` or wider."""
    return np.cross(left, right)


def norm(vector: Any) -> Any:
    """The Euclidean length: `sqrt(dot(vector, vector))`."""
    return np.linalg.norm(vector)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Chooses lane by lane. Unlike a conditional expression, it evaluates both values."""
    return np.where(condition, if_true, if_false)[()]


def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits as another 32-bit or 64-bit scalar type of the same width."""
    return np.asarray(value).view(dtype)[()]
