"""In SSA form or after it: how an integer changes from one work item of a group to its neighbour.

The answers are about items that run a statement together, on the same trip of every loop round it.
"""

from __future__ import annotations

import enum

from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.uniformity import along
from pykern.ir.nodes import (
    Assign,
    Constant,
    Expression,
    Feed,
    For,
    Kernel,
    Load,
    Operation,
    Statement,
    WorkItem,
)


class Spacing(enum.Enum):
    # One stride all along a run of neighbours, which is known only at run time, as a row's length is.
    EVEN = enum.auto()
    UNEVEN = enum.auto()


Stride = int | Spacing


class Strides:
    """Along one `axis` of the grid. A stride of 0 says that a value of any type is the same for neighbours."""

    def __init__(self, kernel: Kernel, axis: int) -> None:
        self._axis, dependence = axis, along(kernel, axis)
        definitions = Definitions(kernel.body).of
        self._known: dict[Expression, Stride] = {}
        is_changing = True
        while is_changing:
            is_changing = False
            for variable, sources in definitions.items():
                if variable not in dependence.variables:
                    continue
                # Items that took different paths to a merge have unrelated values.
                is_split = len(sources) > 1 and any(source in dependence.divergence for source, _ in sources)
                strides = {Spacing.UNEVEN} if is_split else {self._defined(*source) for source in sources}
                stride = _either({*strides, self._known.get(variable, next(iter(strides)))})
                is_changing |= stride != self._known.get(variable)
                self._known[variable] = stride

    def _defined(self, statement: Statement, operands: tuple[Expression, ...]) -> Stride:
        if isinstance(statement, Assign | Feed) or (isinstance(statement, For) and self.of(operands[2]) == 0):
            return self.of(operands[0])
        return Spacing.UNEVEN

    def of(self, value: Expression) -> Stride:
        if isinstance(value, WorkItem):
            return int(value.name in ("global_id", "local_id") and value.axis == self._axis)
        if not value.operands:
            return self._known.get(value, 0)
        strides = [self.of(operand) for operand in value.operands]
        if all(stride == 0 for stride in strides):
            return Spacing.UNEVEN if isinstance(value, Load) and value.buffer.space == "private" else 0
        if not isinstance(value, Operation) or not value.type.is_integer or value.type.lanes > 1:
            return Spacing.UNEVEN
        if value.name == "select" and strides[0] == 0:
            return _either(set(strides[1:]))
        source = value.operands[0].type
        if value.name == "cast" and source.is_integer:
            widens = value.type.minimum <= source.minimum and source.maximum <= value.type.maximum
            return strides[0] if widens else Spacing.UNEVEN
        return _linear(value, strides) if value.exact else Spacing.UNEVEN


def _either(strides: set[Stride]) -> Stride:
    if len(strides) == 1:
        return strides.pop()
    return Spacing.UNEVEN if Spacing.UNEVEN in strides else Spacing.EVEN


def _linear(operation: Operation, strides: list[Stride]) -> Stride:
    name, left, right = operation.name, strides[0], strides[-1]
    if (
        Spacing.UNEVEN in strides
        or name not in ("add", "sub", "neg", "mul")
        or (name == "mul" and 0 not in strides)
    ):
        return Spacing.UNEVEN
    if isinstance(left, Spacing) or isinstance(right, Spacing):
        return Spacing.EVEN
    if name == "mul":
        factor = operation.operands[1 if left else 0]
        return (left or right) * factor.value if isinstance(factor, Constant) else Spacing.EVEN
    return left + right if name == "add" else left - right if name == "sub" else -left
