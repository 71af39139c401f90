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
    return along(kernel, *(axis for axis in range(3) if kernel.group is None or kernel.group[axis] > 1))


def along(kernel: Kernel, *axes: int) -> Dependence:
    """Among the items of a group whose ids differ along `axes` alone."""

    def is_source(part: Expression) -> bool:
        return isinstance(part, WorkItem) and part.name in ("global_id", "local_id") and part.axis in axes

    def decides(statement: Definition) -> bool | None:
        if isinstance(statement, Assign):
            return None
        size = math.prod(kernel.group) if kernel.group else 0
        if isinstance(statement, Collective) and statement.name != "shuffle":
            return statement.scope == "simd" and size != kernel.simd
        return size != 1 if isinstance(statement, Atomic | Collective | Shuffle) else None

    return Dependence(kernel.body, is_source, decides)
