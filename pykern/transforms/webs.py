"""Splits each variable into webs: sets of assignments that reach a common read.

A name that holds tiles of several shapes in turn becomes several variables, and most end up assigned once.
"""

from __future__ import annotations

from collections.abc import Callable

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Block,
    Break,
    Continue,
    Definition,
    Expression,
    For,
    If,
    Jump,
    Statement,
    Variable,
    While,
)

# The assignments that may have given each variable its value.
Reaching = dict[Expression, frozenset[Statement]]


def split_webs(body: Block, is_wanted: Callable[[Variable], bool] = lambda variable: True) -> None:
    webs = _Webs()
    webs.block(body, {}, {})
    for statement in walk.statements(body):
        reads = webs.reads.get(statement, {})
        names = {variable: webs.variable(source) for variable, source in reads.items() if is_wanted(variable)}
        statement.operands = tuple(walk.substituted(operand, names) for operand in statement.operands)
        if isinstance(statement, Definition) and is_wanted(statement.target):
            statement.target = webs.variable(statement)


def _merge(into: Reaching, other: Reaching) -> None:
    for variable, sources in other.items():
        into[variable] = into.get(variable, sources) | sources


class _Webs:
    def __init__(self) -> None:
        self.reads: dict[Statement, dict[Variable, Statement]] = {}
        self._parents: dict[Statement, Statement] = {}
        self._variables: dict[Statement, Variable] = {}
        self._heads: dict[Statement, Reaching] = {}

    def _root(self, statement: Statement) -> Statement:
        while statement in self._parents:
            statement = self._parents[statement]
        return statement

    def variable(self, statement: Statement) -> Variable:
        assert isinstance(statement, Definition)
        fresh = build.variable(statement.target.name, statement.target.type)
        return self._variables.setdefault(self._root(statement), fresh)

    def _read(self, statement: Statement, state: Reaching) -> None:
        for variable in walk.variables_in(statement.operands):
            if variable in state:
                first, *others = {self._root(source) for source in state[variable]}
                self._parents |= dict.fromkeys(others, first)
                self.reads.setdefault(statement, {})[variable] = first

    def block(self, block: Block, state: Reaching, at_jumps: Reaching) -> None:
        for statement in block:
            self._read(statement, state)
            if isinstance(statement, If):
                other = state.copy()
                self.block(statement.then, state, at_jumps)
                self.block(statement.otherwise, other, at_jumps)
                _merge(state, other)
            elif isinstance(statement, For | While):
                self._loop(statement, state)
            elif isinstance(statement, Jump):
                if isinstance(statement, Break | Continue):
                    _merge(at_jumps, state)
                state.clear()
            elif isinstance(statement, Definition):
                state[statement.target] = frozenset({statement})
            else:
                for inner in statement.blocks:
                    self.block(inner, state, at_jumps)

    def _loop(self, loop: For | While, state: Reaching) -> None:
        # What was learnt is kept between visits, so nested loops settle in few passes.
        _merge(state, self._heads.get(loop, {}))
        while state != self._heads.get(loop):
            self._heads[loop], inner = state.copy(), state.copy()
            if isinstance(loop, For):
                inner[loop.target] = frozenset({loop})
            self.block(loop.body, inner, state)
            _merge(state, inner)
        if isinstance(loop, While):
            self._read(loop, state)
