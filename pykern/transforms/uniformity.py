"""Barrier uniformity: whatever needs the whole group must be reached by the whole group."""

from __future__ import annotations

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.nodes import (
    Barrier,
    Collective,
    If,
    Jump,
    Kernel,
    Statement,
)


def check_uniformity(kernel: Kernel) -> None:
    joint = walk.only(walk.statements(kernel.body), Barrier, Collective)
    if joint:
        dependence = within_group(kernel)
        for statement in joint:
            what = (
                f"this {statement.scope} operation" if isinstance(statement, Collective) else "this barrier"
            )
            refuse_divergent(statement, what, dependence)


def refuse_divergent(statement: Statement, what: str, dependence: Dependence) -> None:
    if cause := dependence.divergence.get(statement):
        kind = type(cause).__name__.lower() if isinstance(cause, Jump | If) else "loop"
        line = f" at line {cause.span.line}" if cause.span else ""
        raise CompileError(
            f"only some work items of a group may reach {what}, because of the {kind}{line}",
            "Keep it outside anything that depends on the work item, and guard the loads and stores instead.",
            statement.span,
        )
