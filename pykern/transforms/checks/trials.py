"""In SSA form: the checks that need no data, as a small program which `compiler/trials.py` runs for a few work items.

Wherever it is in doubt, the program skips to the end of the loop's trip. So a fault that it finds is certain.
"""

from __future__ import annotations

import json
from typing import Any

from pykern.ir import walk
from pykern.ir.nodes import (
    Assign,
    Block,
    Break,
    Check,
    Constant,
    Expression,
    Feed,
    For,
    If,
    Jump,
    Kernel,
    Operation,
    Parameter,
    Return,
    Statement,
    WorkItem,
)

# Positions in the list of values stand for them. This one is not known.
_UNKNOWN = -1
_DEEPEST = 48
_MOST_CHECKS = 64
_SKIP = ["skip"]


def find_trials(kernel: Kernel) -> str:
    """JSON, or nothing if every check needs data. It numbers the checks as `kernel.tried` then does."""
    finder = _Finder(kernel.tried)
    steps = finder.block(kernel.body)
    return json.dumps([finder.values, steps], separators=(",", ":")) if kernel.tried else ""


class _Finder:
    def __init__(self, tried: list[Check]) -> None:
        self.values: list[Any] = []
        self._tried = tried
        self._places: dict[Expression, int] = {}
        self._definitions: dict[Expression, Expression] = {}

    def block(self, block: Block) -> list[Any]:
        steps: list[Any] = []
        for statement in block:
            if isinstance(statement, Assign):
                self._definitions[statement.target] = statement.operands[0]
            elif isinstance(statement, Check) and len(self._tried) < _MOST_CHECKS:
                if _UNKNOWN not in (places := [self._place(operand) for operand in statement.operands]):
                    steps.append(["check", len(self._tried), *places])
                    self._tried.append(statement)
            elif isinstance(statement, If):
                steps += self._branch(statement)
            elif statement.blocks:
                steps += self._loop(statement)
            elif isinstance(statement, Jump):
                steps.append(_SKIP)
            if steps and steps[-1] is _SKIP:
                break
        return steps

    def _branch(self, statement: If) -> list[Any]:
        if (test := self._place(statement.operands[0])) == _UNKNOWN:
            return [_SKIP] if walk.only(walk.statements([statement]), Jump) else []
        arms = [self.block(arm) for arm in statement.blocks]
        feeds = [arm[-1] for arm in statement.blocks if arm and isinstance(arm[-1], Feed)]
        for merge, *values in zip(feeds[0].targets, *(feed.operands for feed in feeds)) if feeds[1:] else ():
            self._definitions[merge] = Operation(merge.type, (statement.operands[0], *values), "select")
        return [["if", test, *arms]] if any(arms) else []

    def _loop(self, loop: Statement) -> list[Any]:
        inside, steps = walk.statements(loop.blocks[0]), []
        if isinstance(loop, For) and _UNKNOWN not in (places := [self._place(end) for end in loop.operands]):
            counter = self._places[loop.target] = self._add(["counter"])
            if body := self.block(loop.body):
                steps.append(["for", counter, *places, not walk.only(inside, Break, Return), body])
        return steps + [_SKIP] * bool(walk.only(inside, Return))

    def _add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _place(self, node: Expression, depth: int = 0) -> int:
        if node not in self._places:
            is_whole = node.type.lanes == 1 and not node.type.is_float
            self._places[node] = self._new_place(node, depth) if is_whole and depth < _DEEPEST else _UNKNOWN
        return self._places[node]

    def _new_place(self, node: Expression, depth: int) -> int:
        if isinstance(node, Constant):
            return self._add(["constant", int(node.value)])
        if isinstance(node, Parameter):
            return self._add(["source", *node.source])
        if isinstance(node, WorkItem):
            return self._add([node.name, node.axis])
        if node in self._definitions:
            return self._place(self._definitions[node], depth + 1)
        if isinstance(node, Operation):
            operands = [self._place(operand, depth + 1) for operand in node.operands]
            if _UNKNOWN not in operands:
                return self._add(
                    ["operation", node.name, node.type.name, node.operands[-1].type.name, *operands]
                )
        return _UNKNOWN
