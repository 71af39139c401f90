"""Splits each aggregate into a variable for each member, so that no later pass sees one."""

from __future__ import annotations

from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.aggregate_nodes import Field, field, members
from pykern.ir.nodes import Assign, Expression, Kernel, Statement, Variable


def split_aggregates(kernel: Kernel) -> None:
    if any(variable.type.fields for variable in walk.assigned_in(kernel.body)):
        _Splitter().run(kernel.body)


class _Splitter(walk.Rewriter):
    kinds = (Field,)

    def __init__(self) -> None:
        super().__init__()
        self.variables: dict[tuple[Variable, str], Variable] = {}

    def expression(self, expression: Expression) -> Expression:
        if not isinstance(expression, Field):
            return expression
        whole, name = self.expression(expression.operands[0]), expression.name
        if not isinstance(whole, Variable):
            return field(whole, name)
        if (whole, name) not in self.variables:
            self.variables[whole, name] = build.variable(f"{whole.name}_{name}", expression.type)
        return self.variables[whole, name]

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not (isinstance(statement, Assign) and statement.target.type.fields):
            return (statement,)
        saves, assignments = list[Statement](), list[Assign]()
        for place, member in zip(members(statement.target), members(statement.operands[0])):
            target, value = self.expression(place), self.expression(member)
            assert isinstance(target, Variable)
            # The members are assigned at once, so each must read the old values of the others.
            if walk.variables_in([value]) & {earlier.target for earlier in assignments}:
                saved = build.variable("previous", value.type)
                saves.append(Assign((value,), saved))
                value = saved
            assignments.append(Assign((value,), target))
        return [*saves, *assignments]
