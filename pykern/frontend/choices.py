"""One of several arrays or tensors, chosen by a run-time index into a tuple.

No device can choose among buffers, so each use is traced once for every option, under a test of the index.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pykern.errors import CompileError
from pykern.frontend import names
from pykern.frontend.tracer import Edge, Tracer
from pykern.frontend.values import (
    Bundle,
    Record,
    Special,
    Undecided,
    Value,
    describe,
    is_literal,
    map_expressions,
)
from pykern.ir import build
from pykern.ir.nodes import Block, Expression, If


@dataclass(eq=False)
class _Attribute(Record):
    name: str


@dataclass(eq=False)
class Choice(Undecided):
    """`options[position]`, and then the indices and attributes in `path`, each of which gives another view.

    Those are applied only to the option that is chosen, since they may be out of range for the others.
    """

    position: Expression
    options: tuple[Value, ...]
    path: tuple[Value, ...] = ()
    description = "an array that a run-time index chooses"
    remedy = "Index it to get an element."

    def each(self, tracer: Tracer, action: Callable[[Value], Value]) -> Value:
        edges = []
        for option in self.options:
            with tracer.nested() as block:
                edges.append(Edge(block, {}, action(self._followed(tracer, option))))
        result = names.merge_values(tracer, "chosen", edges)
        if any(edge.block for edge in edges):
            tracer.block += self._branches(tracer, [edge.block for edge in edges], 0)
        return result

    def _branches(self, tracer: Tracer, blocks: list[Block], first: int) -> Block:
        """Halving keeps the nesting shallow."""
        if len(blocks) == 1:
            return blocks[0]
        half = len(blocks) // 2
        arms = (
            self._branches(tracer, blocks[:half], first),
            self._branches(tracer, blocks[half:], first + half),
        )
        return [If((build.apply("lt", self.position, first + half),), *arms, span=tracer.span)]

    def _followed(self, tracer: Tracer, value: Value) -> Value:
        for step in self.path:
            value = (
                value.attribute(tracer, step.name) if type(step) is _Attribute else value.part(tracer, step)
            )
        return value

    def _read(self, tracer: Tracer, step: Value, action: Callable[[Value], Value]) -> Value:
        with tracer.nested():
            tried = [action(self._followed(tracer, option)) for option in self.options]
        if not any(isinstance(value, Special) and not isinstance(value, Bundle) for value in tried):
            return self.each(tracer, action)
        if len({type(value) for value in tried}) > 1:
            kinds = " or ".join(dict.fromkeys(map(describe, tried)))
            raise CompileError(f"this is {kinds}, as a run-time index chooses", "Give the arrays one rank.")
        return replace(self, path=(*self.path, step))

    def attribute(self, tracer: Tracer, name: str) -> Value:
        return self._read(tracer, _Attribute(name), lambda option: option.attribute(tracer, name))

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        index = map_expressions(index, partial(tracer.cheap, "index"))
        return self._read(tracer, index, lambda option: option.get_item(tracer, index))

    def part(self, tracer: Tracer, index: Value) -> Value:
        return replace(self, path=(*self.path, index))

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        index, value = map_expressions((index, value), partial(tracer.cheap, "stored"))
        self.each(tracer, lambda option: option.set_item(tracer, index, value))

    def update(self, tracer: Tracer, name: str, value: Value, update: Callable[..., None]) -> None:
        value = map_expressions(value, partial(tracer.cheap, "share"))
        self.each(tracer, lambda option: update(tracer, name, option, value))

    def call(self, tracer: Tracer, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        return self.each(tracer, lambda option: option.call(tracer, arguments, keywords))

    def length(self, tracer: Tracer) -> Value:
        return self.each(tracer, lambda option: option.length(tracer))

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        length = self.length(tracer)
        if not is_literal(length):
            raise CompileError(
                f"the length of {self.description} is not a constant, so it cannot be unpacked or unrolled",
                "Loop over range(len(array)) and index it.",
            )
        return tuple(self.get_item(tracer, position) for position in range(int(length)))

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        def apply(option: Value) -> Value:
            return option.operate(tracer, name, tuple(option if item is self else item for item in operands))

        return self.each(tracer, apply)
