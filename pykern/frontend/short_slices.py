"""A slice of 2 or 4 elements is a view, but is traced as a vector that is loaded at once wherever that is the same.

It is not the same where the slice is measured, is changed in place, or is read after its array is written. This
finds those slices in a traced kernel, which is then traced again with them as views.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from pykern.frontend.values import Value, as_vector
from pykern.ir import walk
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Expression,
    For,
    If,
    Jump,
    Load,
    Operation,
    Statement,
    While,
)

# For each variable, the loads that it may be a copy of.
_Copies = dict[Expression, frozenset[Load]]
_NONE: frozenset[Load] = frozenset()


class ShortSlices:
    def __init__(self, views: frozenset[Hashable], are_whole: bool = False) -> None:
        # The sites that are traced as views, and the site of each slice that was loaded instead.
        self.views = views
        self.loads: dict[Expression, Hashable] = {}
        # Vectors that were measured or changed in place, and those whose lanes Python would read one at a time.
        self.exposed: list[Expression] = []
        self.iterated: list[Expression] = []
        # A view's length is that of its vector, and one that is cut short is a fault where it is measured.
        self.are_whole = are_whole

    def used_up(self, argument: Value) -> Value:
        """An argument of a function of numbers, whose result is never a view."""
        if argument.__class__ is Load:
            self.loads.pop(argument, None)
        return as_vector(argument)

    def needing_views(self, body: Block) -> set[Hashable]:
        if not self.loads:
            return set()
        written = {getattr(statement, "buffer", None) for statement in walk.statements(body)}
        if not self.exposed and not any(load.buffer in written for load in walk.only(self.loads, Load)):
            return set()
        flow = _Flow(self.loads)
        flow.run(body, {}, {})
        found = flow.read_late.union(*(flow.origins(value, flow.ever) for value in self.exposed))
        for value in self.iterated:
            found.update(load for load in flow.origins(value, flow.ever) if load.buffer in written)
        return {self.loads[load] for load in found}


def _join(total: _Copies, other: _Copies) -> bool:
    """Whether `total` grew."""
    grown = {
        key: loads | total.get(key, _NONE)
        for key, loads in other.items()
        if not loads <= total.get(key, _NONE)
    }
    total |= grown
    return bool(grown)


class _Flow:
    def __init__(self, loads: dict[Expression, Hashable]) -> None:
        self._loads = loads
        self.ever: _Copies = {}
        self.read_late: set[Load] = set()
        # As they were at any jump so far, which may lead to the end of any block round it.
        self._at_jumps: tuple[_Copies, _Copies] = {}, {}

    def origins(self, value: Expression, copies: _Copies) -> frozenset[Load]:
        if isinstance(value, Load):
            return frozenset({value}) if value in self._loads else _NONE
        is_computed = isinstance(value, Operation) and value.name not in ("select", "cast")
        if is_computed or isinstance(value, walk.READS) or not (value.type.lanes > 1 or value.type.fields):
            return _NONE
        return copies.get(value, _NONE).union(*(self.origins(part, copies) for part in value.operands))

    def run(self, block: Block, copies: _Copies, stale: _Copies) -> None:
        for statement in block:
            self._read(statement, stale)
            if isinstance(statement, Assign):
                stale.pop(statement.target, None)
                if loads := self.origins(statement.operands[0], copies):
                    copies[statement.target] = loads
                    _join(self.ever, {statement.target: loads})
                else:
                    copies.pop(statement.target, None)
            elif isinstance(statement, If):
                other = copies.copy(), stale.copy()
                self.run(statement.then, copies, stale)
                self.run(statement.otherwise, *other)
                _join_both((copies, stale), other)
            elif isinstance(statement, Jump):
                _join_both(self._at_jumps, (copies, stale))
            elif statement.blocks:
                self._enclosed(statement, copies, stale)
            elif isinstance(buffer := getattr(statement, "buffer", None), Buffer):
                for variable, loads in copies.items():
                    if outdated := frozenset(load for load in loads if load.buffer is buffer):
                        _join(stale, {variable: outdated})

    def _read(self, statement: Statement, stale: _Copies) -> None:
        for variable in walk.read_by(statement) if stale else ():
            self.read_late |= stale.get(variable, _NONE)

    def _enclosed(self, statement: Statement, copies: _Copies, stale: _Copies) -> None:
        is_loop = isinstance(statement, For | While)
        while True:
            inner = (copies.copy(), stale.copy()) if is_loop else (copies, stale)
            self.run(statement.blocks[0], *inner)
            _join_both(inner, self._at_jumps)
            if not _join_both((copies, stale), inner):
                return
            self._read(statement, stale)


def _join_both(totals: Iterable[_Copies], others: Iterable[_Copies]) -> bool:
    return sum(map(_join, totals, others)) > 0
