"""Checks the IR's rules. A failure is a bug in the compiler, never in the user's kernel."""

from __future__ import annotations

from pykern.ir import aggregate_nodes, walk
from pykern.ir.nodes import (
    Assert,
    Assign,
    Atomic,
    Block,
    Break,
    Call,
    Collective,
    Continue,
    Definition,
    Expression,
    For,
    If,
    Jump,
    Kernel,
    Load,
    Operation,
    Parameter,
    Shuffle,
    Statement,
    Store,
    Swizzle,
    Variable,
    While,
)
from pykern.ir.operations import result_type
from pykern.ir.printer import show_expression
from pykern.ir.types import Type, bool_, float32


def verify(kernel: Kernel) -> None:
    _block(kernel.body, set(), in_loop=False)


def _block(block: Block, assigned: set[Variable], in_loop: bool) -> None:
    for statement in block:
        place = (
            f"{type(statement).__name__} at {statement.span.place if statement.span else 'an unknown line'}"
        )
        for expression in walk.subexpressions(statement.operands):
            assert _is_well_typed(expression), f"{place}: {show_expression(expression)} is ill typed"
            is_unset = type(expression) is Variable and expression not in assigned
            assert not is_unset, f"{place}: nothing before it assigns {show_expression(expression)}"
        assert _has_right_operands(statement), f"{place}: wrong operand types"
        assert not isinstance(statement, Jump) or statement is block[-1], f"{place}: statements follow it"
        assert in_loop or not isinstance(statement, Break | Continue), f"{place}: outside a loop"
        if isinstance(statement, Definition):
            assert not isinstance(statement.target, Parameter), f"{place}: assigns a parameter"
            assigned.add(statement.target)
        for inner in statement.blocks:
            _block(inner, assigned, in_loop or isinstance(statement, For | While))


def _moves(value: Type, element: Type) -> bool:
    is_scalar_right = value.scalar is element.scalar or (element.is_half and value.scalar is float32)
    return is_scalar_right and element.lanes in (1, value.lanes)


def _has_right_operands(statement: Statement) -> bool:
    types = [operand.type for operand in statement.operands]
    if isinstance(statement, Assign | For):
        return all(type is statement.target.type for type in types)
    if isinstance(statement, Collective | Shuffle):
        return types[0] is statement.target.type
    if isinstance(statement, If | While | Assert):
        return types == [bool_]
    if isinstance(statement, Atomic):
        return types[-1] is statement.buffer.element is statement.target.type
    return not isinstance(statement, Store) or _moves(types[-1], statement.buffer.element)


def _is_well_typed(expression: Expression) -> bool:
    result = expression.type
    if not expression.operands:
        return True
    types = [operand.type for operand in expression.operands]
    if isinstance(expression, Load):
        return _moves(result, expression.buffer.element) and all(type.is_signed for type in types)
    if isinstance(expression, Swizzle):
        return result is types[0].with_lanes(len(expression.lanes)) and max(expression.lanes) < types[0].lanes
    if isinstance(expression, aggregate_nodes.Construct | aggregate_nodes.Field):
        return aggregate_nodes.is_well_typed(expression)
    if isinstance(expression, Call):
        return types == [parameter.type for parameter in expression.function.parameters]
    if not isinstance(expression, Operation):
        return True
    return result_type(expression.name, types, result) is result
