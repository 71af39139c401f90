"""Whether it matters which of a traced kernel's floats are Python's.

In most kernels they would all become float32, so they are traced as that and no pass has to fix them.
`transforms/abstract.py` and `transforms/quotients.py` have the rules for the others.
"""

from __future__ import annotations

from pykern.ir import exact, walk
from pykern.ir.nodes import Assign, Block, Constant, Expression, Operation, Print
from pykern.ir.types import abstract_float, float32, float64

_PASSING_ON = ("cast", "neg", "abs", "vector", "select", "where")


def needs_abstract_floats(body: Block) -> bool:
    parts = walk.expressions(body)
    types = {each.scalar for each in {part.type for part in parts}}
    if float64 in types or not types & {float32, abstract_float}:
        return float64 in types
    on_floats = [part for part in parts if type(part) is Operation and part.operands[0].type.is_float]
    printed = (value for statement in walk.only(walk.statements(body), Print) for value in statement.operands)
    if any(part.exact for part in on_floats) or any(value.type.is_float for value in printed):
        return True
    divisions = [part for part in on_floats if part.name == "div"]
    if not divisions or not any(part.name in exact.ROUNDINGS or part.type.is_integer for part in on_floats):
        return False
    wholes = _whole_variables(body)
    return any(all(_may_be_whole(value, wholes) for value in part.operands) for part in divisions)


def _whole_variables(body: Block) -> set[Expression]:
    found: set[Expression] = set()
    for statement in walk.only(walk.statements(body), Assign):
        if statement.target.type.is_float and _may_be_whole(statement.operands[0], found):
            found.add(statement.target)
    return found


def _may_be_whole(value: Expression, wholes: set[Expression]) -> bool:
    if not value.type.is_float:
        return True
    if isinstance(value, Constant):
        return value.value % 1 == 0
    if isinstance(value, Operation) and value.name in _PASSING_ON:
        return all(_may_be_whole(operand, wholes) for operand in value.operands)
    return value in wholes
