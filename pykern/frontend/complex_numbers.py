"""Complex numbers and their operators. One is a pair of floats, so no pass or back end knows of them.

The formulas are CPython's. As there, a real operand first becomes a complex number.
"""

from __future__ import annotations

import cmath
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pykern.errors import CompileError
from pykern.frontend import operators
from pykern.frontend.conversions import choose, chosen_type, common_type, convert, truth, typed
from pykern.frontend.tracer import FUNCTIONS, Tracer
from pykern.frontend.values import (
    Bundle,
    Method,
    Value,
    describe,
    imported,
    is_literal,
    is_number,
    known,
)
from pykern.ir import build
from pykern.ir.nodes import Expression
from pykern.ir.types import Type, float32, float64

COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
# The names in the IR of the functions that `cmath` has too.
ELEMENTARY = (
    *("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
_PYTHON: dict[str, Any] = dict(operators.BINARY.values()) | {"neg": operator.neg, "abs": abs}
# Up to this power CPython multiplies.
_MOST_MULTIPLIED = 100


@dataclass(eq=False)
class Complex(Bundle):
    """Each part is a float: a literal or a scalar. Their types may differ until an operator takes them."""

    real: Value
    imag: Value
    description = "a complex number"
    remedy = "Take its .real, its .imag or its abs(), or compare it with ==."

    @property
    def constant(self) -> complex | None:
        return complex(self.real, self.imag) if is_literal(self.real) and is_literal(self.imag) else None

    def alike(self, other: Value) -> Value:
        if isinstance(other, Expression) and other.type.lanes == 1:
            return Complex(other, 0.0)
        return (
            Complex(float(other), 0.0)
            if isinstance(other, float) or (is_literal(other) and abs(other) < 1 << 1023)
            else other
        )

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "real" | "imag":
                part = getattr(tracer.evaluated(self), name)
                return part if self.constant is not None else convert(part, part_type(tracer, self))
            case "conjugate" | "conj":
                return Method(conjugate, self)
            case "dtype":
                return dtype_of(part_type(tracer, self))
            case "astype":
                return Method(as_type, self)
        return super().attribute(tracer, name)

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        if name == "pos":
            return self
        if name == "where":
            return _where(tracer, *operands)
        if name in ELEMENTARY:
            return elementary(name, tracer, self)
        if name in ("eq", "ne") and any(item is None or isinstance(item, str) for item in operands):
            return name == "ne"
        if name not in _OF_NUMBERS | _OF_PARTS:
            raise CompileError(f"{name!r} does not apply to a complex number", self.remedy)
        numbers = [*map(lifted, operands)]
        constants = [number.constant for number in numbers]
        if None not in constants and (result := _folded(_PYTHON[name], constants)) is not None:
            return result
        if name in _OF_NUMBERS:
            return _OF_NUMBERS[name](tracer, *numbers)
        return _OF_PARTS[name](tracer, *parts_of(tracer, *numbers))


def from_host(number: Any) -> Complex:
    """A complex128, like a float64, is what NumPy gives by default, so it counts as a literal."""
    return Complex(imported(number.real), imported(number.imag))


def dtype_of(part: Type) -> np.dtype[Any]:
    return COMPLEX128 if part is float64 else COMPLEX64


def part_of(dtype: Value) -> Type | None:
    """The type of the parts, if `dtype` names a complex type. As `float` is float32, `complex` is complex64."""
    named = dtype.type if isinstance(dtype, np.dtype) else dtype
    return (
        float64 if named is np.complex128 else float32 if named is np.complex64 or named is complex else None
    )


def lifted(value: Value) -> Complex:
    number = value if isinstance(value, Complex) else Complex(0.0, 0.0).alike(value)
    if not isinstance(number, Complex):
        raise CompileError(
            f"expected a real or a complex number, not {describe(value)}",
            "Vectors and tiles hold real numbers. Index an array to get an element.",
        )
    return number


def part_type(tracer: Tracer, *numbers: Complex) -> Type:
    """The type in which the parts of `numbers` meet: that of Python's floats, a float32 or a float64."""
    typed_parts = []
    for number in numbers:
        parts = number.real, number.imag
        if floats := [part for part in parts if isinstance(part, Expression) and part.type.is_float]:
            # Where paths met, one part may have stayed a Python float. The number is then one of Python's.
            typed_parts.append(convert(floats[0], chosen_type(tracer, floats)))
    type = common_type(tracer, typed_parts) if typed_parts else tracer.real
    return type if type.bits >= 32 else float32


def parts_of(tracer: Tracer, *numbers: Complex) -> list[Expression]:
    type = part_type(tracer, *numbers)
    return [convert(part, type) for number in numbers for part in (number.real, number.imag)]


def converted(number: Complex, type: Type) -> Complex:
    return Complex(convert(number.real, type), convert(number.imag, type))


def as_type(tracer: Tracer, value: Value, dtype: Value) -> Value:
    if dtype is complex:
        return FUNCTIONS[complex](tracer, value)
    if (part := part_of(dtype)) is None:
        raise CompileError(f"a complex number cannot become {describe(dtype)}", Complex.remedy)
    return converted(lifted(value), part)


def conjugate(tracer: Tracer, value: Value, /) -> Value:
    if not isinstance(value, Complex):
        return value if is_number(value) else lifted(value)
    imag = value.imag if is_literal(value.imag) else convert(value.imag, part_type(tracer, value))
    return Complex(value.real, operators.unary(tracer, "neg", imag))


def _folded(function: Callable[..., Any], constants: list[Any]) -> Value:
    """Python's result, or None where Python raises and a kernel does not."""
    try:
        return imported(function(*constants))
    except (ArithmeticError, ValueError):
        return None


def by_formula(name: str, tracer: Tracer, *parts: Expression) -> Complex:
    """Calls a function of `complex_maths`, which takes and gives parts."""
    from pykern.language import complex_maths

    result = FUNCTIONS[operator.call](tracer, getattr(complex_maths, name), *parts)
    return converted(Complex(*result), parts[0].type)


def elementary(name: str, tracer: Tracer, value: Value, /) -> Value:
    number = lifted(value)
    if number.constant is not None and (result := _folded(getattr(cmath, name), [number.constant])):
        return result
    return by_formula(name, tracer, *parts_of(tracer, number))


def _partwise(name: str, tracer: Tracer, *parts: Expression) -> Complex:
    return Complex(build.apply(name, *parts[::2]), build.apply(name, *parts[1::2]))


def _multiply(tracer: Tracer, *parts: Expression) -> Complex:
    a, b, c, d = (tracer.cheap("factor", part) for part in parts)
    times = partial(build.apply, "mul")
    return Complex(build.apply("sub", times(a, c), times(b, d)), build.apply("add", times(a, d), times(b, c)))


def _compare(name: str, joiner: str, tracer: Tracer, left: Complex, right: Complex) -> Value:
    """An integer is not rounded first."""
    apply = partial(operators.binary, tracer)
    return apply(joiner, apply(name, left.real, right.real), apply(name, left.imag, right.imag))


def _power(tracer: Tracer, base: Complex, exponent: Complex) -> Value:
    count: Any = (
        known(exponent.real) if is_literal(known(exponent.imag)) and known(exponent.imag) == 0 else None
    )
    if not (is_literal(count) and abs(count) <= _MOST_MULTIPLIED and count == int(count)):
        return by_formula("power", tracer, *parts_of(tracer, base, exponent))
    apply = partial(operators.binary, tracer)
    square = converted(base, part_type(tracer, base, exponent))
    result = converted(Complex(1.0, 0.0), square.real.type)
    for position, bit in enumerate(reversed(f"{abs(int(count)):b}")):
        square = operators.reusable(tracer, apply("mul", square, square) if position else square)
        result = apply("mul", result, square) if bit == "1" else result
    return apply("div", 1, result) if count < 0 else result


def _where(tracer: Tracer, condition: Value, if_true: Value, if_false: Value) -> Value:
    test = tracer.cheap("test", typed(tracer, truth(condition)))
    a, b, c, d = parts_of(tracer, *tracer.evaluated((lifted(if_true), lifted(if_false))))
    return Complex(choose(test, a, c, a.type), choose(test, b, d, a.type))


_OF_PARTS: dict[str, Any] = {
    **{name: partial(_partwise, name) for name in ("add", "sub", "neg")},
    "mul": _multiply,
    "div": partial(by_formula, "divide"),
    "abs": lambda tracer, *parts: build.apply("hypot", *parts),
}
_OF_NUMBERS: dict[str, Any] = {
    "pow": _power,
    "eq": partial(_compare, "eq", "and"),
    "ne": partial(_compare, "ne", "or"),
}
