"""Python's and NumPy's functions of a whole array or view, as loops that one work item runs."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pykern.language.maths import sqrt


def _fold(step: Callable[[Any, Any], Any], total: Any, array: Any) -> Any:
    """Over every element, in C order."""
    if array.ndim == 0:
        return step(total, array[()])
    for part in array:
        total = step(total, part) if array.ndim == 1 else _fold(step, total, part)
    return total


def _first(array: Any) -> Any:
    assert array.size > 0, "an empty array has no smallest or largest element"
    return array[(0,) * array.ndim]


def _sum(array: Any, /, start: Any = 0) -> Any:
    return _fold(lambda total, element: total + element, start, array)


def _product(array: Any, /, *, start: Any = 1) -> Any:
    return _fold(lambda total, element: total * element, start, array)


def _min(array: Any, /) -> Any:
    return _fold(min, _first(array), array)


def _max(array: Any, /) -> Any:
    return _fold(max, _first(array), array)


def _any(array: Any, /) -> Any:
    for element in array:  # noqa: SIM110 (this is what `any` is made of)
        if element:
            return True
    return False


def _all(array: Any, /) -> Any:
    for element in array:  # noqa: SIM110
        if not element:
            return False
    return True


def _mean(array: Any, /) -> Any:
    return _sum(array) / float(array.size)


def _position(beats: Callable[[Any, Any], Any], array: Any) -> Any:
    """As in NumPy, the first NaN wins."""

    def step(state: Any, element: Any) -> Any:
        best, place, count = state
        wins = best == best and (element != element or beats(element, best))
        return element if wins else best, count if wins else place, count + 1

    return _fold(step, (_first(array), 0, 0), array)[1]


def _exact(value: Any) -> Any:
    """The sum does not wrap, so nor may its terms."""
    return int(value) if value.dtype == np.uint32 else value


def _dot(left: Any, right: Any, /) -> Any:
    assert len(left) == len(right), "np.dot takes arrays of equal length"
    total = 0
    for first, second in zip(left, right):
        total += _exact(first) * second
    return bool(total) if left.dtype == right.dtype == bool else total


def _dot_of_numbers(left: Any, right: Any, /) -> Any:
    total = sum(_exact(first) * second for first, second in zip(left, right, strict=True))
    return bool(total) if left[0].dtype == right[0].dtype == bool else total


def _norm(array: Any, /) -> Any:
    return sqrt(_fold(lambda total, element: total + abs(element * 1.0) ** 2, 0.0, array))


def _search_sorted(array: Any, value: Any, /, side: str = "left") -> Any:
    assert side in ("left", "right"), "side is 'left' or 'right'"
    low, high = 0, len(array)
    while low < high:
        middle = (low + high) >> 1
        smaller, larger = (array[middle], value) if side == "left" else (value, array[middle])
        # NaN sorts last.
        is_less = smaller < larger or (larger != larger and smaller == smaller)
        if is_less == (side == "left"):
            low = middle + 1
        else:
            high = middle
    return low


# These take one axis, as Python would hand them the rows of an array that has more.
PYTHONS: dict[Any, Callable[..., Any]] = {
    builtins.sum: _sum,
    builtins.min: _min,
    builtins.max: _max,
    builtins.any: _any,
    builtins.all: _all,
    math.prod: _product,
}
# Each is a method of arrays too.
METHODS: dict[str, Callable[..., Any]] = {
    "sum": lambda array, /: _sum(array),
    "prod": lambda array, /: _product(array),
    "mean": _mean,
    "min": lambda array, /: _fold(np.minimum, _first(array), array),
    "max": lambda array, /: _fold(np.maximum, _first(array), array),
    "any": lambda array, /: _fold(lambda found, element: found or bool(element), False, array),
    "all": lambda array, /: _fold(lambda holds, element: holds and bool(element), True, array),
    "argmin": lambda array, /: _position(lambda element, best: element < best, array),
    "argmax": lambda array, /: _position(lambda element, best: element > best, array),
    "dot": _dot,
    "searchsorted": _search_sorted,
}
NUMPYS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): helper for name, helper in METHODS.items()},
    np.amin: METHODS["min"],
    np.amax: METHODS["max"],
    np.linalg.norm: _norm,
}
# The same for a vector, which a short slice is, or a tuple of numbers.
OF_NUMBERS: dict[Any, Callable[..., Any]] = {
    np.sum: lambda numbers, /: sum(numbers),
    np.prod: lambda numbers, /: math.prod(numbers),
    np.mean: lambda numbers, /: sum(numbers) / len(numbers),
    np.any: any,
    np.all: all,
    **dict.fromkeys((np.min, np.amin), lambda numbers, /: functools.reduce(np.minimum, numbers)),
    **dict.fromkeys((np.max, np.amax), lambda numbers, /: functools.reduce(np.maximum, numbers)),
    np.dot: _dot_of_numbers,
    np.linalg.norm: lambda numbers, /: sqrt(sum(abs(number * 1.0) ** 2 for number in numbers)),
}
