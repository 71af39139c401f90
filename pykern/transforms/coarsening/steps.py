"""How a value changes from one work item to the next along an axis, where that is certain."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from pykern.ir import walk
from pykern.ir.analysis.effects import effects_of
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Constant,
    Expression,
    Load,
    Operation,
    Parameter,
    Source,
    Store,
    Variable,
    WorkItem,
)

LANES = 4


class Step(NamedTuple):
    # What it grows by, or None if that is not a constant. With 0 a value of any type stays the same.
    size: int | None
    # It is a multiple of `LANES` wherever the id is.
    is_aligned: bool = False
    # It may depend on what memory holds.
    is_data: bool = False


_UNKNOWN = Step(None, is_data=True)


class Steps:
    """Out of SSA form, of work items that have taken the same path."""

    def __init__(self, body: Block, axis: int) -> None:
        statements, effects = walk.statements(body), effects_of(body)
        self._axis, self._written = axis, effects.writes.keys()
        self._aligned = {source for buffer in effects.memories for source in _multiples(buffer)}  # type: ignore[arg-type]
        self._known: dict[Expression, Step] = {}
        writes = Counter(target for statement in statements for target in walk.targets(statement))
        for assign in walk.only(statements, Assign):
            if writes[assign.target] == 1:
                self._known[assign.target] = self.of(assign.operands[0])

    def of(self, value: Expression) -> Step:
        if value not in self._known:
            self._known[value] = self._of(value)
        return self._known[value]

    def _of(self, value: Expression) -> Step:
        if isinstance(value, WorkItem):
            if value.axis != self._axis:
                return Step(0)
            return Step(1, True) if value.name == "global_id" else Step(None)
        if isinstance(value, Constant):
            return Step(0, value.type.is_integer and value.value % LANES == 0)
        if isinstance(value, Parameter):
            return Step(0, value.source in self._aligned)
        if isinstance(value, Variable) or (isinstance(value, Load) and value.buffer in self._written):
            return _UNKNOWN
        steps = [self.of(operand) for operand in value.operands]
        is_data = isinstance(value, Load) or any(step.is_data for step in steps)
        is_same = all(step.size == 0 for step in steps)
        is_linear = isinstance(value, Operation) and value.exact and value.name in ("add", "sub", "mul")
        left, right = steps[0], steps[-1]
        if not is_linear or not value.type.is_integer or left.size is None or right.size is None:
            return Step(0 if is_same else None, False, is_data)
        assert isinstance(value, Operation)
        if value.name != "mul":
            size = left.size + right.size if value.name == "add" else left.size - right.size
            return Step(size, left.is_aligned and right.is_aligned, is_data)
        factor = value.operands[1 if left.size else 0]
        product = (left.size or right.size) * factor.value if isinstance(factor, Constant) else None
        return Step(0 if is_same else product, left.is_aligned or right.is_aligned, is_data)

    def is_vector(self, access: Load | Store) -> bool:
        """Whether `LANES` neighbours, from an id that is a multiple of that, make one aligned access."""
        buffer, step = access.buffer, self.of(access.operands[0])
        type = access.type if isinstance(access, Load) else access.operands[1].type
        is_plain = buffer.space == "global" and buffer.aligned and type is buffer.element and type.lanes == 1
        return is_plain and step.size == 1 and step.is_aligned


def _multiples(buffer: Buffer) -> list[Source]:
    """The sizes that `Buffer.aligned` says are multiples of `LANES`."""
    if not (buffer.aligned and buffer.source) or buffer.element.lanes > 1:
        return []
    rows = buffer.strides[:-1] if buffer.strides else buffer.shape[1:][-1:]
    return [size.source for size in (*rows, buffer.offset) if isinstance(size, Parameter)]
