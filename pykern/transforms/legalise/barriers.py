"""For PoCL: turns a kernel that has barriers into a loop round one barrier.

Where code can end at more than one barrier, PoCL 3.0 can send the whole group down the path that its first work
item took. More barriers do not help, since LLVM merges them. So the kernel is cut into numbered steps, and each
work item runs steps until one asks it to wait.

Straight code needs this too: after a barrier, PoCL 7.1 reads memory again rather than keep what it read before.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Barrier,
    Block,
    Break,
    Constant,
    Continue,
    For,
    If,
    Kernel,
    Return,
    Statement,
    Volatile,
    While,
)
from pykern.ir.types import bool_, int32
from pykern.targets.description import Target

_END = -1


def merge_barriers(kernel: Kernel, target: Target) -> None:
    if target.merges_barriers and walk.only(walk.statements(kernel.body), Barrier):
        kernel.body[:] = _Steps(kernel.body).body()


def _leaves_step(statement: Statement, in_own_loop: bool = False) -> bool:
    if isinstance(statement, Break | Continue):
        return not in_own_loop
    in_own_loop |= isinstance(statement, For | While)
    return isinstance(statement, Barrier | Return) or any(
        _leaves_step(inner, in_own_loop) for block in statement.blocks for inner in block
    )


class _Loop(NamedTuple):
    at_continue: int
    at_break: int


class _Steps:
    def __init__(self, body: Block) -> None:
        self._next = build.variable("next_step", int32)
        # Otherwise PoCL takes it that every work item runs as many steps as the first.
        self._waits = Volatile(bool_, (), "waits")
        self._fences_global = any(item.fences_global for item in walk.only(walk.statements(body), Barrier))
        self._steps: list[Block] = []
        self._first = self._cut(body, self._step([self._go(_END), Assign((build.TRUE,), self._waits)]), None)

    def _go(self, step: int) -> Statement:
        return Assign((build.constant(step, int32),), self._next)

    def _step(self, block: Block) -> int:
        self._steps.append(block)
        return len(self._steps) - 1

    def _cut(self, block: Block, after: int, loop: _Loop | None) -> int:
        """The step that starts `block`. It is built backward, so that each part knows what follows it."""
        current = [self._go(after)]
        for statement in reversed(block):
            if not _leaves_step(statement):
                current.insert(0, statement)
            elif isinstance(statement, Return):
                current = [self._go(0)]
            elif isinstance(statement, Break | Continue):
                assert loop
                current = [self._go(loop.at_break if isinstance(statement, Break) else loop.at_continue)]
            elif isinstance(statement, Barrier):
                current = [self._go(self._step(current)), Assign((build.TRUE,), self._waits)]
            elif isinstance(statement, If):
                rest = self._step(current)
                arms = [[self._go(self._cut(arm, rest, loop))] for arm in statement.blocks]
                current = [If(statement.operands, *arms)]
            else:
                assert isinstance(statement, For | While)
                current = self._cut_loop(statement, self._step(current))
        return self._step(current)

    def _cut_loop(self, loop: For | While, after: int) -> Block:
        head = again = self._step([])
        test, entry = loop.operands[0], [self._go(head)]
        if isinstance(loop, For):
            start, stop, step = loop.operands
            test = build.apply(
                "gt" if isinstance(step, Constant) and step.value < 0 else "lt", loop.target, stop
            )
            again = self._step([Assign((build.add(loop.target, step),), loop.target), self._go(head)])
            entry.insert(0, Assign((start,), loop.target))
        first = self._cut(loop.body, again, _Loop(again, after))
        self._steps[head].append(If((test,), [self._go(first)], [self._go(after)]))
        return entry

    def body(self) -> Block:
        # A variable that two steps share must be declared outside the loop.
        written = dict.fromkeys(
            item.target for step in self._steps for item in walk.statements(step) if hasattr(item, "target")
        )
        uses = Counter(
            variable
            for step in self._steps
            for variable in walk.assigned_in(step) | walk.variables_in(walk.expressions(step))
        )
        shared = [
            variable
            for variable in written
            if uses[variable] > 1 and variable not in (self._next, self._waits)
        ]
        turn = [
            Assign((build.FALSE,), self._waits),
            While((build.apply("not", self._waits),), self._choice(range(len(self._steps)))),
            Barrier((), self._fences_global),
            If((build.apply("eq", self._next, _END),), [Break(())], []),
        ]
        zeros = [Assign((build.constant(0, variable.type),), variable) for variable in shared]
        return [*zeros, self._go(self._first), While((build.TRUE,), turn)]

    def _choice(self, steps: range) -> Block:
        """By halves, as a long chain of branches would nest too deeply."""
        if len(steps) == 1:
            return self._steps[steps[0]]
        low, high = steps[: len(steps) // 2], steps[len(steps) // 2 :]
        return [If((build.apply("lt", self._next, high[0]),), self._choice(low), self._choice(high))]
