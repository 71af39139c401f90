"""In SSA form: removes the values that no effect depends on, and the branches and loops that serve only them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pykern.ir import walk
from pykern.ir.analysis.effects import is_pure
from pykern.ir.nodes import Block, Definition, Expression, Feed, Kernel, Statement


def remove_dead_code(kernel: Kernel) -> None:
    owners: dict[Statement, Statement] = {}
    # What each variable needs: its definition, or for a merge its feeds and their values.
    sources: dict[Expression, Statement] = {}
    fed: dict[Expression, list[Statement | Expression]] = defaultdict(list)
    pending: list[Any] = []
    for statement in walk.statements(kernel.body):
        if type(statement) is Feed:
            for merge, value in zip(statement.targets, statement.operands):
                fed[merge] += statement, value
        elif isinstance(statement, Definition):
            sources[statement.target] = statement
        for block in statement.blocks:
            owners.update(dict.fromkeys(block, statement))
        if not is_pure(statement):
            pending.append(statement)
    needed = set()
    for item in pending:
        if item in needed:
            continue
        needed.add(item)
        if item in sources:
            pending.append(sources[item])
        elif item in fed:
            pending += fed[item]
        elif isinstance(item, Statement):
            pending += () if type(item) is Feed else walk.read_by(item)
            if item in owners:
                pending.append(owners[item])
    _sweep(kernel.body, needed)


def _sweep(block: Block, needed: set[Statement | Expression]) -> None:
    block[:] = [statement for statement in block if statement in needed]
    for statement in block:
        for inner in statement.blocks:
            _sweep(inner, needed)
        if type(statement) is Feed and not needed.issuperset(statement.targets):
            kept = [pair for pair in zip(statement.targets, statement.operands) if pair[0] in needed]
            statement.targets, statement.operands = zip(*kept)
