"""Which of the grid's axes walks memory in the smallest steps. It is a guess, on which only speed depends."""

from __future__ import annotations

from collections.abc import Sequence

from pykern.ir import walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Constant,
    Expression,
    For,
    Load,
    Operation,
    Statement,
    Store,
    While,
    WorkItem,
)

Access = Load | Store | Atomic

# How far neighbours lie apart: not at all, side by side, by a few elements, and then by a row, a plane and so on.
SAME, ADJACENT, NEAR, ROW, SCATTERED = 0, 1, 2, 3, 8
# The largest constant factor that is not taken for a row's length.
_FEW = 4
_LOOP_WEIGHT = 8


class Axes:
    def __init__(self, body: Block, axes: Sequence[int]) -> None:
        statements = walk.statements(body)
        loops: list[For | While] = walk.only(statements, For, While)
        repeated = {statement for loop in loops for statement in walk.statements(loop.body)}
        self._weights: dict[Access, float] = {}
        for statement in statements:
            accesses: list[Access] = walk.only([statement, *walk.parts(statement)], Load, Store, Atomic)
            for access in accesses:
                if access.buffer.space == "global":
                    # The cache makes up for scattered loads better than for scattered stores.
                    weight = 1 if isinstance(access, Load) else 1.5
                    self._weights[access] = weight * (_LOOP_WEIGHT if statement in repeated else 1)
        # Along each axis, for each global access.
        self.distances = {axis: self._distances(statements, axis) for axis in axes}
        # From the one that a SIMD group's threads should lie along.
        self.order = sorted(axes, key=self._cost)

    @property
    def is_crossed(self) -> bool:
        """Whether some access walks memory along the second axis instead, as in a transpose."""
        first, *others = [self.distances[axis] for axis in self.order]
        return bool(others) and any(
            ROW <= first[item] < SCATTERED and others[0][item] == ADJACENT for item in first
        )

    def _cost(self, axis: int) -> float:
        return sum(
            self._weights[access] * (1 + apart / 64 if apart >= ROW else (apart == NEAR) / 4)
            for access, apart in self.distances[axis].items()
        )

    def _distances(self, statements: list[Statement], axis: int) -> dict[Access, int]:
        known: dict[Expression, int] = {}

        def distance(value: Expression) -> int:
            if not value.operands:
                return int(value.axis == axis) if isinstance(value, WorkItem) else known.get(value, SAME)
            most = max(map(distance, value.operands))
            if most and isinstance(value, Load):
                return SCATTERED
            if most and isinstance(value, Operation) and value.name == "mul":
                is_few = any(
                    isinstance(side, Constant) and abs(side.value) <= _FEW for side in value.operands
                )
                return max(most, NEAR) if is_few else min(max(most + 1, ROW), SCATTERED)
            return most

        for statement in statements:
            if isinstance(statement, Assign | For):
                known[statement.target] = max(
                    known.get(statement.target, SAME), distance(statement.operands[0])
                )
        return {access: distance(access.operands[0]) for access in self._weights}
