"""Folding: carries constants through variables and drops the branches and loops that they rule out.

The arithmetic itself is done by `pykern.ir.build`, with the interpreter's table.
"""

from __future__ import annotations

from collections.abc import Iterable

from pykern.ir import walk
from pykern.ir.nodes import Assign, Block, Constant, Definition, Expression, For, If, Kernel, Statement, While

Constants = dict[Expression, Expression]


def fold(kernel: Kernel) -> None:
    _fold(kernel.body, {})


def _fold(block: Block, constants: Constants) -> None:
    folded: Block = []
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        changed = walk.assigned_in([statement]) if statement.blocks else ()
        if isinstance(statement, While):
            _forget(constants, changed)
        if constants:
            walk.rename(statement, constants)
        first = statement.operands[0] if statement.operands else None
        if statement.blocks:
            if isinstance(statement, If) and isinstance(first, Constant):
                pending += (statement.then if first.value else statement.otherwise)[::-1]
                continue
            if _never_runs(statement):
                continue
            if isinstance(statement, For):
                _forget(constants, changed)
            for inner in statement.blocks:
                _fold(inner, constants.copy())
            _forget(constants, changed)
        folded.append(statement)
        if isinstance(statement, Assign) and isinstance(first, Constant):
            constants[statement.target] = first
        elif isinstance(statement, Definition):
            constants.pop(statement.target, None)
        elif walk.always_jumps(folded):
            break
    block[:] = folded


def _forget(constants: Constants, variables: Iterable[Expression]) -> None:
    for variable in variables:
        constants.pop(variable, None)


def _never_runs(statement: Statement) -> bool:
    if isinstance(statement, While):
        return isinstance(statement.operands[0], Constant) and not statement.operands[0].value
    return isinstance(statement, For) and (values := constant_range(statement)) is not None and not values


def constant_range(loop: For) -> range | None:
    bounds = [operand.value for operand in loop.operands if isinstance(operand, Constant)]
    return range(*bounds) if len(bounds) == 3 and bounds[2] else None
