"""Turns each private array that is indexed only by constants into separate variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pykern.ir import build, walk
from pykern.ir.analysis.effects import effects_of
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Clear,
    Constant,
    Expression,
    If,
    Kernel,
    Load,
    Statement,
    Store,
    Variable,
)
from pykern.transforms.ssa import into_ssa


def keep_in_registers(kernel: Kernel) -> None:
    effects, fit = effects_of(kernel.body), set[Buffer]()
    for memory, writes in effects.writes.items():
        if isinstance(memory, Buffer) and memory.space == "private":
            accesses: list[Any] = [*writes, *effects.reads.get(memory, ())]
            fit |= set() if None in map(_position, accesses) else {memory}
    if fit:
        splitter = _Splitter(fit)
        splitter.run(kernel.body)
        _clear(kernel.body, splitter)
        # This stands for each array's first `Clear`, and sets the variables on every path.
        kernel.body[:0] = [
            Assign((build.constant(0, element.type),), element, span=kernel.span)
            for element in splitter.elements.values()
        ]
        if kernel.is_ssa:
            into_ssa(kernel)


def _clear(body: Block, splitter: _Splitter) -> None:
    """Zeroes the variables wherever an array may be made for a second time."""
    seen: set[Buffer] = set()

    def visit(block: Block, repeats: bool) -> None:
        result: Block = []
        for statement in block:
            for inner in statement.blocks:
                visit(inner, repeats or not isinstance(statement, If))
            if not isinstance(statement, Clear) or statement.buffer not in splitter.buffers:
                result.append(statement)
                continue
            if repeats or statement.buffer in seen:
                result += [
                    Assign((build.constant(0, element.type),), element, span=statement.span)
                    for (buffer, _), element in splitter.elements.items()
                    if buffer is statement.buffer
                ]
            seen.add(statement.buffer)
        block[:] = result

    visit(body, False)


def _position(access: Load | Store) -> tuple[int, ...] | None:
    """The access's indices, if they are constant and name one whole element."""
    type = access.type if isinstance(access, Load) else access.operands[-1].type
    position = []
    for index, size in zip(access.operands, access.buffer.shape):
        assert isinstance(size, Constant)
        if not isinstance(index, Constant) or not -size.value <= index.value < size.value:
            return None
        position.append(index.value % size.value)
    return tuple(position) if type is access.buffer.element else None


class _Splitter(walk.Rewriter):
    kinds = (Load,)

    def __init__(self, buffers: set[Buffer]) -> None:
        super().__init__()
        self.buffers = buffers
        self.elements: dict[tuple[Buffer, tuple[int, ...]], Variable] = {}

    def _element(self, access: Load | Store) -> Variable:
        buffer, position = access.buffer, _position(access)
        assert position is not None
        if (buffer, position) not in self.elements:
            name = "_".join([buffer.name, *map(str, position)])
            self.elements[buffer, position] = build.variable(name, buffer.element)
        return self.elements[buffer, position]

    def expression(self, expression: Expression) -> Expression:
        is_split = isinstance(expression, Load) and expression.buffer in self.buffers
        return self._element(expression) if is_split else expression  # type: ignore[arg-type]

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Store) and statement.buffer in self.buffers:
            return [Assign(statement.operands[-1:], self._element(statement))]
        return [statement]
