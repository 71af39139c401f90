"""Splits vectors of 3 lanes into scalars, and those of 8 into two of 4, so that no later pass or back end sees one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pykern.errors import CompileError
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Buffer,
    Clear,
    Constant,
    Definition,
    Expression,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    Swizzle,
    Variable,
)
from pykern.ir.types import LANES, Type

# What follows a name in each of its pieces.
_SUFFIXES = {3: ("x", "y", "z"), 8: ("low", "high")}


def split_vectors(kernel: Kernel) -> None:
    _Splitter().run(kernel.body)


@dataclass(eq=False, slots=True)
class _Pieces(Expression):
    """A vector that has been split, until what reads it is split too."""


class _Splitter(walk.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[Variable, list[Variable]] = {}
        self.buffers: dict[Buffer, list[Buffer]] = {}

    def _piece_type(self, type: Type) -> Type:
        if type.lanes not in _SUFFIXES:
            raise CompileError(
                f"a vector has 2, 3, 4 or 8 lanes, not {type.lanes}", "Use a tuple.", self.span
            )
        return type.with_lanes(type.lanes // len(_SUFFIXES[type.lanes]))

    def _variables(self, whole: Variable) -> list[Variable]:
        if whole not in self.variables:
            type = self._piece_type(whole.type)
            names = [f"{whole.name}_{suffix}" for suffix in _SUFFIXES[whole.type.lanes]]
            self.variables[whole] = [build.variable(name, type) for name in names]
        return self.variables[whole]

    def _buffers(self, whole: Buffer) -> list[Buffer]:
        if whole not in self.buffers:
            type = self._piece_type(whole.element)
            names = [f"{whole.name}_{suffix}" for suffix in _SUFFIXES[whole.element.lanes]]
            self.buffers[whole] = [replace(whole, name=name, element=type) for name in names]
        return self.buffers[whole]

    def _columns(self, operands: tuple[Expression, ...], count: int) -> Iterable[tuple[Expression, ...]]:
        """The operands for each of `count` pieces. One that is not split serves them all."""
        rows = [
            part.operands if isinstance(part, _Pieces) else [self.name("common", part)] * count
            for part in operands
        ]
        return zip(*rows) if rows else [()] * count

    def expression(self, expression: Expression) -> Expression:
        type, operands = expression.type, expression.operands
        if isinstance(expression, _Pieces):
            return expression
        if isinstance(expression, Swizzle):
            return self._swizzle(expression)
        if type.lanes in LANES:
            return _dot(*operands) if operands and isinstance(operands[0], _Pieces) else expression
        piece = self._piece_type(type)
        count, width = type.lanes // piece.lanes, piece.lanes
        pieces: Iterable[Expression]
        if isinstance(expression, Variable):
            pieces = self._variables(expression)
        elif isinstance(expression, Constant):
            pieces = [build.swizzle(expression, *range(width))] * count
        elif isinstance(expression, Load):
            places = zip(self._buffers(expression.buffer), self._columns(operands, count))
            pieces = [replace(expression, type=piece, operands=at, buffer=buffer) for buffer, at in places]
        elif isinstance(expression, Operation) and expression.name == "vector":
            lanes = operands if operands[1:] else [self.name("common", operands[0])] * type.lanes
            pieces = [build.vector(lanes[first : first + width]) for first in range(0, type.lanes, width)]
        else:
            assert isinstance(expression, Operation), expression
            pieces = [replace(expression, type=piece, operands=own) for own in self._columns(operands, count)]
        return _Pieces(type, tuple(pieces))

    def _swizzle(self, swizzle: Swizzle) -> Expression:
        type, (whole,) = swizzle.type, swizzle.operands
        if type.lanes in LANES and not isinstance(whole, _Pieces):
            return swizzle
        sources = whole.operands if isinstance(whole, _Pieces) else (whole,)
        places = [divmod(lane, sources[0].type.lanes) for lane in swizzle.lanes]
        used = [at for at, _ in places]
        named = {
            at: self.name("lanes", sources[at]) if used.count(at) > 1 else sources[at] for at in set(used)
        }

        def picked(places: list[tuple[int, int]]) -> Expression:
            first = named[places[0][0]]
            if first.type.lanes > 1 and all(at == places[0][0] for at, _ in places):
                return build.swizzle(first, *(lane for _, lane in places))
            return build.vector([build.swizzle(named[at], lane) for at, lane in places])

        if type.lanes in LANES:
            return picked(places)
        width = self._piece_type(type).lanes
        return _Pieces(type, tuple(picked(places[at : at + width]) for at in range(0, type.lanes, width)))

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Clear | Atomic | Store) and statement.buffer.element.lanes not in LANES:
            buffers = self._buffers(statement.buffer)
            if isinstance(statement, Atomic):
                at, lane = divmod(statement.lane, buffers[0].element.lanes)
                return (replace(statement, buffer=buffers[at], lane=lane),)
            # The pieces are stored one by one, so whatever reads memory goes first.
            saves: list[Statement] = []
            columns = [
                tuple(_saved(saves, part) if walk.reads_memory(part) else part for part in column)
                for column in self._columns(statement.operands, len(buffers))
            ]
            return [
                *saves,
                *(replace(statement, operands=own, buffer=at) for at, own in zip(buffers, columns)),
            ]
        if not isinstance(statement, Definition) or statement.target.type.lanes in LANES:
            return (statement,)
        targets, saves, parts = self._variables(statement.target), [], []
        for at, column in enumerate(self._columns(statement.operands, len(targets))):
            # The lanes are assigned at once, so each must read the old values of the others.
            is_stale = not walk.variables_in(column).isdisjoint(targets[:at])
            column = tuple(_saved(saves, part) for part in column) if is_stale else column
            parts.append(replace(statement, operands=column, target=targets[at]))
        return [*saves, *parts]


def _saved(block: list[Statement], value: Expression) -> Variable:
    block.append(Assign((value,), target := build.variable("lane", value.type)))
    return target


def _dot(left: Expression, right: Expression) -> Expression:
    name = "dot" if left.operands[0].type.lanes > 1 else "mul"
    total, *rest = (build.apply(name, *pair) for pair in zip(left.operands, right.operands))
    for term in rest:
        total = build.apply("add", total, term)
    return total
