"""Removes the copies that inlining and legalising leave behind, keeping the name that was given last."""

from __future__ import annotations

from collections import Counter
from itertools import chain
from typing import Any

from pykern.ir import walk
from pykern.ir.nodes import Assign, Block, Expression, For, Kernel, Variable


def other_names(body: Block) -> dict[Expression, Variable]:
    """The variables that are only copies, each with its source. A source with no other use takes the copy's name."""
    statements = walk.statements(body)
    copies = [item for item in statements if type(item) is Assign and isinstance(item.operands[0], Variable)]
    if not copies:
        return {}
    written = [*chain.from_iterable(map(walk.targets, statements))]
    writes, last_write = Counter(written), {target: at for at, target in enumerate(written)}
    counters = {loop.target for loop in walk.only(statements, For)}
    reads = Counter(chain.from_iterable(map(walk.read_by, statements)))
    same: dict[Any, Any] = {}
    for copy in copies:
        source: Any = copy.operands[0]
        target = copy.target
        # The target is assigned before each read, so it cannot outlast a value that is only set earlier.
        if writes[target] == 1 and last_write.get(source, -1) < last_write[target] and source not in counters:
            original = same[target] = same.get(source, source)
            if reads[original] == 1 and type(original) is Variable:
                original.name = target.name
            reads[original] += reads[target] - 1
    return same


def remove_copies(kernel: Kernel) -> None:
    """Out of SSA form. `into_ssa` removes those that were there before it."""
    same = other_names(kernel.body)
    statements = walk.statements(kernel.body)
    uses = Counter(chain.from_iterable([*map(walk.read_by, statements), *map(walk.targets, statements)]))
    for copy, source in same.items():
        uses[source] += uses[copy] - 2  # type: ignore[index]
    _rewrite(kernel.body, same, uses)


def _rewrite(block: Block, same: dict[Expression, Variable], uses: Counter[Variable]) -> None:
    kept: Block = []
    for statement in block:
        walk.rename(statement, same)
        for inner in statement.blocks:
            _rewrite(inner, same, uses)
        if type(statement) is Assign and not (value := statement.operands[0]).operands:
            if statement.target in same:
                continue
            previous = kept[-1] if kept else None
            # A value that is set and then only passed on goes straight to its place.
            if type(previous) is Assign and previous.target is value and uses[previous.target] == 2:
                statement.operands = kept.pop().operands
            if statement.operands[0] is statement.target:
                continue
        kept.append(statement)
    block[:] = kept
