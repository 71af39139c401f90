"""Which values, and which statements' execution, can differ among the work items of a group."""

from __future__ import annotations

import math

from pykern.ir.analysis.dependence import Dependence
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Collective,
    Definition,
    Expression,
    Kernel,
    Shuffle,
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
