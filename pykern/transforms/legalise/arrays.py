"""Flattens each array access to one index."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from pykern.ir import build, walk
from pykern.ir.nodes import Atomic, Buffer, Expression, Kernel, Load, Statement, Store
from pykern.ir.types import int64


def lower_arrays(kernel: Kernel) -> None:
    _Flattener(kernel).run(kernel.body)


class _Flattener(walk.Rewriter):
    kinds = (Load,)

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.index = kernel.index

    def _position(self, buffer: Buffer, operands: tuple[Expression, ...]) -> Expression:
        indices = operands[: len(buffer.shape)]
        type = int64 if any(index.type is int64 for index in indices) else self.index
        indices = tuple(build.cast(index, type) for index in indices) or (build.constant(0, type),)
        start = [build.cast(buffer.offset, type)] if buffer.offset else []
        if buffer.strides is None:
            return reduce(
                build.add, [*start, build.flatten(indices, [build.cast(size, type) for size in buffer.shape])]
            )
        offsets = [
            build.multiply(index, build.cast(stride, type)) for index, stride in zip(indices, buffer.strides)
        ]
        return reduce(build.add, [*start, *offsets])

    def _scattered(self, buffer: Buffer, position: Expression, lanes: int) -> list[Expression] | None:
        """The position of each lane of a vector whose elements are not neighbours."""
        if (
            lanes == buffer.element.lanes
            or buffer.strides is None
            or build.is_constant(buffer.strides[-1], 1)
        ):
            return None
        first, stride = self.name("first", position), build.cast(buffer.strides[-1], position.type)
        return [build.add(first, build.multiply(stride, lane)) for lane in range(lanes)]

    def expression(self, expression: Expression) -> Expression:
        if not isinstance(expression, Load):
            return expression
        buffer, type, span = expression.buffer, expression.type, expression.span
        position = self._position(buffer, expression.operands)
        if lanes := self._scattered(buffer, position, type.lanes):
            return build.vector([Load(type.scalar, (lane,), buffer, span=span) for lane in lanes])
        return Load(type, (position,), buffer, expression.aligned, span=span)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Store | Atomic):
            return [statement]
        buffer = statement.buffer
        position, values = self._position(buffer, statement.operands), statement.operands[len(buffer.shape) :]
        if lanes := self._scattered(buffer, position, values[0].type.lanes):
            parts = build.lanes_of(self.name("stored", values[0]))
            return [Store((lane, part), buffer) for lane, part in zip(lanes, parts)]
        statement.operands = (position, *values)
        return [statement]
