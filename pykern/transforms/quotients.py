"""Rounds each quotient of integers in integers, however many names and branches it has come through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pykern.ir import build, exact, walk
from pykern.ir.nodes import Assign, Constant, Definition, Expression, Kernel, Operation, Statement, Variable
from pykern.ir.types import Type, holds, int64, uint64

# A dividend and a divisor.
Fraction = tuple[Expression, Expression]


def round_quotients(kernel: Kernel) -> None:
    """The quotients are still abstract, and their variables are split into webs."""
    rounder = _Rounder(kernel)
    rounder.run(kernel.body)
    for block in walk.blocks(kernel.body) if rounder.before else ():
        block[:] = [item for statement in block for item in (*rounder.before.get(statement, ()), statement)]


class _Rounder(walk.Rewriter):
    """A variable on the way from a division to a rounding gets two more, for its dividend and its divisor."""

    kinds = (Operation,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.index = kernel.index
        # Each with its value as it was written.
        self.definitions: dict[Expression, list[tuple[Definition, Expression]]] = defaultdict(list)
        for statement in walk.statements(kernel.body):
            if isinstance(statement, Definition) and statement.target.type.is_abstract:
                self.definitions[statement.target].append((statement, statement.operands[0]))
        self.fractions: dict[tuple[Expression, Type], tuple[Variable, Variable]] = {}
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
        # Dividing by 0 gives infinity or NaN, as it does unrounded.
        if is_conversion and expression.exact:
            return build.choose(is_zero, build.exact_cast(real, type), build.exact_cast(whole, type))
        if is_conversion:
            return build.choose(is_zero, build.cast(real, type), exact.saturated(whole, type))
        result = build.choose(is_zero, real, build.apply("copysign", build.cast(whole, type), real))
        self.rounded[result] = found
        return result

    def _round(self, rounding: Operation) -> tuple[Expression, Expression, Expression] | None:
        """Whether the divisor is 0, the rounded integer, and the float that it stands for."""
        value, names, types = rounding.operands[0], set[str](), list[Type]()
        if not self._is_fraction(value, True, set(), names, types) or "div" not in names:
            return None
        if names & {"neg", "abs"}:  # the lowest integer has no negative
            types.append(int64)
        fitting = [wide for wide in (self.index, int64, uint64) if all(holds(wide, type) for type in types)]
        if not fitting:
            return None
        scalar = fitting[0]
        dividend, divisor = self._fraction(value, scalar)
        divisor = self.name("divisor", divisor)
        is_zero = build.apply("eq", divisor, 0)
        divisor = self.name("divisor", build.choose(is_zero, 1, divisor))
        name = "trunc" if rounding.name == "cast" else rounding.name
        return is_zero, exact.rounded_quotient(self.name, name, dividend, divisor), value

    def _is_fraction(
        self, value: Expression, may_divide: bool, seen: set[object], names: set[str], types: list[Type]
    ) -> bool:
        """Whether `value` is always an integer or a quotient of two. Collects its operations and integers' types."""

        def all_are(values: Iterable[Expression], may_divide: bool) -> bool:
            return all(self._is_fraction(item, may_divide, seen, names, types) for item in values)

        if isinstance(value, Constant):
            if value.value % 1 or abs(value.value) > 2**53:
                return False
            if not 0 <= value.value <= self.index.maximum:
                types.append(self.index if self.index.minimum <= value.value < 0 else int64)
            return True
        if (value, may_divide) in seen:
            return True
        if value in self.definitions:
            seen.add((value, may_divide))
            statements, values = zip(*self.definitions[value])
            return all(isinstance(item, Assign) for item in statements) and all_are(values, may_divide)
        if not isinstance(value, Operation):
            return False
        names.add(value.name)
        match value.name:
            case "cast" if not value.operands[0].type.is_float:
                types.append(value.operands[0].type.scalar)
                return True
            case "div":
                return may_divide and all_are(value.operands, False)
            case "neg" | "abs" | "vector":
                return all_are(value.operands, may_divide)
            case "select" | "where":
                return all_are(value.operands[1:], may_divide)
        return False

    def _fraction(self, value: Expression, scalar: Type) -> Fraction:
        type = value.type.with_scalar(scalar)
        one = build.constant(1, type)
        if isinstance(value, Constant):
            return build.constant(value.value, type), one
        if isinstance(value, Variable):
            return self._fraction_of_variable(value, type)
        assert isinstance(value, Operation)
        if value.name == "cast":
            return build.cast(value.operands[0], type), one
        tests = [item for item in value.operands if item.type.is_bool]
        dividends, divisors = zip(*(self._fraction(item, scalar) for item in value.operands[len(tests) :]))
        if value.name == "div":
            return dividends[0], dividends[1]
        dividend = build.operation(value.name, type, (*tests, *dividends))
        if value.name == "neg":
            return dividend, divisors[0]
        return dividend, build.operation(value.name, type, (*tests, *divisors))

    def _fraction_of_variable(self, variable: Variable, type: Type) -> Fraction:
        if (variable, type) not in self.fractions:
            first, second, saved = (
                build.variable(f"{variable.name}_{part}", type) for part in ("dividend", "divisor", "next")
            )
            self.fractions[variable, type] = first, second
            for statement, value in self.definitions[variable]:
                dividend, divisor = self._fraction(value, type.scalar)
                # Each may read the other's old value.
                steps = (divisor, saved), (dividend, first), (saved, second)
                self.before[statement] += [Assign((new,), old, span=statement.span) for new, old in steps]
        return self.fractions[variable, type]
