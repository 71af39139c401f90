"""Which statements the work items of one group may be running at the same time."""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.nodes import Barrier, Block, Break, Continue, If, Jump, Statement

# The barriers that may have been the last one passed. None stands for the kernel's start.
Last = frozenset[Statement | None]


class Phases:
    """The whole group passes each barrier together, so items that run at once last passed the same one."""

    def __init__(self, body: Block) -> None:
        self._last: dict[Statement, Last] = {}
        # The statements that an item runs at most once between two barriers.
        self.once: set[Statement] = set()
        self._block(body, frozenset({None}), [], True)

    def overlap(self, one: Statement, other: Statement) -> bool:
        return not self._last[one].isdisjoint(self._last[other])

    def _block(self, block: Block, last: Last, jumps: list[Last], is_once: bool) -> Last:
        for statement in block:
            last = self._last[statement] = last | self._last.get(statement, last)
            if is_once:
                self.once.add(statement)
            if isinstance(statement, Barrier):
                last = frozenset({statement})
            elif isinstance(statement, If):
                last = frozenset().union(
                    *(self._block(arm, last, jumps, is_once) for arm in statement.blocks)
                )
            elif statement.blocks:
                last = self._loop(statement, last, is_once)
            elif isinstance(statement, Jump):
                jumps += [last] * isinstance(statement, Break | Continue)
                return frozenset()
        return last

    def _loop(self, loop: Statement, last: Last, is_once: bool) -> Last:
        (body,) = loop.blocks
        is_paced = walk.any_is(body, Barrier) and not walk.any_is(walk.statements(body), Continue)
        while True:
            jumps: list[Last] = []
            head = self._block(body, last, jumps, is_once and is_paced).union(last, *jumps)
            if head == last:
                return head
            last = self._last[loop] = head
