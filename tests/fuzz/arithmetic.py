"""The language's numbers, restated in plain Python so that CPython can run a kernel's own text.

Nothing here comes from pykern. A device may fuse or widen float arithmetic, so each float carries `slack`,
a bound on how far any device may differ. A program whose course depends on that is `Undecided`.
"""

import contextvars
import itertools
import math
import operator

import numpy as np

# The signed overflows and zero divisors of the current run, which "interpret" must report.
faults = contextvars.ContextVar("faults")
# What `int` means in the current run.
int_type = contextvars.ContextVar("int_type")


class Undecided(Exception):
    """Devices may rightly disagree on this program."""


def bits(type):
    return 8 * np.dtype(type).itemsize


def limits(type):
    lowest = -(1 << bits(type) - 1) if type.startswith("int") else 0
    return lowest, lowest + (1 << bits(type)) - 1


LIMITS = {f"{sign}int{width}": limits(f"{sign}int{width}") for sign in ("", "u") for width in (8, 16, 32, 64)}
FLOATS = {name: np.finfo(name) for name in ("float16", "float32", "float64")}


def _promoted(left, right):
    result = np.promote_types(left, right).name
    if result == "float64" and "float64" not in (left, right):
        return "float32" if left in FLOATS or right in FLOATS else None
    return result


TYPES = ("bool", *LIMITS, *FLOATS)
PROMOTED = {pair: _promoted(*pair) for pair in itertools.product(TYPES, TYPES)}


def integer(value, type, checked=False):
    lowest, highest = LIMITS[type]
    if checked and lowest and not lowest <= value <= highest:
        faults.get().append("overflows")
    return Number(type, (value - lowest) % (highest - lowest + 1) + lowest)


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
    if not isinstance(number, Number):
        number = Number("float64" if isinstance(number, float) else "int64", number)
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
        return integer(int(value), type)
    lowest, highest = LIMITS[type]
    return Number(type, decide(lambda x: 0 if math.isnan(x) else int(min(max(x, lowest), highest)), number))


def unify(*values):
    """`values` in their common type. Literals take that of their neighbours."""
    values = [Number("bool", value) if isinstance(value, bool) else value for value in values]
    type = "bool"
    for value in values:
        if isinstance(value, Number):
            type = PROMOTED[type, value.type]
    if type not in FLOATS and any(isinstance(value, float) for value in values):
        type = "float32"
    if type == "bool" and any(isinstance(value, int) for value in values):
        type = int_type.get()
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
    # Python's own float hides whether a float64 was rounded, but a short mantissa shows that it was not.
    inexact = any(n.slack for n in numbers) or (math.frexp(result)[0] * 2**40) % 1 > 0
    return real(result, type, slack, inexact)


def _arithmetic(function):
    def apply(left, right):
        if left.type in FLOATS:
            return smooth(function, left, right)
        return integer(function(left.value, right.value), left.type, checked=True)

    return apply


def _flooring(function):
    def apply(left, right):
        if left.type in FLOATS:
            if left.slack or right.slack or abs(left.value) > 1000 * abs(right.value) > 0:
                raise Undecided
            return smooth(function, left, right)
        if right.value == 0:
            faults.get().append("divides by zero")
            return Number(left.type, 0)
        return integer(function(left.value, right.value), left.type, checked=True)

    return apply


def _divide(left, right):
    if right.slack and right.slack >= abs(right.value):
        raise Undecided
    return smooth(operator.truediv, left, right, ulps=3)


def _shift(function):
    def apply(left, right):
        count = right.value if 0 <= right.value < bits(left.type) else bits(left.type)
        return integer(function(left.value, count), left.type)

    return apply


def _bitwise(function):
    return lambda left, right: Number(left.type, function(left.value, right.value))


def _comparison(function):
    return lambda left, right: Number("bool", decide(function, left, right))


COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
BINARY = {
    **{name: _arithmetic(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{name: _flooring(getattr(operator, name)) for name in ("floordiv", "mod")},
    **{name: _shift(getattr(operator, name)) for name in ("lshift", "rshift")},
    **{name: _bitwise(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    **{name: _comparison(getattr(operator, name)) for name in COMPARISONS},
    "truediv": _divide,
}


def lanewise(function, *values):
    count = max(len(value.lanes) if isinstance(value, Vector) else 0 for value in values)
    if not count:
        return function(*values)
    columns = [value.lanes if isinstance(value, Vector) else [value] * count for value in values]
    return Vector([function(*lane) for lane in zip(*columns)])


class Operators:
    def __neg__(self):
        return lanewise(lambda number: _signed(operator.neg, number), self)

    def __abs__(self):
        return lanewise(lambda number: _signed(abs, number), self)

    def __pow__(self, exponent):
        return math.prod([self] * exponent)

    def __invert__(self):
        return lanewise(lambda number: integer(~number.value, number.type), self)


def _signed(function, number):
    if isinstance(number, PythonFloat):
        return as_python_floats(lambda twin: _signed(function, twin), number)
    if number.type in FLOATS:
        return Number(number.type, function(number.value), number.slack)
    return integer(function(number.value), number.type, checked=True)


def _define(name, function):
    def unified(left, right):
        floats = _is_float(left), _is_float(right)
        if name in COMPARISONS and floats[0] != floats[1]:
            # Neither is rounded.
            return function(
                *(side if isinstance(side, Number) else Number("", side) for side in (left, right))
            )
        if any(floats):
            return as_python_floats(function, left, right)
        if name != "truediv":
            return function(*unify(left, right))
        quotient = as_python_floats(function, left, right)
        quotient.integers = operator.index(left), operator.index(right)
        return quotient

    setattr(Operators, f"__{name}__", lambda self, other: lanewise(unified, self, other))
    setattr(Operators, f"__r{name}__", lambda self, other: lanewise(unified, other, self))


for _name, _function in BINARY.items():
    _define(_name, _function)


class Number(Operators):
    def __init__(self, type, value, slack=0.0):
        self.type, self.value, self.slack = type, value, slack

    def __bool__(self):
        if self.slack >= abs(self.value) and self.slack:
            raise Undecided
        return bool(self.value)

    def __index__(self):
        return operator.index(self.value)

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

    def __getitem__(self, index):
        return self.lanes[index]

    def __setattr__(self, letter, value):
        self["xyzw".index(letter)] = value

    def __setitem__(self, index, value):
        self.lanes[index] = convert(value, self.lanes[0].type)
