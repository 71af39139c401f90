"""Barrier uniformity: whatever needs the whole group must be reached by the whole group."""

from __future__ import annotations

import math

from pykern.errors import CompileError
from pykern.ir import walk
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Collective,
    Definition,
    Expression,
    If,
    Jump,
    Kernel,
    Shuffle,
    Statement,
    Variable,
    WorkItem,
)


def within_group(kernel: Kernel) -> Dependence:
    def is_source(expression: Expression) -> bool:
        is_own = isinstance(expression, WorkItem) and expression.name in ("global_id", "local_id")
        return is_own and (kernel.group is None or kernel.group[expression.axis] > 1)  # type: ignore[attr-defined]

    def decides(statement: Definition) -> bool | None:
        if isinstance(statement, Assign):
            return None
        size = math.prod(kernel.group) if kernel.group else 0
        if isinstance(statement, Collective) and statement.name != "shuffle":
            return statement.scope == "simd" and size != kernel.simd
        return size != 1 if isinstance(statement, Atomic | Collective | Shuffle) else None

    return Dependence(kernel.body, is_source, decides)


def varying_variables(kernel: Kernel) -> set[Variable]:
    """The variables that can differ among the work items of a group that are running the same statement."""
    return within_group(kernel).variables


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
