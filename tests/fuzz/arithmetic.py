"""The language's numbers, restated in plain Python so that CPython can run a kernel's own text.

Nothing here comes from pykern. An integer of any width is Python's own, of type "int", unless it is one of the two that
wrap. A bare Python integer is a literal. A device may fuse or widen float arithmetic, so each float carries `slack`,
a bound on how far any device may differ. A program whose course depends on that is `Undecided`.
"""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from tests.fuzz.history import Undecided, history


def bits(type):
    return 8 * np.dtype(type).itemsize


def limits(type):
    lowest = -(1 << bits(type) - 1) if type.startswith("int") else 0
    return lowest, lowest + (1 << bits(type)) - 1


LIMITS = {f"{sign}int{width}": limits(f"{sign}int{width}") for sign in ("", "u") for width in (8, 16, 32, 64)}
FLOATS = {name: np.finfo(name) for name in ("float16", "float32", "float64")}
WRAPPING = ("uint32", "uint64")
TYPES = ("bool", *LIMITS, *FLOATS)
_RANKS = {type: rank for rank, type in enumerate(("bool", "int", *WRAPPING, *FLOATS))}
_LARGEST = LIMITS["int64"][1]


def exact(value):
    size = ~value if value < 0 else value
    if size > history.peak or size > _LARGEST:
        history.peak = max(size, history.peak)
        if size.bit_length() > 200:
            raise Undecided
        if size > _LARGEST:
            history.doubt("overflow")
    return Number("int", value)


def wrapped(value, type):
    lowest, highest = LIMITS[type]
    return Number(type if type in WRAPPING else "int", (value - lowest) % (highest - lowest + 1) + lowest)


def real(value, type, slack=0.0, inexact=False):
    """`value` rounded to `type`."""
    format = FLOATS[type]
    if not math.isfinite(value):
        if slack:
            raise Undecided
        return Number(type, value)
    if abs(value) + slack > float(format.max) or 0 < abs(value) < float(format.tiny):
        raise Undecided
    rounded = float(format.dtype.type(value))
    if slack or inexact or rounded != value:
        slack += max(abs(rounded), slack, float(format.tiny)) * float(format.eps)
    return Number(type, rounded, slack)


def convert(number, type):
    """A conversion that is asked for."""
    if not isinstance(number, Number):
        number = Number("float64" if isinstance(number, float) else "int", number)
    if isinstance(number, PythonFloat):
        number = number.wide if type == "float64" else Number("float32", number.value, number.slack)
    value = number.value
    if number.type == type:
        return number
    if type == "bool":
        return Number(type, bool(number))
    if type in FLOATS:
        return real(float(value), type, number.slack, inexact=math.isfinite(value) and float(value) != value)
    if number.type not in FLOATS:
        return Number(type, int(value)) if type == "int" else wrapped(int(value), type)
    lowest, highest = LIMITS[type]
    return wrapped(decide(lambda x: 0 if math.isnan(x) else int(min(max(x, lowest), highest)), number), type)


def stored(number, type):
    """A conversion that nobody asked for."""
    if type in LIMITS:
        whole = truncated(number).value
        if not LIMITS[type][0] <= whole <= LIMITS[type][1]:
            history.fault("a value that does not fit")
        return wrapped(whole, type)
    return convert(number, type)


def truncated(number):
    if not isinstance(number, Number) or number.type not in FLOATS:
        return Number("int", int(getattr(number, "value", number)))
    if math.isfinite(number.value):
        return exact(decide(int, number))
    history.fault("a float that no int holds")
    return Number("int", 0)


def unify(*values):
    """`values` in their common type. Python's own numbers take that of their neighbours."""
    values = [Number("bool", value) if isinstance(value, bool) else value for value in values]
    types = (value.type if isinstance(value, Number) else "int" for value in values)
    type = max(types, key=_RANKS.get)
    if type not in FLOATS and any(isinstance(value, float) for value in values):
        type = "float32"
    return [convert(value, type) for value in values]


def as_python_floats(function, *values):
    """`function` of floats. If none of `values` has a float type of its own, the result is Python's."""
    if any(type(value) is Number and value.type in FLOATS for value in values):
        return function(*unify(*values))
    narrow, wide = (function(*(convert(value, type) for value in values)) for type in ("float32", "float64"))
    return PythonFloat(narrow, wide) if narrow.type in FLOATS else narrow


def _is_float(value):
    return isinstance(value, float) or (isinstance(value, Number) and value.type in FLOATS)


def _corners(numbers):
    return itertools.product(
        *((n.value - n.slack, n.value + n.slack) if n.slack else (n.value,) for n in numbers)
    )


def decide(function, *numbers):
    """The result of a step function, if no device's rounding could change it."""
    result = function(*(number.value for number in numbers))
    if any(number.slack for number in numbers):
        touching = len(numbers) == 2 and abs(numbers[0].value - numbers[1].value) <= sum(
            n.slack for n in numbers
        )
        if touching or any(function(*corner) != result for corner in _corners(numbers)):
            raise Undecided
    return result


def smooth(function, *numbers, ulps=0):
    """The result of a continuous function that a device computes to within `ulps`."""
    type = numbers[0].type
    with np.errstate(all="ignore"):
        result = float(function(*(np.float64(number.value) for number in numbers)))
        slack = 0.0
        if any(number.slack for number in numbers):
            slack = float(
                np.max([abs(function(*map(np.float64, corner)) - result) for corner in _corners(numbers)])
            )
            if not slack <= 0.02 * max(1, abs(result)):
                raise Undecided
    if math.isfinite(result):
        slack += ulps * float(FLOATS[type].eps) * abs(result)
    # Python's own float hides whether a float64 was rounded, which a device that fuses would not do.
    is_rounded = (
        type == "float64"
        and not ulps
        and all(map(math.isfinite, (result, *(number.value for number in numbers))))
        and function(*(Fraction(number.value) for number in numbers)) != result
    )
    return real(result, type, slack, is_rounded or any(number.slack for number in numbers))


def _flooring(function):
    def apply(left, right):
        if left.slack or right.slack or abs(left.value) > 1000 * abs(right.value) > 0:
            raise Undecided
        return smooth(function, left, right)

    return apply


def _divide(left, right):
    if right.slack and right.slack >= abs(right.value):
        raise Undecided
    return smooth(operator.truediv, left, right, ulps=3)


def _comparison(function):
    return lambda left, right: Number("bool", decide(function, left, right))


COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_BITWISE = ("and", "or", "xor")
_SHIFTS = ("lshift", "rshift")
_ON_FLOATS = {
    **{name: functools.partial(smooth, getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{name: _flooring(getattr(operator, name)) for name in ("floordiv", "mod")},
    **{name: _comparison(getattr(operator, name)) for name in COMPARISONS},
    "truediv": _divide,
}


def _on_integers(name, function, left, right):
    first, second = (getattr(side, "value", side) for side in (left, right))
    if name in COMPARISONS:
        return Number("bool", function(first, second))
    if name in _BITWISE and type(first) is type(second) is bool:
        return Number("bool", function(first, second))
    if name in ("floordiv", "mod") and not second:
        history.fault("a zero divisor")
        second = 1
    if name in _SHIFTS:
        if second < 0:
            history.fault("a negative shift")
        second = min(max(second, 0), 256)
    # A count has no say in whether a shift wraps.
    types = {side.type for side in (left, right)[: 2 - (name in _SHIFTS)] if isinstance(side, Number)}
    if types and types.issubset(WRAPPING):
        return wrapped(function(first, second), max(types))
    # A hash comes down to an `int` by a mask or a division.
    comes_down = name == "and" or (name in ("floordiv", "mod") and 0 < second <= _LARGEST)
    if max(first, second) > _LARGEST and not comes_down:
        history.doubt("overflow")
    return exact(int(function(first, second)))


def lanewise(function, *values):
    for value in values:
        if isinstance(value, Tile):
            operands = (value.elements if isinstance(value, Tile) else _boxed(value) for value in values)
            return Tile(np.frompyfunc(function, len(values), 1)(*operands))
        if isinstance(value, Vector):
            count = len(value.lanes)
            columns = [value.lanes if isinstance(value, Vector) else [value] * count for value in values]
            return Vector([function(*lane) for lane in zip(*columns)])
    return function(*values)


def _boxed(value):
    box = np.empty((), object)
    box[()] = value
    return box


class Operators:
    def __neg__(self):
        return lanewise(lambda number: _signed(operator.neg, number), self)

    def __abs__(self):
        return lanewise(lambda number: _signed(abs, number), self)

    def __pow__(self, exponent):
        return math.prod([self] * exponent)

    def __invert__(self):
        return lanewise(lambda number: _signed(operator.invert, number), self)


def _signed(function, number):
    if isinstance(number, PythonFloat):
        return as_python_floats(lambda twin: _signed(function, twin), number)
    if number.type in FLOATS:
        return Number(number.type, function(number.value), number.slack)
    value = function(number.value)
    return wrapped(value, number.type) if number.type in WRAPPING else exact(value)


def _define(name):
    function, on_floats = getattr(operator, f"__{name}__"), _ON_FLOATS.get(name)

    def on_scalars(left, right):
        floats = _is_float(left), _is_float(right)
        if name in COMPARISONS and floats[0] != floats[1]:
            # Neither is rounded.
            return on_floats(
                *(side if isinstance(side, Number) else Number("", side) for side in (left, right))
            )
        if any(floats):
            return as_python_floats(on_floats, left, right)
        if name != "truediv":
            return _on_integers(name, function, left, right)
        if not right:
            history.fault("a zero divisor")
            right = 1
        quotient = as_python_floats(on_floats, left, right)
        quotient.integers = operator.index(left), operator.index(right)
        return quotient

    # Most of a run is spent on two ints, so those that cannot fault take a short way.
    finish = exact if name in ("add", "sub", "mul") else lambda value: Number("bool", value)
    is_plain = name in ("add", "sub", "mul", *COMPARISONS)

    def apply(left, right):
        if is_plain and type(left) is Number and left.type == "int":
            if type(right) is int:
                return finish(function(left.value, right))
            if type(right) is Number and right.type == "int":
                return finish(function(left.value, right.value))
        return lanewise(on_scalars, left, right)

    setattr(Operators, f"__{name}__", apply)
    setattr(Operators, f"__r{name}__", lambda self, other: apply(other, self))


for _name in (*_ON_FLOATS, *_BITWISE, *_SHIFTS):
    _define(_name)


class Number(Operators):
    def __init__(self, type, value, slack=0.0):
        self.type, self.value, self.slack = type, value, slack

    def __bool__(self):
        history.step()
        if self.slack >= abs(self.value) and self.slack:
            raise Undecided
        return bool(self.value)

    def __index__(self):
        return +operator.index(self.value)

    def __repr__(self):
        return f"{self.type}({self.value}{f' ± {self.slack:.3g}' if self.slack else ''})"


class PythonFloat(Number):
    """A float32 unless it reaches a float64, which then takes `wide`."""

    # The dividend and the divisor, if it is their quotient.
    integers = None

    def __init__(self, narrow, wide):
        super().__init__("float32", narrow.value, narrow.slack)
        self.wide = wide


class Vector(Operators):
    def __init__(self, lanes):
        vars(self)["lanes"] = lanes

    def __getattr__(self, swizzle):
        lanes = [self.lanes["xyzw".index(letter)] for letter in swizzle]
        return Vector(lanes) if len(lanes) > 1 else lanes[0]

    def __iter__(self):
        return iter(self.lanes)

    def __getitem__(self, index):
        return self.lanes[position(index, len(self.lanes))]

    def __setattr__(self, letter, value):
        self["xyzw".index(letter)] = value

    def __setitem__(self, index, value):
        type = self.lanes[0].type
        value = stored(value, "int32") if type == "int" else convert(value, type)
        self.lanes[position(index, len(self.lanes))] = value


class Tile(Operators):
    def __init__(self, elements):
        self.elements = elements

    def __getitem__(self, index):
        return Tile(self.elements[index])


def position(index, length):
    """Python's `index` of something that is not empty."""
    if -length <= operator.index(index) < length:
        return operator.index(index)
    history.fault("an index out of range")
    return 0
