"""Where each variable is defined, and where it is used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pykern.ir import walk
from pykern.ir.nodes import Block, Constant, Expression, Feed, For, Statement, Variable, Version
from pykern.locks import cached_property


class Definitions:
    """In SSA form a variable has one definition, or is a merge and has a feed for each path."""

    def __init__(self, body: Block) -> None:
        self.statements = walk.statements(body)
        # Each statement that sets the variable, with those of its operands that the value comes from.
        self.of: dict[Variable, list[tuple[Statement, tuple[Expression, ...]]]] = defaultdict(list)
        for statement in self.statements:
            if type(statement) is Feed:
                for target, value in zip(statement.targets, statement.operands):
                    self.of[target].append((statement, (value,)))
            else:
                for target in walk.targets(statement):
                    self.of[target].append((statement, statement.operands))

    @cached_property
    def uses(self) -> dict[Variable, list[Statement]]:
        """The statements that read each variable, once for each read."""
        found = defaultdict(list)
        for statement in self.statements:
            for variable in walk.read_by(statement):
                found[variable].append(statement)
        return found

    def inputs(self, variable: Variable) -> list[Variable]:
        """The variables that its definitions read."""
        found: list[Variable] = []
        for statement, operands in self.of.get(variable, ()):
            found += walk.variables_in(operands) if type(statement) is Feed else walk.read_by(statement)
        return found

    def behind(self, variables: Iterable[Variable]) -> set[Variable]:
        """`variables`, and all that their values come from."""
        found, pending = set(), [*variables]
        for variable in pending:
            if variable not in found:
                found.add(variable)
                pending += self.inputs(variable)
        return found


def origin(variable: Variable) -> Variable:
    """The variable that this is a version of, or else itself."""
    return variable.origin if type(variable) is Version else variable


def constant_range(loop: For) -> range | None:
    """The values of the counter, if they are fixed."""
    bounds = [operand.value for operand in loop.operands if isinstance(operand, Constant)]
    return range(*bounds) if len(bounds) == 3 and bounds[2] else None
