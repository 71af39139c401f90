"""In SSA form: removes the values that no effect depends on, and the branches and loops that serve only them."""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.effects import is_pure
from pykern.ir.nodes import Block, Feed, Kernel, Statement, Variable


def remove_dead_code(kernel: Kernel) -> None:
    definitions = Definitions(kernel.body)
    statements = definitions.statements
    owners = {item: owner for owner in statements for block in owner.blocks for item in block}
    running: set[Statement] = set()
    wanted: list[Variable] = []

    def run(statement: Statement | None) -> None:
        while statement and statement not in running:
            running.add(statement)
            if type(statement) is not Feed:
                wanted.extend(walk.read_by(statement))
            statement = owners.get(statement)

    for statement in statements:
        if not is_pure(statement):
            run(statement)
    needed: set[Variable] = set()
    for variable in wanted:
        if variable not in needed:
            needed.add(variable)
            for statement, operands in definitions.of.get(variable, ()):
                run(statement)
                if type(statement) is Feed and isinstance(operands[0], Variable):
                    wanted.append(operands[0])
    _sweep(kernel.body, running, needed)


def _sweep(block: Block, running: set[Statement], needed: set[Variable]) -> None:
    block[:] = [statement for statement in block if statement in running]
    for statement in block:
        for inner in statement.blocks:
            _sweep(inner, running, needed)
        if type(statement) is Feed and not needed.issuperset(statement.targets):
            kept = [pair for pair in zip(statement.targets, statement.operands) if pair[0] in needed]
            statement.targets, statement.operands = zip(*kept)
