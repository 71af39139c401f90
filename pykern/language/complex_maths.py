"""Complex division, powers and `cmath`, written in the language. Each takes and gives real and imaginary parts.

The same text serves float32 and float64, so every threshold lies well inside the range of both. Infinities, NaN
and the signs of zeros follow Annex G of C99, as `cmath` does. The inverse functions use Kahan's formulas.
"""

from __future__ import annotations

import math
from typing import Any

from pykern.language.maths import atan2, copysign, hypot, isfinite, isinf, isnan, log1p, trunc

Parts = tuple[Any, Any]

# Squares of what lies between these neither overflow nor vanish. Beside the larger, 1 is lost in any rounding.
_SMALL, _LARGE = 2.0**-60, 2.0**60
_LOG_2 = math.log(2)


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Parts:
    return a * c - b * d, a * d + b * c


def divide(a: Any, b: Any, c: Any, d: Any) -> Parts:
    """Smith's method, which squares nothing. A zero divisor gives what it does in NumPy."""
    if abs(c) >= abs(d):
        ratio = d / c if c != 0 else d
        scale = c + d * ratio if c != 0 else abs(c)
        real, imag = a + b * ratio, b - a * ratio
    else:
        ratio = c / d
        scale = c * ratio + d
        real, imag = a * ratio + b, b * ratio - a
    return real / scale, imag / scale


def power(a: Any, b: Any, c: Any, d: Any) -> Parts:
    if d == 0 and c == trunc(c) and abs(c) <= 100:
        real, imag, count = 1.0, 0.0, abs(c)
        while count > 0:
            half = trunc(count * 0.5)
            if count != 2 * half:
                real, imag = _multiply(real, imag, a, b)
            a, b = _multiply(a, b, a, b)
            count = half
        return divide(1.0, 0.0, real, imag) if c < 0 else (real, imag)
    if a == 0 and b == 0:
        return (0.0, 0.0) if d == 0 and not c < 0 else (math.nan, math.nan)
    radius, angle = hypot(a, b), atan2(b, a)
    length, phase = radius**c, angle * c
    if d != 0:
        length /= math.exp(angle * d)
        phase += d * math.log(radius)
    return length * math.cos(phase), length * math.sin(phase)


def sqrt(x: Any, y: Any) -> Parts:
    if isinf(y):
        return math.inf, y
    if x == 0 and y == 0:
        return 0.0, y
    # The scales are powers of four, so their roots are exact.
    if abs(x) < _SMALL and abs(y) < _SMALL:
        root = math.sqrt(abs(x) * 2.0**63 + hypot(x * 2.0**63, y * 2.0**63)) * 2.0**-32
    else:
        root = 2 * math.sqrt(abs(x) * 0.125 + hypot(x * 0.125, y * 0.125))
    other = abs(y) / (2 * root)
    return (root, copysign(other, y)) if x >= 0 else (other, copysign(root, y))


def _scaled(x: Any, factor: Any, cosine: Any, sine: Any) -> Parts:
    """`factor * exp(x)` times each of the others, where `exp(x)` alone overflows."""
    half = math.exp(x * 0.5)
    return half * cosine * factor * half, half * sine * factor * half if sine != 0 else sine


def exp(x: Any, y: Any) -> Parts:
    length, cosine, sine = math.exp(x), math.cos(y), math.sin(y)
    if isinf(x) and not isfinite(y):
        return length, sine if x > 0 else 0.0
    if isinf(length):
        return _scaled(x, 1.0, cosine, sine)
    return length * cosine, length * sine if y != 0 else y


def _log_of_length(x: Any, y: Any) -> Any:
    if abs(x) > _LARGE or abs(y) > _LARGE:
        return math.log(hypot(x * 0.5, y * 0.5)) + _LOG_2
    if abs(x) < _SMALL and abs(y) < _SMALL:
        return math.log(hypot(x * _LARGE, y * _LARGE)) - 60 * _LOG_2
    length = hypot(x, y)
    if 0.7 < length < 1.7:
        # The rounding of the length would be all of the result.
        longer, shorter = max(abs(x), abs(y)), min(abs(x), abs(y))
        return log1p((longer - 1) * (longer + 1) + shorter * shorter) * 0.5
    return math.log(length)


def log(x: Any, y: Any) -> Parts:
    return _log_of_length(x, y), atan2(y, x)


def log10(x: Any, y: Any) -> Parts:
    real, imag = log(x, y)
    return real / math.log(10), imag / math.log(10)


def cosh(x: Any, y: Any) -> Parts:
    even, cosine, sine = math.cosh(x), math.cos(y), math.sin(y)
    if not isfinite(y):
        return even if isinf(x) else cosine, 0.0 if x == 0 else sine
    if isinf(even):
        return _scaled(abs(x), 0.5, cosine, sine * copysign(1.0, x))
    return even * cosine, 0.0 if isnan(x) and y == 0 else math.sinh(x) * sine


def sinh(x: Any, y: Any) -> Parts:
    even, cosine, sine = math.cosh(x), math.cos(y), math.sin(y)
    if not isfinite(y):
        return abs(x) if x == 0 or isinf(x) else cosine, sine
    if isinf(even):
        return _scaled(abs(x), 0.5, cosine * copysign(1.0, x), sine)
    return math.sinh(x) * cosine, even * sine if y != 0 else y


def tanh(x: Any, y: Any) -> Parts:
    if isinf(x) or (abs(x) > 40 and isfinite(y)):
        tail = 4 * math.sin(y) * math.cos(y) * math.exp(-2 * abs(x))
        return copysign(1.0, x), tail if isfinite(y) else 0.0
    across, along, secant = math.tanh(x), math.tan(y), 1 / math.cosh(x)
    scale = 1 + (across * along) * (across * along)
    return across * (1 + along * along) / scale, along / scale * secant * secant if y != 0 else y


def cos(x: Any, y: Any) -> Parts:
    return cosh(-y, x)


def sin(x: Any, y: Any) -> Parts:
    real, imag = sinh(-y, x)
    return imag, -real


def tan(x: Any, y: Any) -> Parts:
    real, imag = tanh(-y, x)
    return imag, -real


def _is_far(x: Any, y: Any) -> Any:
    """There each inverse function is a logarithm of twice its argument."""
    return abs(x) > _LARGE or abs(y) > _LARGE


def _far_length(x: Any, y: Any) -> Any:
    return math.log(hypot(x * 0.5, y * 0.5)) + 2 * _LOG_2


def asinh(x: Any, y: Any) -> Parts:
    if _is_far(x, y):
        return copysign(_far_length(x, y), x), atan2(y, abs(x))
    if isnan(x) and y == 0:
        return x, y
    (a, b), (c, d) = sqrt(1 + y, -x), sqrt(1 - y, x)
    return math.asinh(a * d - c * b), atan2(y, a * c - b * d)


def acosh(x: Any, y: Any) -> Parts:
    if _is_far(x, y):
        return _far_length(x, y), atan2(y, x)
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return math.asinh(a * c + b * d), 2 * atan2(b, c)


def acos(x: Any, y: Any) -> Parts:
    if _is_far(x, y):
        return atan2(abs(y), x), -copysign(_far_length(x, y), y)
    if x == 0 and isnan(y):
        return math.pi / 2, y
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * atan2(a, c), math.asinh(c * b - d * a)


def atanh(x: Any, y: Any) -> Parts:
    across, height = abs(x), abs(y)
    if _is_far(x, y):
        half = hypot(x * 0.5, y * 0.5)
        real = 0.0 if isinf(half) else across * 0.25 / half / half
        imag = math.nan if isnan(y) or (isnan(x) and not isinf(y)) else math.pi / 2
    elif across == 1 and height < _SMALL:
        real = (_LOG_2 - math.log(height)) * 0.5
        imag = atan2(2.0, -height) * 0.5 if y != 0 else y
    else:
        gap = 1 - across
        real = log1p(4 * across / (gap * gap + height * height)) * 0.25 if x != 0 else x
        imag = atan2(2 * height, gap * (1 + across) - height * height) * 0.5
    return copysign(real, x), copysign(imag, y)


def asin(x: Any, y: Any) -> Parts:
    real, imag = asinh(-y, x)
    return imag, -real


def atan(x: Any, y: Any) -> Parts:
    real, imag = atanh(-y, x)
    return imag, -real


def rect(length: Any, angle: Any) -> Parts:
    if not isfinite(angle) and (length == 0 or isinf(length)):
        return abs(length), 0.0 if length == 0 else math.nan
    along = copysign(1.0, length) * angle if angle == 0 else length * math.sin(angle)
    return length * math.cos(angle), along


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    """This one takes whole numbers."""
    first, second = complex(a), complex(b)
    is_finite = isfinite(first) and isfinite(second)
    tolerance = max(rel_tol * max(abs(first), abs(second)), abs_tol)
    return first == second or (is_finite and abs(first - second) <= tolerance)
