"""Out of SSA form: removes the copies that inlining and legalising leave behind, keeping the name that was given last."""

from __future__ import annotations

from collections import Counter

from pykern.ir import walk
from pykern.ir.nodes import Assign, Block, Definition, Expression, For, Kernel, Parameter, Variable


def remove_copies(kernel: Kernel) -> None:
    definitions = [item for item in walk.statements(kernel.body) if isinstance(item, Definition)]
    writes = Counter(statement.target for statement in definitions)
    last_write = {statement.target: position for position, statement in enumerate(definitions)}
    counters = {statement.target for statement in definitions if isinstance(statement, For)}
    reads = Counter(walk.expressions(kernel.body))
    same: dict[Expression, Variable] = {}
    for position, statement in enumerate(definitions):
        source, target = statement.operands[0], statement.target
        if not isinstance(statement, Assign) or not isinstance(source, Variable) or writes[target] > 1:
            continue
        # The target is assigned before each read, so it cannot outlast a value that is only set earlier.
        if last_write.get(source, -1) < position and source not in counters:
            original = same[target] = same.get(source, source)
            if reads[original] == 1 and not isinstance(original, Parameter):
                original.name = target.name
            reads[original] += reads[target] - 1

    def rewrite(block: Block) -> None:
        kept: Block = []
        for statement in block:
            if isinstance(statement, Assign) and statement.target in same:
                continue
            if same:
                walk.rename(statement, same)
            for inner in statement.blocks:
                rewrite(inner)
            previous = kept[-1] if kept else None
            if isinstance(statement, Assign) and isinstance(previous, Assign):
                passed = previous.target
                if statement.operands[0] is passed and reads[passed] == writes[passed] == 1:
                    statement.operands = kept.pop().operands
            if isinstance(statement, Assign) and statement.operands[0] is statement.target:
                continue
            kept.append(statement)
        block[:] = kept

    rewrite(kernel.body)
