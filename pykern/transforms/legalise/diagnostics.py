"""Removes the assertions that the target ignores."""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.nodes import Assert, Kernel
from pykern.targets.description import Target


def remove_diagnostics(kernel: Kernel, target: Target) -> None:
    if not target.checked and walk.only(walk.statements(kernel.body), Assert):
        for block in walk.blocks(kernel.body):
            block[:] = [statement for statement in block if not isinstance(statement, Assert)]
