"""Fixes whatever is still abstract, and rounds each `Literal` for good.

An abstract float that reaches a float64 is float64 all the way from its source. Any other is float32.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pykern.ir import build, walk
from pykern.ir.nodes import Assign, Block, Expression, Kernel, Literal, Operation, Statement, Variable
from pykern.ir.types import Type, fixed, float32, float64
from pykern.targets.description import Target


def fix_literals(kernel: Kernel, target: Target) -> None:
    parts = walk.expressions(kernel.body)
    if Literal in map(type, parts) or any(type.is_abstract for type in {part.type for part in parts}):
        _Fixer(kernel, target.checked).run(kernel.body)


def _sources(values: Iterable[Expression]) -> Iterator[Variable]:
    """The variables that reach `values` without being fixed on the way."""
    for value in values:
        if value.type.is_abstract:
            yield from [value] if isinstance(value, Variable) else _sources(value.operands)


def _reaching_float64(body: Block) -> set[Variable]:
    inputs: dict[Variable, list[Variable]] = defaultdict(list)
    for statement in walk.only(walk.statements(body), Assign):
        if statement.target.type.is_abstract:
            inputs[statement.target] += _sources(statement.operands)
    wide = [part for part in walk.expressions(body) if part.type.scalar is float64]
    found = [variable for part in wide for variable in _sources(part.operands)]
    for variable in found:
        found += inputs.pop(variable, ())
    return set(found)


class _Fixer(walk.Rewriter):
    """Leaves abstract expressions alone on the way up, and fixes each whole where something concrete takes it."""

    kinds = (Literal, Operation)

    def __init__(self, kernel: Kernel, checked: bool) -> None:
        super().__init__()
        self.index, self.checked = kernel.index, checked
        self.wide = _reaching_float64(kernel.body)
        self.variables: dict[Variable, Variable] = {}

    def expression(self, expression: Expression) -> Expression:
        type = expression.type
        if type.is_abstract:
            return expression
        if isinstance(expression, Literal):
            return self._rounded(expression)
        if not any(operand.type.is_abstract for operand in expression.operands):
            return expression
        return self._over_fixed(expression, type, is_wide=type.scalar is float64)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Assign) and statement.target.type.is_abstract:
            statement.operands = (self._fix(statement.operands[0], statement.target in self.wide),)
            statement.target = self._variable(statement.target)
        return (statement,)

    def _type(self, type: Type, is_wide: bool) -> Type:
        return type.with_scalar(float64) if is_wide and type.is_float else fixed(type, self.index)

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self.variables:
            type = self._type(variable.type, variable in self.wide)
            self.variables[variable] = build.variable(variable.name, type)
        return self.variables[variable]

    def _fix(self, value: Expression, is_wide: bool) -> Expression:
        if not value.type.is_abstract:
            return value
        type = self._type(value.type, is_wide)
        if isinstance(value, Literal):
            return build.constant(value.written, type)
        if isinstance(value, Variable):
            return build.cast(self._variable(value), type)
        return self._over_fixed(value, type, is_wide)

    def _over_fixed(self, value: Expression, type: Type, is_wide: bool) -> Expression:
        assert isinstance(value, Operation), value
        operands = tuple([self._fix(operand, is_wide) for operand in value.operands])
        if value.name == "cast":
            return build.cast(operands[0], type)
        return build.operation(value.name, type, operands, value.exact)

    def _rounded(self, literal: Literal) -> Expression:
        type, written = literal.type, literal.written
        if self.checked and math.isfinite(written) and not math.isfinite(literal.value):
            # The interpreter reports an overflow where it runs into one.
            large = math.copysign(min(abs(written), float32.largest), written)
            return Operation(type, (build.constant(large, type.with_scalar(float32)),), "cast")
        return build.constant(literal.value, type)
