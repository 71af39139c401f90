"""In SSA form: what is known of integers at each statement, from definitions, loop ranges, branches and the launch.

Numbers come first, as `Interval`s. Where they do not settle a comparison, its sides are taken as `Affine` sums,
so that `j < len(a)` holds inside `range(len(a))`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from pykern.ir import walk
from pykern.ir.analysis import intervals
from pykern.ir.analysis.affine import Affine, Prover, Unknown
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.forms import Condition, Forms, compares_integers, relation
from pykern.ir.analysis.intervals import Interval
from pykern.ir.nodes import (
    Assign,
    Block,
    Definition,
    Expression,
    Feed,
    For,
    If,
    Kernel,
    Operation,
    Parameter,
    Source,
    Statement,
    Variable,
    WorkItem,
)

_ANYTHING = Interval(-math.inf, math.inf)
# Proofs look only at the latest conditions, so that their cost does not grow with the kernel.
_MOST_CONDITIONS = 16


class Bounds:
    """Answers hold at the statement that `visit` gave last. `launch` has any sizes and scalars that are known."""

    def __init__(self, kernel: Kernel, launch: Mapping[Source, int] | None = None) -> None:
        assert kernel.is_ssa
        self._kernel, self._launch = kernel, launch or {}
        self._forms, self._prover = Forms(kernel), Prover(self._limits)
        self._ranges: dict[Expression, Interval] = {}
        # Compound expressions, as the present conditions leave them.
        self._recent: dict[Expression, Interval] = {}
        self._conditions: list[Condition] = []
        # For each of those, the intervals that it replaced. They are narrowed only when something is asked.
        self._replaced: list[list[tuple[Expression, Interval]]] = []
        self._naturals: dict[Condition, list[Affine]] = {}

    # Questions.

    def interval(self, value: Expression) -> Interval:
        """Of every lane of an integer, before it wraps."""
        while len(self._replaced) < len(self._conditions):
            self._narrow(*self._conditions[len(self._replaced)])
        return self._interval(value)

    def range(self, value: Expression) -> Interval:
        """Of the value as it is held."""
        return self.interval(value).wrapped(value.type)

    def is_at_most(self, left: Expression, right: Expression, margin: int = 0) -> bool:
        """Whether `left + margin <= right` is sure to hold."""
        smaller, larger = self.range(left), self.range(right)
        if smaller.high + margin <= larger.low:
            return True
        if smaller.low + margin > larger.high or left.type.lanes > 1:
            return False
        assumed = []
        for condition in self._conditions[-_MOST_CONDITIONS:]:
            if condition not in self._naturals:
                self._naturals[condition] = self._forms.naturals(*condition)
            assumed += self._naturals[condition]
        return self._prover.is_natural(self._forms.of(right) - self._forms.of(left) - margin, assumed)

    def outcome(self, test: Expression) -> bool | None:
        """Of a comparison of integers, if it is certain."""
        if not compares_integers(test):
            return None
        assert isinstance(test, Operation)
        return next((holds for holds in (True, False) if self._is_sure(*relation(test, holds))), None)

    def _is_sure(self, name: str, left: Expression, right: Expression) -> bool:
        if name == "eq":
            return self.is_at_most(left, right) and self.is_at_most(right, left)
        return self.is_at_most(left, right, name != "le") or (
            name == "ne" and self.is_at_most(right, left, 1)
        )

    def _limits(self, unknown: Unknown) -> tuple[float, float]:
        subject = unknown.subject
        return (self._interval(subject).wrapped(subject.type) if subject else _ANYTHING)[:2]

    def _interval(self, value: Expression) -> Interval:
        found = (self._recent if value.operands else self._ranges).get(value)
        if found is not None:
            return found
        if value.type.is_float:
            return _ANYTHING
        if not value.operands:
            found = self._ranges[value] = self._of_leaf(value)
        elif isinstance(value, walk.READS):
            found = intervals.whole(value.type)
        else:
            found = intervals.of_node(value, [self._interval(operand) for operand in value.operands])
            self._recent[value] = found
        return found

    def _of_leaf(self, leaf: Expression) -> Interval:
        source = leaf.source if isinstance(leaf, Parameter) else None
        if isinstance(leaf, WorkItem) and leaf.name == "grid_size":
            source = Source(None, "grid", leaf.axis)
        if source and source in self._launch:
            return intervals.exactly(self._launch[source])
        return intervals.of_leaf(self._kernel, leaf)

    # Conditions.

    def assume(self, test: Expression, holds: bool) -> int:
        """Gives a mark for `forget`."""
        self._conditions.append((test, holds))
        return len(self._conditions) - 1

    def forget(self, mark: int) -> None:
        """Drops the condition with that mark, and all later ones."""
        del self._conditions[mark:]
        while len(self._replaced) > mark:
            if replaced := self._replaced.pop():
                self._ranges.update(reversed(replaced))
                self._recent = {}

    def _narrow(self, test: Expression, holds: bool) -> None:
        replaced: list[tuple[Expression, Interval]] = []
        self._replaced.append(replaced)
        for name, left, right in self._forms.relations(test, holds):
            for subject, other, is_smaller in ((left, right, True), (right, left, False)):
                if not isinstance(subject, Variable):
                    continue
                raw = self._interval(subject)
                own, bound = raw.wrapped(subject.type), self._interval(other).wrapped(other.type)
                low, high = own.low, own.high
                if name == "ne":
                    low, high = (
                        low + (low == bound.low == bound.high),
                        high - (high == bound.low == bound.high),
                    )
                if name == "eq" or (name != "ne" and is_smaller):
                    high = min(high, bound.high - (name == "lt"))
                if name == "eq" or (name != "ne" and not is_smaller):
                    low = max(low, bound.low + (name == "lt"))
                # An index that is non-negative unless it overflowed is worth more than an upper bound.
                if low <= high and (low, high) != raw[:2] and not (low < 0 <= raw.low):
                    replaced.append((subject, raw))
                    self._ranges[subject], self._recent = Interval(low, high, own.zeros), {}

    # The walk.

    def visit(self, block: Block) -> Iterator[Statement]:
        """Each statement in order. Before it asks for the next, the caller may put in operands of equal value."""
        for at, statement in enumerate(block):
            if type(statement) is Feed:
                continue
            if statement.blocks and not isinstance(statement, If):
                yield from self._loop(statement, block[at - 1] if at else statement)
                continue
            yield statement
            if statement.blocks:
                yield from self._branch(statement)
            elif isinstance(statement, Assign) and not statement.target.type.is_float:
                self._forms.values[statement.target] = value = statement.operands[0]
                if value.type.is_integer:
                    self._ranges[statement.target] = self.interval(value)

    def _branch(self, statement: Statement) -> Iterator[Statement]:
        survivors, merged = [], dict[Expression, Interval]()
        for arm, holds in zip(statement.blocks, (True, False)):
            mark = self.assume(statement.operands[0], holds)
            yield from self.visit(arm)
            conditions = self._conditions[mark:]
            if not walk.always_jumps(arm):
                survivors.append(conditions)
                for merge, value in _fed_integers(arm[-1] if arm else statement):
                    merged[merge] = merged.get(merge, own := self.interval(value)).union(own)
                    self._forms.arms.setdefault(merge, []).append((value, conditions[:_MOST_CONDITIONS]))
            self.forget(mark)
        self._ranges.update(merged)
        if len(survivors) == 1:
            self._conditions += survivors[0]

    def _loop(self, loop: Statement, previous: Statement) -> Iterator[Statement]:
        mark = len(self._conditions)
        if isinstance(loop, For):
            yield loop
            self._forms.counters[loop.target] = loop
        if carried := {merge: self.interval(value) for merge, value in _fed_integers(previous)}:
            self._settle(loop, carried)
        if isinstance(loop, For):
            self._ranges[loop.target] = self._defined(loop, loop.operands)
        else:
            yield loop
            self.assume(loop.operands[0], True)
        yield from self.visit(loop.blocks[0])
        self.forget(mark)

    def _defined(self, statement: Statement, operands: tuple[Expression, ...]) -> Interval:
        if isinstance(statement, For):
            return intervals.counted(*map(self.range, operands))
        if isinstance(statement, Definition) and not isinstance(statement, Assign):
            return intervals.whole(statement.target.type)
        return self.interval(operands[0])

    def _settle(self, loop: Statement, carried: dict[Variable, Interval]) -> None:
        """Finds intervals that hold of the loop's merges on every trip. One that keeps growing jumps to infinity."""
        definitions = Definitions([loop])
        involved = definitions.behind(carried)
        steps = [
            (target, statement, (statement.operands[at],) if type(statement) is Feed else statement.operands)
            for statement in definitions.statements
            for at, target in enumerate(walk.targets(statement))
            if target in involved and target.type.is_integer
        ]
        found, rounds, is_growing = dict(carried), 0, True
        self._ranges.update(found)  # type: ignore[arg-type]
        while is_growing:
            rounds, is_growing = rounds + 1, False
            for target, statement, operands in steps:
                self._recent = {}
                new = self._defined(statement, operands)
                if type(statement) is Feed:
                    old = found.get(target, new)
                    new = new.union(old)
                    is_growing |= new != old
                    if new != old and rounds > 1:
                        low = new.low if new.low == old.low else 0 if new.low >= 0 else -math.inf
                        new = Interval(low, new.high if new.high == old.high else math.inf, new.zeros)
                self._ranges[target] = found[target] = new
        self._recent = {}


def _fed_integers(statement: Statement) -> list[tuple[Variable, Expression]]:
    pairs = zip(statement.targets, statement.operands) if isinstance(statement, Feed) else ()
    return [pair for pair in pairs if pair[0].type.is_integer]
