"""In SSA form: bounds on an integer that need nothing but a launch's grid, sizes and scalars to work out.

`bounds.py` proves what holds in every launch. This removes the ids, counters and data from a sum in the same way,
and keeps what is left: `i + 1` is at most `grid_x`, and at most `n` too where `i < n` has been tested.
"""

from __future__ import annotations

from pykern.ir.analysis import extents
from pykern.ir.analysis.affine import ZERO, Affine, Fact, Unknown
from pykern.ir.analysis.extents import Extent
from pykern.ir.analysis.launch_sums import Term, number, reach
from pykern.ir.analysis.paths import LINEAR, Path, Paths
from pykern.ir.nodes import Bounded, Constant, Expression, For, Operation, Swizzle, Variable, WorkItem
from pykern.ir.types import int64

# The steps that one search may take.
_EFFORT = 48
_DEEPEST = 24
_MOST_LEAVES = 16
# Beyond any value of 64 bits.
_FAR = 1 << 80
_ANYTHING = number(-_FAR), number(_FAR)
# A bound that passes this even in small launches says nothing.
_USELESS = 1 << 61


# The conditions that a search may use. With None there is no search: each unknown has the extent of its definition.
Facts = list[Fact] | None


class Limits:
    """Call `prepare` for each integer variable in the order of the statements. That keeps the recursion shallow."""

    def __init__(self, paths: Paths) -> None:
        self.paths, self.sums = paths, paths.sums
        # For unknowns and for vector variables: what their definitions show, and its range over all launches.
        self._plain: dict[Unknown | Expression, tuple[Affine, Affine, int, int]] = {}
        # For a loop's merge and a sign: sums, of which the merge times the sign is never below the least.
        self._floors: dict[tuple[Expression, int], list[Affine]] = {}
        # Those that are being worked out. What is found meanwhile is right but may not be the best, so it is not kept.
        self._open: set[tuple[Expression, int]] = set()
        self._provisional: dict[tuple[Expression, int], list[Affine]] = {}
        self._plain_so_far: dict[Unknown | Expression, tuple[Affine, Affine, int, int]] = {}
        self._effort = self._depth = 0

    def prepare(self, variable: Variable) -> None:
        self.range(variable, False)

    def range(self, value: Expression, before_wrapping: bool) -> tuple[int, int]:
        """Of every lane in every launch, with no search."""
        if not _is_sum(value, before_wrapping):
            extent = self._extent(value, None, before_wrapping)
            return reach(extent[0]).low, reach(extent[1]).high
        form = self.paths.of(value)
        low = high = form.constant
        for unknown, factor in form.terms.items():
            _, _, least, most = self._plain.get(unknown) or self._plainly(unknown)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return low, high

    def above(
        self, value: Expression, bound: Affine, sign: int, path: Path | None, before_wrapping: bool
    ) -> Affine:
        """The least by which any lane of `value` is above `bound`, or for a negative `sign` below it.

        With no `path` there is no search, which is quick and rough.
        """
        self._effort = _EFFORT
        if _is_sum(value, before_wrapping):
            goal = (self.paths.of(value) - bound) * sign
        else:
            facts = self.paths.facts(path) if path else None
            goal = (self._extent(value, facts, before_wrapping)[sign < 0] - bound) * sign
        if path is None:
            return self._roughly(goal)
        key = frozenset(goal.terms.items())
        if key not in path.known:
            found = self._least(Affine(goal.terms), self.paths.facts(path))
            path.known[key] = (
                self.sums.largest(found, self._roughly(Affine(goal.terms))) if self._effort <= 0 else found
            )
        return path.known[key] + goal.constant

    def _extent(self, value: Expression, facts: Facts, before_wrapping: bool) -> Extent:
        return self._unwrapped(value, facts) if before_wrapping else self._of_value(value, facts)

    # Sums.

    def _least(self, goal: Affine, facts: Facts) -> Affine:
        newest = None
        for unknown in goal.terms:
            if type(unknown) is not Term and (newest is None or unknown.rank > newest.rank):
                newest = unknown
        if newest is None:
            return goal
        if facts is None or self._effort <= 0:
            return self._roughly(goal)
        self._effort -= 1
        return self._without(newest, goal, facts)

    def _without(self, unknown: Unknown, goal: Affine, facts: list[Fact]) -> Affine:
        """The best of the bounds that come from removing `unknown` in each way."""
        sums, factor, subject = self.sums, goal.terms[unknown], unknown.subject
        sign, rest = 1 if factor > 0 else -1, goal.plus(Affine({unknown: 1}), -factor)
        found, is_settled = list[Affine](), False
        # The latest test is the likeliest to be about this very sum.
        for at in range(len(facts) - 1, -1, -1):
            if self._effort > 0 and facts[at].natural.terms.get(unknown, 0) * sign > 0:
                found += self._by_fact(facts[at], unknown, goal, rest, facts[:at] + facts[at + 1 :])[0]
        for fact in unknown.facts:
            if fact.natural.terms[unknown] * sign > 0:
                bound, is_certain = self._by_fact(fact, unknown, goal, rest, facts)
                found, is_settled = found + bound, is_settled or is_certain
        if unknown.cases and (not is_settled or isinstance(subject, Bounded)):
            cases = [
                self._least(rest.plus(value, factor), [*facts, *map(Fact, then)])
                for value, then in unknown.cases
            ]
            found.append(sums.smallest(*cases))
        elif subject in self.paths.carried:
            floors = self._floors_of(subject, sign)
            found.append(
                sums.smallest(*(self._least(rest.plus(floor, abs(factor)), facts) for floor in floors))
            )
        elif not is_settled:
            found.append(self._least(rest, facts).plus(self._of_unknown(unknown, facts)[factor < 0], factor))
        return sums.largest(*found) if found[1:] else found[0]

    def _by_fact(
        self, fact: Fact, unknown: Unknown, goal: Affine, rest: Affine, facts: Facts
    ) -> tuple[list[Affine], bool]:
        """The bounds that `fact` gives, and whether they hold in every launch."""
        sums, natural, factor = self.sums, fact.natural, abs(goal.terms[unknown])
        given = sums.smallest(*(self._least(each, facts) for each in fact.given)) if fact.given else ZERO
        low, high, _, _ = reach(given)
        if high < 0:
            return [], False
        own = abs(natural.terms[unknown])
        if own == 1:
            found = [self._least(goal.plus(natural, -factor), facts)]
        else:
            found = [sums.floor(self._least((goal * own).plus(natural, -factor), facts) + (own - 1), own)]
            if factor > 1 and facts is not None:
                # The unknown is whole, which is lost where its own factor is multiplied out.
                others = natural.plus(Affine({unknown: 1}), -natural.terms[unknown])
                least = sums.floor(self._least(others * -1, facts) + (own - 1), own)
                found.append(self._least(rest, facts).plus(least, factor))
        if low >= 0:
            return found, True
        # The goal may be a multiple of the caller's, who then divides.
        lowest = goal.constant - _FAR * sum(map(abs, goal.terms.values()))
        return [sums.when(given, sums.largest(*found), number(lowest))], False

    def _roughly(self, goal: Affine) -> Affine:
        result = number(goal.constant)
        for unknown, factor in goal.terms.items():
            low, high, _, _ = self._plain.get(unknown) or self._plainly(unknown)
            end = low if factor > 0 else high
            result = result.plus(end, factor) if end.terms else result + end.constant * factor
        return result

    # Extents.

    def _plainly(self, key: Unknown | Expression) -> tuple[Affine, Affine, int, int]:
        if key in self._plain_so_far:
            return self._plain_so_far[key]
        subject = key.subject if isinstance(key, Unknown) else key
        if type(key) is Term:
            low = high = Affine({key: 1})
        elif self._depth > _DEEPEST:
            low, high = extents.whole(subject.type) if isinstance(subject, Expression) else _ANYTHING
        else:
            self._depth += 1
            low, high = (
                self._of_unknown(key, None) if isinstance(key, Unknown) else self._of_variable(key, None)
            )
            self._depth -= 1
        found = low, high, reach(low).low, reach(high).high
        (self._plain_so_far if self._open else self._plain)[key] = found
        return found

    def _of_form(self, form: Affine, facts: Facts) -> Extent:
        return self._least(form, facts), self._least(form * -1, facts) * -1

    def _of_unknown(self, unknown: Unknown, facts: Facts) -> Extent:
        subject = unknown.subject
        if isinstance(subject, tuple):
            return extents.product(self.sums, *(self._of_form(factor, facts) for factor in subject))
        if isinstance(subject, WorkItem):
            return self.paths.extent_of_id(subject)
        if subject in self.paths.carried:
            low, high = (
                self.sums.smallest(*map(self._roughly, self._floors_of(subject, sign))) for sign in (1, -1)
            )
            return extents.held((low, high * -1), subject.type)
        if isinstance(subject, Variable):
            return self._of_variable(subject, facts)
        if subject is not None:
            return self._of_node(subject, facts)
        ends = []
        for sign in (1, -1):
            goal, bounds = Affine({unknown: sign}), [_ANYTHING[0]]
            for fact in unknown.facts:
                if fact.natural.terms[unknown] * sign > 0:
                    found, is_certain = self._by_fact(fact, unknown, goal, ZERO, None)
                    bounds = found if is_certain else bounds + found
            ends.append(self.sums.largest(*bounds) * sign)
        return ends[0], ends[1]

    def _of_value(self, value: Expression, facts: Facts) -> Extent:
        if not value.type.is_integer:
            return extents.whole(value.type)
        if value.type.lanes == 1:
            return self._of_form(self.paths.of(value), facts)
        if isinstance(value, Variable):
            return (self._plain.get(value) or self._plainly(value))[:2]
        return self._of_node(value, facts)

    def _of_variable(self, variable: Expression, facts: Facts) -> Extent:
        paths, sums = self.paths, self.sums
        if (value := paths.values.get(variable)) is not None:
            return self._of_node(value, facts) if value.operands else self._of_value(value, facts)
        if arms := paths.arms.get(variable):
            return extents.union(sums, [self._of_value(value, facts) for value, _ in arms])
        if loop := paths.counters.get(variable):
            return extents.union(sums, [self._of_value(end, facts) for end in loop.operands[:2]])
        if collective := paths.collectives.get(variable):
            # Other work items may have come by other conditions.
            extent = self._of_value(collective.operands[0], None)
            count = number(paths.group_size if collective.name == "sum" else 1)
            least, most = extents.product(sums, extent, (number(1), count))
            room = sums.smallest(least - variable.type.minimum, most * -1 + variable.type.maximum)
            low, high = extents.whole(variable.type)
            return sums.when(room, least, low), sums.when(room, most, high)
        return extents.whole(variable.type)

    def _of_node(self, node: Expression, facts: Facts) -> Extent:
        extent = self._unwrapped(node, facts)
        return extents.wrapped(self.sums, node, extent) if isinstance(node, Operation) else extent

    def _unwrapped(self, node: Expression, facts: Facts) -> Extent:
        if isinstance(node, Constant):
            return number(node.value), number(node.value)
        if isinstance(node, Swizzle):
            return self._of_value(node.operands[0], facts)
        if isinstance(node, Variable):
            return self._of_value(node, facts)
        if isinstance(node, Bounded):
            (low, high), (_, length) = (self._of_value(operand, facts) for operand in node.operands)
            if self.paths.relies_on(node):
                return ZERO, length - node.width
            return low, self.sums.largest(high, length)
        if not isinstance(node, Operation):
            return extents.whole(node.type)
        if node.operands[-1].type.is_float:
            return extents.truncated(node, self.paths.floats)
        operands = node.operands[node.name in ("select", "where") :]
        return extents.of_operation(self.sums, node, [self._of_value(operand, facts) for operand in operands])

    # Loops.

    def _floors_of(self, merge: Expression, sign: int) -> list[Affine]:
        key = merge, sign
        if found := self._floors.get(key) or self._provisional.get(key):
            return found
        anything = [extents.whole(merge.type)[sign < 0] * sign]
        if key in self._open or len(self._open) > 3:
            return anything
        effort, self._effort = self._effort, self._effort if self._open else 2 * _EFFORT
        self._open.add(key)
        try:
            found = (sign > 0 and self._if_natural(merge)) or self._by_induction(merge, sign, []) or anything
        finally:
            self._open.remove(key)
        if self._open:
            self._provisional[key] = found
        else:
            self._floors[key], self._provisional, self._effort = found, {}, effort
            self._plain_so_far = {}
        return found

    def _if_natural(self, merge: Expression) -> list[Affine] | None:
        """As for a stride that doubles or halves, which stays natural only because it was."""
        if reach(self._roughly(self.paths.of(self.paths.carried[merge][1]))).low < 0:
            return None
        found = self._by_induction(merge, 1, [Fact(self.paths.of(merge))])
        return found if found and all(reach(self._roughly(floor)).low >= 0 for floor in found) else None

    def _by_induction(self, merge: Expression, sign: int, supposed: list[Fact]) -> list[Affine] | None:
        """Each trip leaves the merge no lower, or at a value that has a bound, or lower by a bounded step."""
        loop, first, feeds = self.paths.carried[merge]
        own, floors, step = self.paths.of(merge) * sign, [self.paths.of(first) * sign], ZERO
        for value, path in feeds:
            for form, facts in self._leaves(
                self.paths.of(value) * sign, [*self.paths.facts(path), *supposed], merge
            ):
                change = self._least(form - own, facts)
                if reach(change).low >= 0:
                    continue
                floor = self._least(form, facts)
                is_counted = isinstance(loop, For) and reach(change).small_low > -_USELESS
                if reach(floor).small_low > -_USELESS:
                    floors.append(floor)
                elif is_counted:
                    step = self.sums.smallest(step, change)
                elif reach(change).small_low >= 0:
                    # As in `while k < n: k += step`, where the launch decides the sign.
                    floors.append(self.sums.when(change, number(_FAR), number(-_FAR)))
                else:
                    return None
        drift = (
            self.sums.product(step, self._trips(loop)) if isinstance(loop, For) and step is not ZERO else ZERO
        )
        return [floor + drift for floor in floors]

    def _leaves(self, form: Affine, facts: list[Fact], merge: Expression) -> list[tuple[Affine, list[Fact]]]:
        """Sums of which `form` is never below the least, with the branches and the inner loops taken apart."""
        leaves, pending, start = [], [(form, facts)], next(iter(self.paths.of(merge).terms))
        for form, facts in pending:
            options: list[tuple[Affine, list[Fact]]] = []
            for unknown, factor in form.terms.items() if len(pending) < _MOST_LEAVES else ():
                rest, subject = form.plus(Affine({unknown: 1}), -factor), unknown.subject
                if unknown.cases and not isinstance(subject, Bounded):
                    options = [
                        (rest.plus(value, factor), [*facts, *map(Fact, then)])
                        for value, then in unknown.cases
                    ]
                elif unknown is not start and self.paths.is_within(subject, merge):
                    floors = self._floors_of(subject, 1 if factor > 0 else -1)
                    options = [(rest.plus(floor, abs(factor)), facts) for floor in floors]
                if options:
                    break
            pending += options
            leaves += [] if options else [(form, facts)]
        return leaves

    def _trips(self, loop: For) -> Affine:
        start, stop, step = map(self.paths.of, loop.operands)
        facts, size = (
            self.paths.facts(self.paths.before[loop]),
            1 if step.terms else max(abs(step.constant), 1),
        )
        distances = [start - stop, stop - start]
        if not step.terms:
            distances = [distances[step.constant < 0]]
        longest = self.sums.smallest(*(self._least(distance, facts) for distance in distances))
        return self.sums.largest(self.sums.floor(longest, size) * -1, ZERO)


def _is_sum(value: Expression, before_wrapping: bool) -> bool:
    if before_wrapping:
        return value.type is int64 and value.name in LINEAR  # type: ignore[attr-defined]
    return value.type.lanes == 1 and value.type.is_integer
