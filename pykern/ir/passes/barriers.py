"""Ends each branch that holds a barrier with another, for PoCL.

Between a conditional barrier and the end of its branch, PoCL 3.0 can send the whole group down the path that
its first work item took. It gets code between two barriers right.
"""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.device import Target
from pykern.ir.nodes import Barrier, Block, If, Jump, Kernel
from pykern.ir.passes.uniformity import within_group


def close_barriers(kernel: Kernel, target: Target) -> None:
    added: list[tuple[Block, Barrier]] = []
    for statement in list(walk.statements(kernel.body)) if target.closes_barriers else ():
        for branch in statement.blocks if isinstance(statement, If) else ():
            if any(isinstance(inner, Barrier) for inner in walk.statements(branch)):
                end = len(branch) - isinstance(branch[-1], Jump)
                if not isinstance(branch[end - 1], Barrier):
                    branch.insert(end, barrier := Barrier((), fences_global=False, span=statement.span))
                    added.append((branch, barrier))
    divergence = within_group(kernel).divergence if added else {}
    for branch, barrier in added:
        if barrier in divergence:
            branch.remove(barrier)
