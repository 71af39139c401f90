"""In SSA form: the conditions under which each statement runs, and the `Affine` sum of each of Python's integers."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from pykern.ir import walk
from pykern.ir.analysis import intervals
from pykern.ir.analysis.affine import Affine, Fact, Unknown
from pykern.ir.analysis.forms import Condition, Forms, new_unknown
from pykern.ir.analysis.launch_sums import LaunchSums, is_decided
from pykern.ir.nodes import (
    Assign,
    Block,
    Bounded,
    Collective,
    Constant,
    Expression,
    Feed,
    For,
    If,
    Kernel,
    Operation,
    Parameter,
    Source,
    Statement,
    WorkItem,
)
from pykern.ir.types import int32, int64

# Proofs look only at the latest conditions, so that their cost does not grow with the kernel.
_MOST_CONDITIONS = 12
LINEAR = frozenset({"add", "sub", "neg", "mul"})
_DECIDED = frozenset({"mul", "floordiv", "mod", "min", "max"})


class Path:
    """The conditions that hold at a place."""

    __slots__ = ("conditions", "facts", "known")

    def __init__(self, conditions: tuple[Condition, ...] = (), facts: list[Fact] | None = None) -> None:
        self.conditions, self.facts = conditions, facts
        # For whoever works things out under these conditions.
        self.known: dict[Hashable, Affine] = {}

    def under(self, test: Expression, holds: bool) -> Path:
        return Path((*self.conditions[1 - _MOST_CONDITIONS :], (test, holds)))


class Paths(Forms):
    """int64 arithmetic is taken to be exact, as it is a fault otherwise.

    `narrow` has the `int` arguments that fit in 32 bits. If a work item `stops` at a fault, what has passed a
    check may be relied on.
    """

    def __init__(self, kernel: Kernel, narrow: frozenset[int], stops: bool) -> None:
        super().__init__(kernel)
        self.sums, self._narrow, self._stops = LaunchSums(), narrow, stops
        self.at: dict[Statement, Path] = {}
        # For a loop's merges: the loop as it was, what each starts as, and what it is fed on each path round.
        self.carried: dict[Expression, tuple[Statement, Expression, list[tuple[Expression, Path]]]] = {}
        self.before: dict[Statement, Path] = {}
        # For each loop, the positions among all loops of itself and of the last one inside it.
        self._nests: dict[Statement, tuple[int, int]] = {}
        self.group_size = math.prod(kernel.group or ())
        self.floats: dict[Expression, Expression] = {}
        self.collectives: dict[Expression, Collective] = {}
        self._facts: dict[Condition, list[Fact]] = {}
        self._of_operations: dict[Expression, Affine] = {}
        self._reads = 0
        self._block(kernel.body, Path())

    def _block(self, block: Block, path: Path) -> Path:
        for at, statement in enumerate(block):
            self.at[statement] = path
            if type(statement) is Assign:
                values = self.floats if statement.target.type.is_float else self.values
                values[statement.target] = statement.operands[0]
            elif type(statement) is If:
                path = self._branch(statement, path)
            elif statement.blocks:
                self._loop(statement, block[at - 1] if at else statement, path)
            elif type(statement) is Feed:
                for merge, value in zip(statement.targets, statement.operands):
                    if merge in self.carried:
                        self.carried[merge][2].append((value, path))
            elif type(statement) is Collective:
                self.collectives[statement.target] = walk.copied(statement)
        return path

    def _branch(self, statement: If, path: Path) -> Path:
        ends = []
        for arm, holds in zip(statement.blocks, (True, False)):
            end = self._block(arm, path.under(statement.operands[0], holds))
            if not walk.always_jumps(arm):
                ends.append(end)
                own = [condition for condition in end.conditions if condition not in path.conditions]
                if arm and type(feed := arm[-1]) is Feed:
                    for merge, value in zip(feed.targets, feed.operands):
                        if merge.type.is_integer:
                            self.arms.setdefault(merge, []).append((value, own))
        return ends[0] if len(ends) == 1 else path

    def _loop(self, loop: Statement, previous: Statement, path: Path) -> None:
        original, position = walk.copied(loop), len(self.before)
        self.before[original] = path
        if type(previous) is Feed:
            for merge, first in zip(previous.targets, previous.operands):
                if merge.type.is_integer:
                    self.carried[merge] = original, first, []
        if isinstance(original, For):
            self.counters[original.target] = original
        else:
            path = path.under(loop.operands[0], True)
        self._block(loop.blocks[0], path)
        self._nests[original] = position, len(self.before) - 1

    def is_within(self, inner: Any, outer: Expression) -> bool:
        """Whether `inner` is a merge of a loop inside that of the merge `outer`."""
        first, last = self._nests[self.carried[outer][0]]
        return inner in self.carried and first < self._nests[self.carried[inner][0]][0] <= last

    def facts(self, path: Path) -> list[Fact]:
        if path.facts is None:
            path.facts = [fact for condition in path.conditions for fact in self._facts_of(condition)]
        return path.facts

    def _facts_of(self, condition: Condition) -> list[Fact]:
        if condition not in self._facts:
            found = [Fact(natural) for natural in self.naturals(*condition)]
            for name, left, right in self.relations(*condition):
                if name == "ne":
                    gap = self.of(right) - self.of(left)
                    found += [Fact(side - 1, [side]) for side in (gap, gap * -1)]
            self._facts[condition] = [fact for fact in found if not is_decided(fact.natural)]
        return self._facts[condition]

    # Sums.

    def is_narrow(self, leaf: Expression) -> bool:
        """Whether a parameter or an id reaches the kernel in 32 bits."""
        if isinstance(leaf, Parameter) and leaf.source.field == "value":
            return leaf.source.argument in self._narrow
        return self._kernel.index is int32

    def of(self, value: Expression) -> Affine:
        if type(value) is Operation:
            if (found := self._of_operations.get(value)) is None:
                reads, found = self._reads, self._operation(value, value)
                # A node may stand in two statements, between which memory changes.
                if reads == self._reads and not any(map(self._hides_read, value.operands)):
                    self._of_operations[value] = found
                else:
                    self._reads += 1
            return found
        if type(value) is Parameter:
            type_ = int32 if value.type is int64 and self.is_narrow(value) else value.type
            low, high, _ = intervals.of_leaf(self._kernel, value).wrapped(type_)
            return self.sums.source(value.source, int(low), int(high))
        if type(value) is Bounded:
            return self._bounded(value)
        self._reads += bool(value.operands)
        return super().of(value)

    def _hides_read(self, operand: Expression) -> bool:
        """The operands of an operation that is no sum have not been looked at."""
        return bool(operand.operands) and operand not in self._of_operations and walk.reads_memory(operand)

    def _id(self, name: str, axis: int) -> Affine:
        if name != "grid_size":
            return super()._id(name, axis)
        return self._size(Source(None, "grid", axis))

    def _size(self, source: Source) -> Affine:
        size = intervals.of_leaf(self._kernel, WorkItem(self._kernel.index, (), "grid_size"))
        return self.sums.source(source, 1, int(size.high))

    def extent_of_id(self, item: WorkItem) -> tuple[Affine, Affine]:
        group = self._kernel.group
        if group and item.name == "local_id":
            return Affine({}), Affine({}, group[item.axis] - 1)
        if group and item.name == "group_id":
            return Affine({}), self.sums.floor(
                self._size(Source(None, "grid", item.axis)), group[item.axis]
            ) - 1
        source = Source(None, "batch") if item.name == "batch_id" else Source(None, "grid", item.axis)
        return Affine({}), self._size(source) - 1

    def _defined(self, variable: Expression) -> Affine:
        if type(value := self.values.get(variable)) is Bounded:
            return self._bounded(value)
        loop = self.counters.get(variable)
        if loop is None or not isinstance(step := loop.operands[2], Constant) or not step.value:
            return super()._defined(variable)
        # Counting trips shows that the counter stops a whole step short of the end.
        start, stop = self.of(loop.operands[0]), self.of(loop.operands[1])
        unknown, trip = new_unknown(None)
        counter = start.plus(trip, step.value)
        unknown.facts = [Fact(trip), Fact((stop - counter) * (1 if step.value > 0 else -1) - 1)]
        return counter

    def _bounded(self, node: Bounded) -> Affine:
        index, length = map(self.of, node.operands)
        unknown, form = new_unknown(node)
        unknown.cases = (
            [(index, [index]), (index + length, [index * -1 - 1])] if node.wraps else [(index, [])]
        )
        if self.relies_on(node):
            unknown.facts = [Fact(form), Fact(length - form - node.width)]
        return form

    def _operation(self, node: Operation, subject: Expression) -> Affine:
        name, first, last = node.name, node.operands[0], node.operands[-1]
        if name == "cast":
            source = first.type
            widens = (
                source.is_integer
                and node.type.minimum <= source.minimum <= source.maximum <= node.type.maximum
            )
            return self.of(first) if widens else new_unknown(subject)[1]
        if node.type is not int64:
            return super()._operation(node, subject)
        if name in LINEAR and name != "mul":
            return (
                self.of(last) * -1
                if name == "neg"
                else self.of(first).plus(self.of(last), 1 if name == "add" else -1)
            )
        if name in _DECIDED:
            left, right = self.of(first), self.of(last)
            if name == "mul":
                return self._product(left, right, node)
            if is_decided(left) and is_decided(right):
                return self.sums.call(name, left, right)
        if name == "not":
            return self.of(first) * -1 - 1
        if name == "abs":
            return self._extreme(subject, value := self.of(first), value * -1, 1)
        if name in ("lshift", "rshift") and isinstance(last, Constant) and 0 <= last.value < 63:
            if name == "lshift":
                return self.of(first) * (1 << last.value)
            return self._division(subject, "shr", first, last)
        return super()._operation(node, subject)

    def _product(self, left: Affine, right: Affine, node: Operation) -> Affine:
        if not (left.terms and right.terms) or (is_decided(left) and is_decided(right)):
            return self.sums.product(left, right)
        # Shared, so that a test of a product says something of the same product elsewhere.
        key = frozenset((left.key, right.key))
        if key not in self._known:
            self._known[key] = Affine({Unknown((left, right)): 1})
        return self._known[key]

    def _division(self, subject: Expression, name: str, first: Expression, last: Expression) -> Affine:
        form = super()._division(subject, name, first, last)
        if len(form.terms) < 2:
            return form
        # As a difference, a remainder would seem as large as its dividend until a search had been made.
        unknown, rest = new_unknown(subject)
        unknown.facts = [Fact(rest - form), Fact(form - rest)]
        return rest

    def relies_on(self, node: Bounded) -> bool:
        """Whether whatever uses it may take it to be in range."""
        return self._stops or node.trusted
