"""Traversal and rewriting, shared by the passes and the back ends."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pykern.errors import Span
from pykern.ir import build
from pykern.ir.nodes import (
    Assign,
    Block,
    Bounded,
    Definition,
    Expression,
    If,
    ImageRead,
    Jump,
    Load,
    Operation,
    Statement,
    Swizzle,
    TensorRead,
    Variable,
    While,
)
from pykern.ir.operations import LAZY

READS = (Load, ImageRead, TensorRead)


def statements(block: Block) -> Iterator[Statement]:
    """Every statement, nested ones too, in program order."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from statements(inner)


def subexpressions(roots: Iterable[Expression]) -> list[Expression]:
    """`roots` and everything under them."""
    found = list(roots)
    for expression in found:
        found += expression.operands
    return found


def expressions(block: Block) -> list[Expression]:
    return subexpressions(operand for statement in statements(block) for operand in statement.operands)


def variables_in(roots: Iterable[Expression]) -> set[Variable]:
    return {expression for expression in subexpressions(roots) if isinstance(expression, Variable)}


def assigned_in(block: Block) -> set[Variable]:
    return {statement.target for statement in statements(block) if isinstance(statement, Definition)}


def reads_memory(expression: Expression) -> bool:
    return any(isinstance(part, READS) for part in subexpressions((expression,)))


def is_cheap(expression: Expression) -> bool:
    """Whether repeating `expression` costs little, in time and in text."""
    parts = subexpressions((expression,))
    return len(parts) <= 5 and not any(map(_is_costly, parts))


def _is_costly(part: Expression) -> bool:
    if isinstance(part, Operation):
        return part.name != "vector" and (part.type.is_float or part.type.lanes > 1)
    return isinstance(part, (*READS, Bounded))


def structure(expression: Expression) -> object:
    """A key that is equal for expressions that are written alike."""
    if isinstance(expression, Variable):
        return expression
    fields = [
        getattr(expression, field.name)
        for field in dataclasses.fields(expression)
        if field.name not in ("operands", "span")
    ]
    return type(expression), *fields, *map(structure, expression.operands)


def always_jumps(block: Block) -> bool:
    """Whether control never reaches the end of `block`."""
    last = block[-1] if block else None
    return isinstance(last, Jump) or (isinstance(last, If) and all(map(always_jumps, last.blocks)))


def clone(block: Block) -> Block:
    """A copy of `block` over the same variables. It must hold no region."""
    copies = [copy.copy(statement) for statement in block]
    for statement in copies:
        for name in ("then", "otherwise", "body"):
            if hasattr(statement, name):
                setattr(statement, name, clone(getattr(statement, name)))
    return copies


def with_operands(expression: Expression, operands: tuple[Expression, ...]) -> Expression:
    """`expression` over other operands, simplified where they allow it."""
    if operands == expression.operands:
        return expression
    if isinstance(expression, Operation):
        return build.operation(expression.name, expression.type, operands, expression.exact)
    if isinstance(expression, Swizzle):
        return build.swizzle(operands[0], *expression.lanes)
    changed = copy.copy(expression)
    changed.operands = operands
    return changed


def transform(expression: Expression, rule: Callable[[Expression], Expression]) -> Expression:
    """Applies `rule` to every node, operands first."""
    if expression.operands:
        expression = with_operands(expression, tuple([transform(part, rule) for part in expression.operands]))
    return rule(expression)


def substituted(expression: Expression, names: Mapping[Any, Expression]) -> Expression:
    return transform(expression, lambda part: names.get(part, part))


class Rewriter:
    """Rewrites a block from the leaves up. Subclasses override `expression`, `statement` or both."""

    def __init__(self) -> None:
        self.span: Span | None = None
        # Where statements go that must run before the current one; None inside an operand that may be skipped.
        self._before: Block | None = None

    def expression(self, expression: Expression) -> Expression:
        return expression

    def statement(self, statement: Statement) -> Iterable[Statement]:
        return (statement,)

    def name(self, name: str, value: Expression) -> Expression:
        """`value` in a form that is fit to use several times: a new variable, where one can be set here."""
        if self._before is None or is_cheap(value):
            return value
        target = build.variable(name, value.type)
        self._before.append(Assign((value,), target, span=self.span))
        return target

    def run(self, block: Block) -> None:
        rewritten: Block = []
        for statement in block:
            for inner in statement.blocks:
                self.run(inner)
            self.span = statement.span
            self._before = None if isinstance(statement, While) else rewritten
            statement.operands = tuple([self._visit(operand) for operand in statement.operands])
            for replacement in self.statement(statement):
                replacement.span = replacement.span or statement.span
                rewritten.append(replacement)
        block[:] = rewritten

    def _visit(self, expression: Expression) -> Expression:
        if expression.operands:
            first, before = self._visit(expression.operands[0]), self._before
            if isinstance(expression, Operation) and expression.name in LAZY:
                self._before = None
            rest = [self._visit(operand) for operand in expression.operands[1:]]
            self._before = before
            expression = with_operands(expression, (first, *rest))
        return self.expression(expression)
