"""Traversal and rewriting, shared by the passes and the back ends."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

from pykern.errors import Span
from pykern.ir import build
from pykern.ir.nodes import (
    Assign,
    Block,
    Bounded,
    Definition,
    Expression,
    Feed,
    If,
    ImageRead,
    Jump,
    Load,
    Operation,
    Statement,
    Swizzle,
    TensorRead,
    Variable,
    Version,
    Volatile,
    While,
)
from pykern.ir.operations import LAZY

READS = (Load, ImageRead, TensorRead)
_ASSIGNED = frozenset({Variable, Version, Volatile})

Kind = TypeVar("Kind")
Node = TypeVar("Node", bound=Expression | Statement)


def statements(block: Block) -> list[Statement]:
    """Every statement, nested ones too, in program order."""
    found = []
    for statement in block:
        found.append(statement)
        if statement.blocks:
            for inner in statement.blocks:
                found += statements(inner)
    return found


def subexpressions(roots: Iterable[Expression]) -> list[Expression]:
    """`roots` and everything under them."""
    found = [*roots]
    for expression in found:
        if operands := expression.operands:
            found += operands
    return found


def _survey(statement: Statement) -> tuple[tuple[Expression, ...], list[Expression], set[type]]:
    """Most passes leave most statements alone, so one walk serves until the operands change."""
    survey = getattr(statement, "survey", None)
    if survey is None or survey[0] is not statement.operands:
        found = subexpressions(statement.operands)
        survey = statement.survey = statement.operands, found, set(map(type, found))  # type: ignore[misc]
    return survey


def parts(statement: Statement) -> Sequence[Expression]:
    """The statement's own operands, and everything under them."""
    return _survey(statement)[1]


def holds(statement: Statement, kinds: tuple[type, ...]) -> bool:
    """Whether any of its `parts` is of one of these kinds."""
    return any(map(issubclass, _survey(statement)[2], repeat(kinds)))


def read_by(statement: Statement) -> list[Variable]:
    """The variables among its `parts`, other than parameters."""
    return [part for part in _survey(statement)[1] if type(part) in _ASSIGNED]  # type: ignore[misc]


def targets(statement: Statement) -> tuple[Variable, ...]:
    if isinstance(statement, Definition):
        return (statement.target,)
    return statement.targets if type(statement) is Feed else ()


def expressions(block: Block) -> list[Expression]:
    return [part for statement in statements(block) for part in _survey(statement)[1]]


def only(nodes: Collection[Any], *kinds: type[Kind]) -> list[Kind]:
    """The `nodes` of these kinds. A failed `isinstance` is slow, so each class is asked only once."""
    wanted = {kind for kind in set(map(type, nodes)) if issubclass(kind, kinds)}
    return [node for node in nodes if type(node) in wanted] if wanted else []


def everything(block: Block) -> list[Statement | Expression]:
    """`statements`, and then `expressions`."""
    found = statements(block)
    return [*found, *[part for statement in found for part in _survey(statement)[1]]]


def any_is(nodes: Iterable[object], kinds: type | tuple[type, ...]) -> bool:
    return any(map(isinstance, nodes, repeat(kinds)))


def variables_in(roots: Iterable[Expression]) -> set[Variable]:
    found, pending = set(), [*roots]
    for expression in pending:
        if operands := expression.operands:
            pending += operands
        elif isinstance(expression, Variable):
            found.add(expression)
    return found


def assigned_in(block: Block) -> set[Variable]:
    return {target for statement in statements(block) for target in targets(statement)}


def reads_memory(expression: Expression) -> bool:
    return any_is(subexpressions((expression,)), READS)


def is_cheap(expression: Expression) -> bool:
    """Whether repeating `expression` costs little, in time and in text."""
    if not expression.operands:
        return not isinstance(expression, READS)
    found = subexpressions((expression,))
    return len(found) <= 5 and not any(map(_is_costly, found))


def _is_costly(part: Expression) -> bool:
    if isinstance(part, Operation):
        return part.name != "vector" and (part.type.is_float or part.type.lanes > 1)
    return isinstance(part, (*READS, Bounded))


def structure(expression: Expression) -> object:
    """A key that is equal for expressions that are written alike."""
    if isinstance(expression, Variable):
        return expression
    kind: type = type(expression)
    fields = [getattr(expression, name) for name in _field_names(kind) if name not in ("operands", "span")]
    return kind, *fields, *map(structure, expression.operands)


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def copied(node: Node) -> Node:
    """`copy.copy`, which takes ten times as long for a class with slots."""
    kind: type = type(node)
    result: Node = object.__new__(kind)
    for name in _field_names(kind):
        setattr(result, name, getattr(node, name))
    return result


def blocks(body: Block) -> list[Block]:
    """`body`, and every block in it."""
    return [body, *(inner for statement in statements(body) for inner in statement.blocks)]


def always_jumps(block: Block) -> bool:
    """Whether control never reaches the end of `block`."""
    last = block[-1] if block else None
    return isinstance(last, Jump) or (isinstance(last, If) and all(map(always_jumps, last.blocks)))


def clone(block: Block) -> Block:
    """A copy of `block` over the same variables. It must hold no region."""
    copies = [copied(statement) for statement in block]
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
    changed = copied(expression)
    changed.operands = operands
    return changed


def transform(expression: Expression, rule: Callable[[Expression], Expression]) -> Expression:
    """Applies `rule` to every node, operands first."""
    if expression.operands:
        expression = with_operands(expression, tuple([transform(part, rule) for part in expression.operands]))
    return rule(expression)


def substituted(expression: Expression, names: Mapping[Any, Expression]) -> Expression:
    return transform(expression, lambda part: names.get(part, part))


def rename(statement: Statement, names: dict[Any, Any]) -> None:
    """Replaces the variables that `statement` itself reads, by `names`."""

    def renamed(operands: tuple[Expression, ...]) -> tuple[Expression, ...]:
        return tuple(
            [
                with_operands(part, renamed(part.operands)) if part.operands else names.get(part, part)
                for part in operands
            ]
        )

    if not names.keys().isdisjoint(parts(statement)):
        statement.operands = renamed(statement.operands)


class Rewriter:
    """Rewrites a block from the leaves up. Subclasses override `expression`, `statement` or both."""

    # What `expression` is called for. Few statements hold any one kind, and the rest are not walked.
    kinds: tuple[type, ...] = (Expression,)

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
        kinds = self.kinds
        for statement in block:
            for inner in statement.blocks:
                self.run(inner)
            self.span = statement.span
            self._before = None if isinstance(statement, While) else rewritten
            if kinds and holds(statement, kinds):
                statement.operands = tuple([self._visit(operand) for operand in statement.operands])
            for replacement in self.statement(statement):
                replacement.span = replacement.span or statement.span
                rewritten.append(replacement)
        block[:] = rewritten

    def _visit(self, expression: Expression) -> Expression:
        if operands := expression.operands:
            if isinstance(expression, Operation) and expression.name in LAZY:
                first, before = self._visit(operands[0]), self._before
                self._before = None
                visited = (first, *[self._visit(operand) for operand in operands[1:]])
                self._before = before
            else:
                visited = tuple([self._visit(operand) for operand in operands])
            if visited != operands:
                expression = with_operands(expression, visited)
        return self.expression(expression) if isinstance(expression, self.kinds) else expression
