"""Removes the assertions and the printing that the target ignores."""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.nodes import Assert, Kernel, Print
from pykern.targets.description import Target


def remove_diagnostics(kernel: Kernel, target: Target) -> None:
    ignored = (Assert,) * (not target.checked) + (Print,) * (not target.can_print)
    for block in walk.blocks(kernel.body) if walk.only(walk.statements(kernel.body), *ignored) else ():
        block[:] = [statement for statement in block if not isinstance(statement, ignored)]
