"""Which values, and which statements' execution, depend on something that differs among work items."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from pykern.ir import walk
from pykern.ir.nodes import (
    Atomic,
    Block,
    Break,
    Buffer,
    Continue,
    Definition,
    Expression,
    Feed,
    For,
    If,
    Load,
    Return,
    Statement,
    Store,
    Variable,
    While,
)

Varying = set[Variable | Buffer]


class _Loop:
    def __init__(self) -> None:
        self.head: Varying = set()
        # The statement that lets some items stop iterating before others.
        self.cause: Statement | None = None
        self.at_jumps: Varying = set()


class Dependence:
    """Follows data and control flow from the expressions for which `is_source` holds.

    `decides(statement)` overrides whether a statement's target varies, or gives None to follow its operands.
    """

    def __init__(
        self,
        body: Block,
        is_source: Callable[[Expression], bool],
        decides: Callable[[Definition], bool | None],
    ) -> None:
        self.is_source, self._decides = is_source, decides
        self.variables: set[Variable] = set()
        # For each statement that only some items reach, the branch, loop or jump that is the reason.
        self.divergence: dict[Statement, Statement] = {}
        # Stores whose place varies.
        self.scattered: set[Statement] = set()
        # Atomics with an operand that varies.
        self.differing: set[Statement] = set()
        self._loops: dict[Statement, _Loop] = {}
        self._returned: Statement | None = None
        self._block(body, set(), None, _Loop())

    def _varies(self, operands: Iterable[Expression], state: Varying) -> bool:
        parts = walk.subexpressions(operands)
        return not state.isdisjoint(parts) or any(
            (isinstance(part, Load) and part.buffer in state) or self.is_source(part) for part in parts
        )

    def _block(self, block: Block, state: Varying, cause: Statement | None, loop: _Loop) -> None:
        for statement in block:
            if reason := cause or self._returned:
                self.divergence[statement] = reason
            if isinstance(statement, If):
                inner_cause = cause or (statement if self._varies(statement.operands, state) else None)
                other, returned = state.copy(), self._returned
                self._block(statement.then, state, inner_cause, loop)
                returned, self._returned = self._returned, returned
                self._block(statement.otherwise, other, inner_cause, loop)
                self._returned = self._returned or returned
                state |= other
            elif isinstance(statement, (For, While)):
                self._loop(statement, state, cause)
            elif isinstance(statement, (Break, Continue)):
                loop.at_jumps |= state
                loop.cause = loop.cause or (statement if cause else None)
            elif isinstance(statement, Return):
                self._returned = self._returned or (statement if cause else None)
            elif isinstance(statement, Definition):
                if type(statement) is Atomic and self._varies(statement.operands, state):
                    self.differing.add(statement)
                decided = self._decides(statement)
                self._set(
                    statement.target,
                    bool(cause or (self._varies(statement.operands, state) if decided is None else decided)),
                    state,
                )
            elif isinstance(statement, Feed):
                fed = [bool(cause) or self._varies((value,), state) for value in statement.operands]
                for merge, varies in zip(statement.targets, fed):
                    self._set(merge, varies, state)
            elif statement.operands:
                if self._varies(statement.operands[:-1], state):
                    self.scattered.add(statement)
                for inner in statement.blocks:  # the body of a tile's write, which runs at its places
                    self._block(
                        inner, state, cause or (statement if statement in self.scattered else None), loop
                    )
                is_private = isinstance(statement, Store) and statement.buffer.space == "private"
                if is_private and (cause or self._varies(statement.operands, state)):
                    state.add(statement.buffer)  # type: ignore[attr-defined]

    def _set(self, variable: Variable, varies: bool, state: Varying) -> None:
        if varies:
            state.add(variable)
            self.variables.add(variable)
        else:
            state.discard(variable)

    def _loop(self, statement: For | While, state: Varying, cause: Statement | None) -> None:
        # What was learnt is kept between visits, so nested loops settle in few passes.
        loop = self._loops.setdefault(statement, _Loop())
        loop.head |= state
        while True:
            before = len(loop.head), loop.cause, self._returned
            if self._varies(statement.operands, loop.head):
                loop.cause = loop.cause or statement
            inner = loop.head.copy()
            if isinstance(statement, For):
                # Among the items that are still iterating, the counter is as uniform as its start and step.
                self._set(statement.target, self._varies(statement.operands[::2], inner), inner)
            self._block(statement.body, inner, cause or loop.cause, loop)
            loop.head |= inner | loop.at_jumps
            if before == (len(loop.head), loop.cause, self._returned):
                break
        state |= loop.head
