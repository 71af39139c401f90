"""Marks as exact the arithmetic that is used for nothing but indices and coordinates.

If it overflowed, the access would be out of range, which is undefined. Everything else has to wrap.
"""

from __future__ import annotations

from collections import defaultdict

from pykern.ir import walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Expression,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    TensorRead,
    TensorWrite,
    Variable,
)

_LINEAR = ("add", "sub", "mul", "neg")


def mark_addresses(kernel: Kernel) -> None:
    statements = list(walk.statements(kernel.body))
    general = _general_variables(statements)

    def mark(node: Expression | Statement, is_address: bool) -> tuple[Expression, ...]:
        return tuple(
            [
                visit(operand, at < _address_count(node, is_address))
                for at, operand in enumerate(node.operands)
            ]
        )

    def visit(expression: Expression, is_address: bool) -> Expression:
        if not expression.operands:
            return expression
        if is_address and _is_linear(expression):
            return Operation(expression.type, mark(expression, True), expression.name, True)  # type: ignore[attr-defined]
        return walk.with_operands(expression, mark(expression, is_address))

    for statement in statements:
        statement.operands = mark(
            statement, isinstance(statement, Assign) and statement.target not in general
        )


def _is_linear(expression: Expression | Statement) -> bool:
    return isinstance(expression, Operation) and expression.name in _LINEAR and expression.type.is_signed


def _address_count(node: Expression | Statement, is_address: bool) -> int:
    """How many of the node's leading operands are addresses, given whether its own value is one."""
    if isinstance(node, Load | Store | Atomic):
        return len(node.buffer.shape)
    if isinstance(node, TensorRead | TensorWrite):
        return 5
    passes_on = (
        _is_linear(node)
        or isinstance(node, Assign)
        or (isinstance(node, Operation) and node.name == "from_end")
    )
    return len(node.operands) if is_address and passes_on else 0


def _general_variables(statements: list[Statement]) -> set[Expression]:
    """The variables whose value is used other than in an address."""
    general: list[Expression] = []
    feeds: dict[Expression | None, list[Expression]] = defaultdict(list)

    def scan(node: Expression | Statement, is_address: bool, target: Variable | None) -> None:
        count = _address_count(node, is_address)
        is_access = isinstance(node, Load | Store | Atomic | TensorRead | TensorWrite)
        for at, operand in enumerate(node.operands):
            owner = None if is_access else target
            if isinstance(operand, Variable):
                (feeds[owner] if at < count else general).append(operand)
            elif operand.operands:
                scan(operand, at < count, owner)

    for statement in statements:
        scan(statement, True, statement.target if isinstance(statement, Assign) else None)
    for variable in general:
        general += feeds.pop(variable, ())
    return set(general)
