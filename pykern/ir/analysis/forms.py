"""In SSA form: each scalar integer as an `Affine` sum, over unknowns that carry what their definitions say.

Only arithmetic that is marked exact is taken apart, since the rest may wrap.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pykern.ir import walk
from pykern.ir.analysis.affine import ZERO, Affine, Fact, Unknown
from pykern.ir.nodes import Constant, Expression, For, Kernel, Operation, Parameter, Variable, WorkItem

# A test, and whether it holds.
Condition = tuple[Expression, bool]
# A comparison that holds: "lt", "le", "eq" or "ne", and its operands.
Relation = tuple[str, Expression, Expression]

_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MIRRORED = {"gt": "lt", "ge": "le"}
# A variable with more terms is an unknown itself, and a test is followed no further, so that cost stays linear.
_MOST_TERMS = 8
_MOST_TESTS = 32


def relation(test: Operation, holds: bool) -> Relation:
    name, (left, right) = test.name if holds else _NEGATED[test.name], test.operands
    return (_MIRRORED[name], right, left) if name in _MIRRORED else (name, left, right)


def compares_integers(test: Expression) -> bool:
    return isinstance(test, Operation) and test.name in _NEGATED and test.operands[0].type.is_integer


class Forms:
    """Its owner fills in the definitions as it meets them. Sums are worked out only when they are asked for."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.values: dict[Expression, Expression] = {}
        self.counters: dict[Expression, For] = {}
        # For the merges of an `If`: each arm's value, and the conditions under which the arm gives it.
        self.arms: dict[Expression, list[tuple[Expression, Sequence[Condition]]]] = {}
        self._known: dict[Hashable, Affine] = {}

    def relations(self, test: Expression, holds: bool) -> list[Relation]:
        """The comparisons of integers that follow from the outcome of a scalar test."""
        found, pending = [], [(test, holds)]
        for count, (part, outcome) in enumerate(pending):
            if count > _MOST_TESTS:
                break
            if part in self.values:
                pending.append((self.values[part], outcome))
            elif isinstance(part, Operation):
                if part.name == "not":
                    pending.append((part.operands[0], not outcome))
                elif part.name in (("logical_and", "and") if outcome else ("logical_or", "or")):
                    pending += [(operand, outcome) for operand in part.operands]
                elif compares_integers(part):
                    found.append(relation(part, outcome))
        return found

    def naturals(self, test: Expression, holds: bool) -> list[Affine]:
        """The sums that the outcome of a test shows not to be negative."""
        found = []
        for name, left, right in self.relations(test, holds):
            if name != "ne":
                gap = self.of(right) - self.of(left)
                found += [gap, gap * -1] if name == "eq" else [gap - (name == "lt")]
        return found

    def of(self, value: Expression) -> Affine:
        if isinstance(value, Constant):
            return Affine({}, value.value)
        if isinstance(value, Operation):
            return self._operation(value, value)
        if isinstance(value, WorkItem):
            return self._id(value.name, value.axis)
        if isinstance(value, Parameter):
            return self._known.get(value.source) or self._known.setdefault(
                value.source, new_unknown(value)[1]
            )
        if isinstance(value, Variable):
            return self._known.get(value) or self._variable(value)
        return new_unknown(value)[1]  # two reads of one place may differ

    def _variable(self, wanted: Expression) -> Affine:
        """With a stack of its own, as a chain of assignments can be longer than Python's."""
        pending, opened = [wanted], set()
        while pending:
            variable = pending[-1]
            if variable in self._known:
                pending.pop()
            elif variable in opened:
                is_whole = variable.type.is_integer and variable.type.lanes == 1
                self._known[variable] = self._defined(variable) if is_whole else ZERO
            else:
                opened.add(variable)
                pending += [
                    part
                    for part in walk.subexpressions(self._sources(variable))
                    if part not in opened and (part in self.values or part in self.arms)
                ]
        return self._known[wanted]

    def _sources(self, variable: Expression) -> list[Expression]:
        if variable in self.values:
            return [self.values[variable]]
        arms = self.arms.get(variable, ())
        return [part for value, conditions in arms for part in (value, *(test for test, _ in conditions))]

    def _defined(self, variable: Expression) -> Affine:
        if value := self.values.get(variable):
            if isinstance(value, Operation):
                form = self._operation(value, variable)
                return form if len(form.terms) <= _MOST_TERMS else new_unknown(variable)[1]
            return new_unknown(variable)[1] if value.operands else self.of(value)
        if loop := self.counters.get(variable):
            start, stop, step = map(self.of, loop.operands)
            unknown, counter = new_unknown(variable)
            up, down = [step - 1], [step * -1 - 1]
            unknown.facts = [
                *(Fact(natural, up) for natural in (counter - start, stop - counter - 1)),
                *(Fact(natural, down) for natural in (start - counter, counter - stop - 1)),
            ]
            return counter
        return self._one_of(variable, self.arms.get(variable, ()))

    def _one_of(self, subject: Expression, arms: Sequence[tuple[Expression, Sequence[Condition]]]) -> Affine:
        cases = [
            (self.of(value), [natural for condition in conditions for natural in self.naturals(*condition)])
            for value, conditions in arms
        ]
        unknown, form = new_unknown(subject)
        unknown.cases = cases
        return form

    def _id(self, name: str, axis: int) -> Affine:
        """A launch runs no item beyond its grid, and a fixed group divides the grid."""
        if known := self._known.get((name, axis)):
            return known
        group = self._kernel.group
        if name == "global_id" and group:
            form = self._id("local_id", axis).plus(self._id("group_id", axis), group[axis])
        else:
            step = {"global_id": 1, "group_id": group[axis] if group else 0}.get(name)
            grid = self._id("grid_size", axis) if step else ZERO
            unknown, form = new_unknown(WorkItem(self._kernel.index, (), name, axis))
            unknown.facts = [Fact(grid.plus(form + 1, -step))] if step else ()
        self._known[name, axis] = form
        return form

    def _operation(self, node: Operation, subject: Expression) -> Affine:
        name, type, first, last = node.name, node.type, node.operands[0], node.operands[-1]
        if name == "select":
            return self._one_of(subject, [(node.operands[1], [(first, True)]), (last, [(first, False)])])
        if name == "cast" and first.type.is_integer:
            widens = type.minimum <= first.type.minimum and first.type.maximum <= type.maximum
            return self.of(first) if widens else new_unknown(subject)[1]
        if node.exact and name in ("add", "sub", "neg"):
            return (ZERO if name == "neg" else self.of(first)).plus(self.of(last), 1 if name == "add" else -1)
        if node.exact and name == "mul":
            left, right = self.of(first), self.of(last)
            if not (left.terms and right.terms):
                return left * right.constant if left.terms else right * left.constant
        elif name in ("min", "max"):
            return self._extreme(subject, self.of(first), self.of(last), 1 if name == "max" else -1)
        elif name in ("floordiv", "mod", "quotient", "remainder", "shr", "and"):
            return self._division(subject, name, first, last)
        return new_unknown(subject)[1]

    def _extreme(self, subject: Expression, left: Affine, right: Affine, sign: int) -> Affine:
        unknown, form = new_unknown(subject)
        unknown.facts = [Fact((form - side) * sign) for side in (left, right)]
        unknown.cases = [(left, [(left - right) * sign]), (right, [(right - left) * sign])]
        return form

    def _division(self, subject: Expression, name: str, first: Expression, last: Expression) -> Affine:
        is_rest, size = name in ("mod", "remainder", "and"), last.value if isinstance(last, Constant) else 0
        if name == "shr":
            size = 1 << size if isinstance(last, Constant) and 0 <= size < first.type.bits else 0
        elif name == "and":
            size = size + 1 if isinstance(last, Constant) and size >= 0 and not size & (size + 1) else 0
        if size < 1 and name in ("shr", "and"):
            return new_unknown(subject)[1]
        dividend = self.of(first)
        # C's division is Python's only for a dividend that is not negative.
        given = [dividend] if name in ("quotient", "remainder") else []
        if size < 1:
            divisor = self.of(last)
            unknown, form = new_unknown(subject)
            unknown.facts = [Fact(dividend - form, [dividend, divisor - 1])]
            unknown.facts += [
                Fact(divisor - form - 1, [divisor - 1]),
                Fact(form, [*given, divisor - 1]),
            ] * is_rest
            return form
        key = dividend.key, size, bool(given)
        if key not in self._known:
            # Every such division shares it, so no one expression's limits are its own.
            unknown, quotient = new_unknown(None)
            rest = dividend.plus(quotient, -size)
            unknown.facts = [Fact(rest, given), Fact(rest * -1 + (size - 1))]
            self._known[key] = quotient
        return dividend.plus(self._known[key], -size) if is_rest else self._known[key]


def new_unknown(subject: Expression | None) -> tuple[Unknown, Affine]:
    unknown = Unknown(subject)
    return unknown, Affine({unknown: 1})
