"""For a device without half arithmetic: computes in float32, and keeps halves only in shared memory."""

from __future__ import annotations

from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Buffer,
    Constant,
    Definition,
    Expression,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    Variable,
)
from pykern.ir.types import float32
from pykern.targets.description import Target


def promote_halves(kernel: Kernel, target: Target) -> None:
    if not target.device.half_arithmetic and _has_halves(kernel):
        _Promoter().run(kernel.body)


def _has_halves(kernel: Kernel) -> bool:
    targets = walk.assigned_in(kernel.body)
    return any(part.type.is_half for part in (*walk.expressions(kernel.body), *targets))


class _Promoter(walk.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[Variable, Variable] = {}

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self.variables:
            self.variables[variable] = walk.copied(variable)
            self.variables[variable].type = variable.type.with_scalar(float32)
        return self.variables[variable]

    def _promote_own(self, buffer: Buffer) -> None:
        if buffer.element.is_half and buffer.space in ("private", "table"):
            buffer.element = buffer.element.with_scalar(float32)

    def expression(self, expression: Expression) -> Expression:
        type = expression.type.with_scalar(float32) if expression.type.is_half else expression.type
        if isinstance(expression, Operation) and expression.name == "cast":
            return build.cast(expression.operands[0], type)
        if type is expression.type:
            return expression
        if isinstance(expression, Variable):
            return self._variable(expression)
        if isinstance(expression, Constant):
            return build.constant(expression.value, type)
        if isinstance(expression, Load):
            self._promote_own(expression.buffer)
        promoted = walk.copied(expression)
        promoted.type = type
        return promoted

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Definition) and statement.target.type.is_half:
            statement.target = self._variable(statement.target)
        elif isinstance(statement, Store):
            self._promote_own(statement.buffer)
        return [statement]
