"""Where to declare each variable: in the innermost block that holds all its uses, as late as possible."""

from __future__ import annotations

from collections import defaultdict

from pykern.ir import walk
from pykern.ir.nodes import Block, Definition, For, Statement, Variable

# From the outside in, the block and the statement in it that hold a use.
_Trail = tuple[tuple[int, Statement], ...]


def declarations(body: Block) -> dict[Statement, list[Variable]]:
    """The variables to declare at or just before each statement. A loop declares its own counter."""
    trails: dict[Variable, _Trail] = {}

    def visit(block: Block, outer: _Trail, counters: frozenset[Variable]) -> None:
        here = id(block)
        for statement in block:
            trail = (*outer, (here, statement))
            used = [*walk.read_by(statement)]
            if isinstance(statement, Definition) and not isinstance(statement, For):
                used.append(statement.target)
            for variable in used:
                if variable in counters:
                    continue
                first = trails.setdefault(variable, trail)
                if first[-1][0] != here:
                    depth = min(len(first), len(trail))
                    while first[depth - 1][0] != trail[depth - 1][0]:
                        depth -= 1
                    trails[variable] = first[:depth]
            for inner in statement.blocks:
                visit(inner, trail, counters | {statement.target} if isinstance(statement, For) else counters)

    visit(body, (), frozenset())
    declared = defaultdict(list)
    for variable, trail in trails.items():
        declared[trail[-1][1]].append(variable)
    return declared
