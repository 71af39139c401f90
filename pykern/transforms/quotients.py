"""Rounds each quotient of integers in integers, however many names and branches it has come through.

So too an integer that became a float only by meeting one, as in `max(-math.inf, a[k])`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pykern.ir import build, exact, walk
from pykern.ir.nodes import Assign, Constant, Definition, Expression, Kernel, Operation, Statement, Variable
from pykern.ir.types import Type, float32, holds, int64, uint64

# A dividend and a divisor. Where the divisor is 0, the float itself is rounded.
Fraction = tuple[Expression, Expression]
_EXTREMES = {"min": "min", "fmin": "min", "max": "max", "fmax": "max"}


def round_quotients(kernel: Kernel) -> None:
    """The quotients are still abstract, and their variables are split into webs."""
    rounder = _Rounder(kernel)
    rounder.run(kernel.body)
    for block in walk.blocks(kernel.body) if rounder.before else ():
        block[:] = [item for statement in block for item in (*rounder.before.get(statement, ()), statement)]


@dataclass
class _Found:
    """What lies on the way to a rounding."""

    seen: set[Expression] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    # The types of the run-time integers, and those that the constants need.
    types: list[Type] = field(default_factory=list)
    constants: list[Type] = field(default_factory=list)
    # Something that is no integer and no quotient of two.
    has_floats: bool = False


class _Rounder(walk.Rewriter):
    """A variable on the way from a division to a rounding gets two more, for its dividend and its divisor."""

    kinds = (Operation,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        # Each with its value as it was written.
        self.definitions: dict[Expression, list[tuple[Definition, Expression]]] = defaultdict(list)
        for statement in walk.statements(kernel.body):
            if isinstance(statement, Definition) and statement.target.type.is_abstract:
                self.definitions[statement.target].append((statement, statement.operands[0]))
        self.fractions: dict[tuple[Expression, Type, bool], tuple[Variable, Variable]] = {}
        # For each division, whether its operands are always integers.
        self.quotients: dict[Expression, bool] = {}
        self.before: dict[Statement, list[Statement]] = defaultdict(list)
        # The integer that each rounding gave, where the divisor is not 0.
        self.rounded: dict[Expression, tuple[Expression, Expression, Expression]] = {}

    def expression(self, expression: Expression) -> Expression:
        assert isinstance(expression, Operation)
        value, type = expression.operands[0], expression.type
        is_conversion = expression.name == "cast" and type.is_integer
        if not (value.type.is_abstract and (is_conversion or expression.name in exact.ROUNDINGS)):
            return expression
        if not (found := self.rounded.get(value) or self._round(expression)):
            return expression
        is_zero, whole, real = found
        if is_conversion and expression.exact:
            return build.choose(is_zero, build.exact_cast(real, type), build.exact_cast(whole, type))
        if is_conversion:
            return build.choose(is_zero, build.cast(real, type), exact.saturated(whole, type))
        result = build.choose(is_zero, real, build.apply("copysign", build.cast(whole, type), real))
        self.rounded[result] = found
        return result

    def _round(self, rounding: Operation) -> tuple[Expression, Expression, Expression] | None:
        """Whether the divisor is 0, the rounded integer, and the float that serves if it is."""
        value, found = rounding.operands[0], _Found()
        self._survey(value, found)
        divides = "div" in found.names
        if not (divides or (found.types and found.has_floats)):
            return None
        types = found.types + found.constants
        if found.names & {"neg", "abs"} or (
            divides and found.names & _EXTREMES.keys()
        ):  # these take negatives
            types.append(int64)
        fitting = [wide for wide in (int64, uint64) if all(holds(wide, type) for type in types)]
        if not fitting:
            return None
        dividend, divisor = self._fraction(value, fitting[0], divides)
        divisor = self.name("divisor", divisor)
        is_zero = build.apply("eq", divisor, 0)
        name, real = ("trunc", value) if rounding.name == "cast" else (rounding.name, rounding)
        if not divides:
            return is_zero, dividend, real
        if not (found.has_floats or found.names & _EXTREMES.keys()):
            # It serves only as an infinity or a NaN, for which it need not be widened.
            real = build.cast(build.cast(value, value.type.with_scalar(float32)), value.type)
        divisor = self.name("divisor", build.choose(is_zero, 1, divisor))
        return is_zero, exact.rounded_quotient(self.name, name, dividend, divisor), real

    def _survey(self, value: Expression, found: _Found) -> None:
        if value in found.seen:
            return
        found.seen.add(value)
        parts: Iterable[Expression] = ()
        if isinstance(value, Constant) and _is_whole(value):
            found.constants += [int64] * (value.value < 0)
        elif value in self.definitions:
            found.has_floats |= not all(isinstance(item, Assign) for item, _ in self.definitions[value])
            parts = [part for item, part in self.definitions[value] if isinstance(item, Assign)]
        elif _is_integer(value):
            found.types.append(value.operands[0].type.scalar)
        elif isinstance(value, Operation) and self._keeps_fractions(value):
            found.names.add(value.name)
            parts = [part for part in value.operands if part.type.is_float]
        else:
            found.has_floats = True
        for part in parts:
            self._survey(part, found)

    def _keeps_fractions(self, value: Operation) -> bool:
        if value.name != "div":
            return value.name in ("neg", "abs", "vector", "select", "where", *_EXTREMES)
        if value not in self.quotients:
            self.quotients[value] = False  # it is none if it is among its own operands
            found = _Found()
            for operand in value.operands:
                self._survey(operand, found)
            self.quotients[value] = not (found.has_floats or "div" in found.names)
        return self.quotients[value]

    def _fraction(self, value: Expression, scalar: Type, divides: bool) -> Fraction:
        """Unless it `divides`, the divisor is 0 or 1."""
        type = value.type.with_scalar(scalar)
        zero, one = build.constant(0, type), build.constant(1, type)
        if isinstance(value, Constant) and _is_whole(value):
            return build.constant(value.value, type), one
        if isinstance(value, Variable) and value in self.definitions:
            return self._fraction_of_variable(value, type, divides)
        if _is_integer(value):
            return build.cast(value.operands[0], type), one
        if not (isinstance(value, Operation) and self._keeps_fractions(value)):
            return zero, zero
        tests = [item for item in value.operands if item.type.is_bool]
        fractions = [
            self._fraction(item, scalar, divides and value.name != "div")
            for item in value.operands[len(tests) :]
        ]
        if value.name in _EXTREMES:
            return _extreme(value, fractions[0], fractions[1], divides)
        dividends, divisors = zip(*fractions)
        if value.name == "div":
            return dividends[0], dividends[1]
        dividend = build.operation(value.name, type, (*tests, *dividends))
        if value.name == "neg":
            return dividend, divisors[0]
        return dividend, build.operation(value.name, type, (*tests, *divisors))

    def _fraction_of_variable(self, variable: Variable, type: Type, divides: bool) -> Fraction:
        key = variable, type, divides
        if key not in self.fractions:
            first, second, saved = (
                build.variable(f"{variable.name}_{part}", type) for part in ("dividend", "divisor", "next")
            )
            self.fractions[key] = first, second
            for statement, value in self.definitions[variable]:
                dividend: Expression = build.constant(0, type)
                divisor = dividend
                if isinstance(statement, Assign):
                    dividend, divisor = self._fraction(value, type.scalar, divides)
                # Each may read the other's old value.
                steps = (divisor, saved), (dividend, first), (saved, second)
                self.before[statement] += [Assign((new,), old, span=statement.span) for new, old in steps]
        return self.fractions[key]


def _is_whole(constant: Constant) -> bool:
    return abs(constant.value) <= 2**53 and constant.value % 1 == 0


def _is_integer(value: Expression) -> bool:
    return isinstance(value, Operation) and value.name == "cast" and not value.operands[0].type.is_float


def _extreme(value: Operation, left: Fraction, right: Fraction, divides: bool) -> Fraction:
    name, (first, second) = _EXTREMES[value.name], value.operands
    keys = [_quarters(*fraction) if divides else fraction[0] for fraction in (left, right)]
    known = build.apply(name, *keys), build.constant(4 if divides else 1, left[1].type)
    are_known = build.apply("and", build.apply("ne", left[1], 0), build.apply("ne", right[1], 0))
    if build.is_constant(are_known, True):
        return known
    takes_right = build.apply("lt" if name == "min" else "gt", second, first)
    if name != value.name:
        takes_right = build.apply("or", takes_right, build.apply("ne", first, first))
    dividend, divisor = (
        build.choose(are_known, known[at], build.choose(takes_right, right[at], left[at])) for at in (0, 1)
    )
    return dividend, divisor


def _quarters(dividend: Expression, divisor: Expression) -> Expression:
    """A number of quarters that every rounding takes where it takes the quotient. It keeps the quotients' order."""
    divisor = build.choose(build.apply("eq", divisor, 0), 1, divisor)
    below, above = (
        build.apply("floordiv", build.apply("mul", dividend, factor), divisor) for factor in (2, -2)
    )
    return build.apply("sub", below, above)
