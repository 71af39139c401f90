"""For a driver that vectorises across work items, and can miss that their paths have parted.

Where two values of a variable are the same for all items, and the path decides which one it holds, Intel's CPU
runtime has given each item the first one's. Such variables are few, and as volatile ones they are out of its
sight.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.nodes import (
    Assign,
    Definition,
    Expression,
    For,
    Kernel,
    Return,
    Statement,
    Variable,
    Volatile,
    WorkItem,
)


def hide_merges(kernel: Kernel) -> None:
    hidden = {item: Volatile(item.type, (), item.name) for item in _chosen_by_path(kernel)}
    if hidden:
        _Hider(hidden).run(kernel.body)
        kernel.body[:0] = [
            Assign((build.cast(build.constant(0, item.type.scalar), item.type),), item, span=kernel.span)
            for item in hidden.values()
        ]


def _is_id(expression: Expression) -> bool:
    return isinstance(expression, WorkItem) and expression.name != "group_id"


def _differs_anyway(definition: Definition) -> bool | None:
    """Atomics and shuffles give each item its own."""
    return None if isinstance(definition, Assign | For) else True


def _chosen_by_path(kernel: Kernel) -> list[Variable]:
    """The variables that are given several values common to all items, one of them on a path that only some take."""
    # What a loop carries round is ignored, which can only make more values count as common.
    own: set[Expression] = set()
    common = []
    for definition in walk.only(walk.statements(kernel.body), Definition):
        parts = walk.subexpressions(definition.operands)
        if _differs_anyway(definition) or any(_is_id(part) or part in own for part in parts):
            own.add(definition.target)
        else:
            own.discard(definition.target)
            common += [definition] * isinstance(definition, Assign)
    counts = Counter(definition.target for definition in common)
    divergence = Dependence(kernel.body, _is_id, _differs_anyway).divergence
    # Paths that part at a return never meet again.
    parted = [item for item in common if item in divergence and not isinstance(divergence[item], Return)]
    return list(dict.fromkeys(item.target for item in parted if counts[item.target] > 1))


class _Hider(walk.Rewriter):
    def __init__(self, hidden: dict[Variable, Volatile]) -> None:
        super().__init__()
        self.hidden = hidden

    def expression(self, expression: Expression) -> Expression:
        return self.hidden.get(expression, expression) if isinstance(expression, Variable) else expression

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if isinstance(statement, Definition):
            statement.target = self.hidden.get(statement.target, statement.target)
        return [statement]
