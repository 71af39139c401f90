"""Splits a kernel at its barriers into phases, each of which runs for every gang of the group in turn.

The control flow around a barrier is the same for the whole group, so it runs once, outside the phases.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from pykern.codegen.llvm.arithmetic import may_trap
from pykern.codegen.llvm.polling import Spend
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Barrier,
    Block,
    Buffer,
    Call,
    Check,
    Collective,
    Constant,
    Definition,
    Expression,
    Kernel,
    Load,
    Operation,
    Parameter,
    Statement,
    Store,
    Variable,
    WorkItem,
)
from pykern.ir.types import Type, uint8


@dataclass(eq=False, slots=True)
class Phase(Statement):
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Reduce(Statement):
    """Once for the group: the "sum", "min" or "max" of each run of `source`, into `results`."""

    name: str
    source: Buffer
    results: Buffer
    run: int


@dataclass(eq=False, slots=True)
class FirstItem(Expression):
    """Outside the phases: the one operand, as the group's first item sees it."""


def synchronises(block: Block) -> bool:
    return any(isinstance(statement, Barrier | Collective | Reduce) for statement in walk.statements(block))


class Phases:
    """`body` is the kernel in phases. Its argument, which has no jumps, is used up."""

    def __init__(self, kernel: Kernel, body: Block) -> None:
        assert kernel.group
        self.kernel, self.size = kernel, math.prod(kernel.group)
        ids = [WorkItem(kernel.index, (), "local_id", axis) for axis in (2, 1, 0) if kernel.group[axis] > 1]
        sizes = [size for size in kernel.group[::-1] if size > 1]
        self._linear_id = build.flatten(ids, sizes) if ids else build.constant(0, kernel.index)
        self._scratch: dict[tuple[str, Type], Buffer] = {}
        body = self._without_collectives(body)

        outer = self._outer_assignments(body)
        definitions = Counter(each.target for each in walk.statements(body) if isinstance(each, Definition))
        # Computed from ids and sizes alone: worked out again wherever it is needed, rather than stored.
        self.formulas: dict[Variable, Expression] = {}
        for statement in outer:
            if definitions[statement.target] == 1 and self._is_formula(statement.operands[0]):
                self.formulas[statement.target] = statement.operands[0]
        # The same for the whole group, and so computed outside the phases.
        counts = Counter(statement.target for statement in outer)
        self._shared = {variable for variable, count in counts.items() if count == definitions[variable]}
        while personal := {
            statement.target
            for statement in outer
            if statement.target in self._shared and not self._is_shared(statement.operands[0])
        }:
            self._shared -= personal
        self.body = self._split(body)

    def _is_formula(self, value: Expression) -> bool:
        """It may come to be computed where its assignment never ran, so it must be unable to trap."""
        parts = walk.subexpressions((value,))
        return not (value.type.is_float or any(map(may_trap, parts))) and all(
            isinstance(part, Constant | Parameter | WorkItem | Operation | Call) or part in self.formulas
            for part in parts
        )

    def _is_shared(self, value: Expression) -> bool:
        for part in walk.subexpressions((value,)):
            if isinstance(part, Load) or (isinstance(part, WorkItem) and part.name != "group_id"):
                return False
            if isinstance(part, Variable) and not isinstance(part, Parameter) and part not in self._shared:
                return False
        return True

    def _outer_assignments(self, block: Block) -> list[Assign]:
        found = []
        for statement in block:
            if isinstance(statement, Assign):
                found.append(statement)
            elif synchronises([statement]):
                for inner in statement.blocks:
                    found += self._outer_assignments(inner)
        return found

    def _split(self, block: Block) -> Block:
        result: Block = []
        pending: Block = []

        def close() -> None:
            if pending:
                result.append(Phase((), pending.copy()))
                pending.clear()

        for statement in block:
            if isinstance(statement, Assign) and statement.target in self.formulas:
                continue
            if isinstance(statement, Assign) and statement.target in self._shared:
                # A check may be all that keeps a divisor from zero.
                is_guarded = any(map(may_trap, walk.parts(statement))) and walk.any_is(
                    walk.statements(pending), Check
                )
                if is_guarded or statement.target in walk.expressions(pending):
                    close()
                result.append(statement)
            elif isinstance(statement, Spend) and not statement.operands:
                result.append(Spend((), statement.weight * self.size))
            elif synchronises([statement]):
                close()
                statement.operands = tuple(FirstItem(test.type, (test,)) for test in statement.operands)
                for inner in statement.blocks:
                    inner[:] = self._split(inner)
                if not isinstance(statement, Barrier):
                    result.append(statement)
            else:
                pending.append(statement)
        close()
        return result

    def _without_collectives(self, block: Block) -> Block:
        result: Block = []
        for statement in block:
            for inner in statement.blocks:
                inner[:] = self._without_collectives(inner)
            result += self._exchange(statement) if isinstance(statement, Collective) else [statement]
        return result

    def _buffer(self, name: str, element: Type) -> Buffer:
        length = build.constant(self.size, self.kernel.index)
        return self._scratch.setdefault((name, element), Buffer(name, element, "local", (length,)))

    def _exchange(self, collective: Collective) -> Block:
        value, target, own = collective.operands[0], collective.target, self._linear_id
        run = self.size if collective.scope == "group" else self.kernel.simd
        which = build.apply("quotient", own, run) if run < self.size else build.constant(0, own.type)
        stored = value.type.with_scalar(uint8) if value.type.is_bool else value.type
        if collective.name == "shuffle":
            offered = self._buffer("offered", stored)
            lane = build.cast(collective.operands[1], own.type)
            lane = build.apply("remainder", build.add(build.apply("remainder", lane, run), run), run)
            taken = Load(stored, (build.add(build.multiply(which, run), lane),), offered)
            return [
                Store((own, build.cast(value, stored)), offered),
                Barrier(()),
                Assign((build.cast(taken, target.type),), target),
                Barrier(()),
            ]
        whole = build.variable("term", stored)
        block: Block = [Assign((build.cast(value, stored),), whole)]
        reductions: Block = []
        lanes = []
        for number, term in enumerate(build.lanes_of(whole)):
            terms, totals = (self._buffer(f"{name}{number}", stored.scalar) for name in ("terms", "totals"))
            block.append(Store((own, term), terms))
            reductions.append(Reduce((), collective.name, terms, totals, run))
            lanes.append(Load(stored.scalar, (which,), totals))
        return [*block, *reductions, Assign((build.cast(build.vector(lanes), target.type),), target)]
