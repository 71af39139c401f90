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
    Feed,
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
_ARRAY_ACCESSES, _TENSOR_ACCESSES = (Load, Store, Atomic), (TensorRead, TensorWrite)
_ACCESSES = (*_ARRAY_ACCESSES, *_TENSOR_ACCESSES)


def mark_addresses(kernel: Kernel) -> None:
    statements = walk.statements(kernel.body)
    general = _general_variables(statements)

    def mark(node: Expression | Statement, is_address: bool) -> tuple[Expression, ...]:
        count = _address_count(node, is_address)
        return tuple(
            [visit(part, at < count) if part.operands else part for at, part in enumerate(node.operands)]
        )

    def visit(expression: Expression, is_address: bool) -> Expression:
        if (
            is_address
            and isinstance(expression, Operation)
            and _is_linear(expression)
            and not expression.exact
        ):
            return Operation(expression.type, mark(expression, True), expression.name, True)
        return walk.with_operands(expression, mark(expression, is_address))

    for statement in statements:
        is_address = (
            isinstance(statement, Assign)
            and statement.target.type.is_signed
            and statement.target not in general
        )
        is_access = isinstance(statement, _ACCESSES) or walk.holds(statement, walk.READS)
        if (is_address or is_access) and (marked := mark(statement, is_address)) != statement.operands:
            statement.operands = marked


def _is_linear(operation: Operation) -> bool:
    return operation.name in _LINEAR and operation.type.is_signed


def _address_count(node: Expression | Statement, is_address: bool) -> int:
    """How many of the node's leading operands are addresses, given whether its own value is one."""
    if isinstance(node, Operation):
        return len(node.operands) if is_address and (_is_linear(node) or node.name == "from_end") else 0
    if isinstance(node, Assign):
        return int(is_address)
    if isinstance(node, _ARRAY_ACCESSES):
        return len(node.buffer.shape)
    return 5 if isinstance(node, _TENSOR_ACCESSES) else 0


def _general_variables(statements: list[Statement]) -> set[Expression]:
    """The variables whose value is used other than in an address."""
    general: list[Expression] = []
    feeds: dict[Expression | None, list[Expression]] = defaultdict(list)

    def scan(node: Expression | Statement, is_address: bool, target: Variable | None) -> None:
        count = _address_count(node, is_address)
        owner = target if isinstance(node, (Operation, Assign)) else None
        for at, operand in enumerate(node.operands):
            if operand.operands:
                scan(operand, at < count, owner)
            elif isinstance(operand, Variable):
                (feeds[owner] if at < count else general).append(operand)

    for statement in statements:
        if isinstance(statement, Feed):
            for merge, value in zip(statement.targets, statement.operands):
                feeds[merge].append(value)
        elif isinstance(statement, Assign) and statement.target.type.is_signed:
            scan(statement, True, statement.target)
        elif isinstance(statement, _ACCESSES) or walk.holds(statement, walk.READS):
            scan(statement, False, None)
        else:
            general += walk.read_by(statement)
    for variable in general:
        general += feeds.pop(variable, ())
    return set(general)
