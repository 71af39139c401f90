"""The IR of aggregates, before they are split.

An aggregate is built by `Construct`, held in a variable that `Assign` sets as a whole, and read by `Field`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pykern.ir.nodes import Expression
from pykern.ir.types import aggregate


@dataclass(eq=False, slots=True)
class Construct(Expression):
    """Operands are the fields of its type, in order."""


@dataclass(eq=False, slots=True)
class Field(Expression):
    """The field `name` of the one operand."""

    name: str


def construct(fields: Mapping[str, Expression]) -> Construct:
    return Construct(aggregate(*[(name, value.type) for name, value in fields.items()]), (*fields.values(),))


def field(whole: Expression, name: str) -> Expression:
    if isinstance(whole, Construct):
        return dict(zip(whole.type.fields, whole.operands))[name]
    return Field(whole.type.fields[name], (whole,), name)


def members(value: Expression) -> list[Expression]:
    """The scalars and vectors in `value`, in order, however deep they lie."""
    names = value.type.fields
    return [member for name in names for member in members(field(value, name))] if names else [value]


def is_well_typed(node: Construct | Field) -> bool:
    types = [operand.type for operand in node.operands]
    if isinstance(node, Field):
        return len(types) == 1 and types[0].fields.get(node.name) is node.type
    return bool(types) and types == [*node.type.fields.values()]
