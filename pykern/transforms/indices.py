"""For the interpreter: has each array index checked, and counted from the end if it is negative."""

from __future__ import annotations

from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.nodes import Atomic, Bounded, Expression, Kernel, Load, Statement, Store


def bound_indices(kernel: Kernel) -> None:
    _Resolver().run(kernel.body)


class _Resolver(walk.Rewriter):
    kinds = (Load,)

    def _indices(self, access: Load | Store | Atomic, lanes: int) -> tuple[Expression, ...]:
        buffer, operands = access.buffer, access.operands
        resolved = list(operands)
        for axis, size in enumerate(buffer.shape):
            index, width = (
                operands[axis],
                max(lanes // buffer.element.lanes, 1) if axis == len(buffer.shape) - 1 else 1,
            )
            what = f"axis {axis} of {buffer.name!r}" if buffer.space != "table" else "a constant tuple"
            resolved[axis] = Bounded(
                index.type, (index, build.cast(size, index.type)), what, True, width, span=access.span
            )
        return tuple(resolved)

    def expression(self, expression: Expression) -> Expression:
        assert isinstance(expression, Load)
        return walk.with_operands(expression, self._indices(expression, expression.type.lanes))

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Store | Atomic):
            statement.operands = self._indices(statement, statement.operands[-1].type.lanes)
        return [statement]
