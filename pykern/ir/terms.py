"""Integers that a launch decides, as plain data: what a kernel's premises are stated in.

A program lists terms in order. Each is a `Source`, or a function's name with sums of earlier terms. A sum is a
constant followed by pairs of a term's position and its factor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Terms bound values of 64 bits, so cutting a product off here loses nothing, and a chain of squares stays small.
_HUGE = 1 << 128


def _power(count: int) -> int:
    return 1 << min(max(count, 0), 64)


def _mask(value: int) -> int:
    return (1 << max(value, 0).bit_length()) - 1


# None of them can fail, since a term is worked out even for code that does not run.
FUNCTIONS: dict[str, Callable[..., int]] = {
    "min": min,
    "max": max,
    "mul": lambda left, right: min(max(left * right, -_HUGE), _HUGE),
    "floordiv": lambda left, right: left // right if right else 0,
    "mod": lambda left, right: left % right if right else 0,
    "when": lambda natural, then, otherwise: then if natural >= 0 else otherwise,
    "power": _power,
    "mask": _mask,
}


def range_of(name: str, operands: list[Any]) -> tuple[int, int]:
    """The least and the greatest result of a function, from those of its operands."""
    function, (low, high), (other_low, other_high) = FUNCTIONS[name], operands[0], operands[-1]
    if name == "when":
        arms = [arm for arm, is_taken in zip(operands[1:], (high >= 0, low < 0)) if is_taken]
        return min(arm[0] for arm in arms), max(arm[1] for arm in arms)
    if name == "mod":
        return min(other_low + 1, 0), max(other_high - 1, 0)
    if name in ("mul", "floordiv"):
        # A quotient is at its extremes where the divisor is nearest to zero, or furthest from it.
        others = [other_low, other_high, *(unit for unit in (-1, 0, 1) if other_low < unit < other_high)]
        corners = [function(left, right) for left in (low, high) for right in others]
        return min(corners), max(corners)
    lows, highs = zip(*operands)
    return function(*lows), function(*highs)
