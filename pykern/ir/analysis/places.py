"""In SSA form: the elements that accesses touch, as sums of unknowns with all that is known of those there."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from pykern.ir import build, walk
from pykern.ir.analysis import intervals
from pykern.ir.analysis.affine import Affine, Fact, Unknown
from pykern.ir.analysis.bounds import Bounds
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.products import ProductForms, term
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Bounded,
    Constant,
    Expression,
    Feed,
    For,
    Kernel,
    Operation,
    Statement,
    Store,
    Variable,
)
from pykern.locks import cached_property

# Only so many are followed from one access, so that its cost does not grow with the kernel.
_MOST_UNKNOWNS = 48
_MOST_CONDITIONS = 12
_LINEAR = ("add", "sub", "mul", "neg")


@dataclass(eq=False)
class Place:
    """What holds for a work item as it makes an access."""

    # As written, so they may count from the end.
    indices: list[Affine]
    # Sums that are not negative, and sums that are zero.
    naturals: list[Affine] = field(default_factory=list)
    zeros: list[Affine] = field(default_factory=list)
    limits: dict[Unknown, tuple[float, float]] = field(default_factory=dict)


class Places(Bounds):
    """`of` has the place of each of the `accesses`. It marks arithmetic as exact, so give it a copy of the kernel."""

    def __init__(self, kernel: Kernel, accesses: Collection[Statement]) -> None:
        super().__init__(kernel)
        self._forms = self.forms = ProductForms(kernel)
        # A loop's counter as its start plus so many steps.
        self.counted: dict[Unknown, Affine | None] = {}
        self.of: dict[Statement, Place] = {}
        self._indexing = _mark_indices(Definitions(kernel.body), accesses)
        for statement in self.visit(kernel.body):
            if walk.holds(statement, (Operation, Bounded)):
                statement.operands = tuple(map(self._marked, statement.operands))
            if type(statement) is Assign:
                self.forms.define(statement.target, statement.operands[0])
            elif statement in accesses:
                assert isinstance(statement, Store | Atomic)
                self.of[statement] = self._place(statement)

    def _limits(self, unknown: Unknown) -> tuple[float, float]:
        low, high = super()._limits(unknown)
        if unknown.subject in self._indexing and (unwrapped := self._interval(unknown.subject).low) >= 0:
            return unwrapped, high
        return low, high

    def launch_limits(self, item: Expression) -> tuple[float, float]:
        return intervals.of_leaf(self._kernel, item)[:2]

    def _marked(self, value: Expression) -> Expression:
        if isinstance(value, Bounded):
            index = self._marked(value.operands[0])
            return index if self.interval(index).low >= 0 else value
        if not isinstance(value, Operation) or value.type.is_float:
            return value
        operands, name, exact = tuple(map(self._marked, value.operands)), value.name, value.exact
        if name in _LINEAR and not exact:
            exact = intervals.linear(name, [*map(self.range, operands)]).fits(value.type)
        elif name == "rshift" and 0 <= (count := self.range(operands[1])).low <= count.high < value.type.bits:
            name = "shr"
        is_same = (operands, name, exact) == (value.operands, value.name, value.exact)
        return value if is_same else Operation(value.type, operands, name, exact)

    def _place(self, access: Store | Atomic) -> Place:
        forms, buffer = self.forms, access.buffer
        self.interval(access.operands[0])  # which applies the conditions
        place = Place([forms.of(index) for index in access.operands[: len(buffer.shape)]])
        if (lanes := access.operands[-1].type.lanes) > buffer.element.lanes:
            place.limits[lane := Unknown(None)] = 0, lanes - 1
            place.indices[-1] += term(lane)
        for condition in self._conditions[-_MOST_CONDITIONS:]:
            for name, left, right in forms.relations(*condition):
                if name == "ne":
                    # It tells something only where one side cannot be the smaller, as in `i != 0`.
                    name, (left, right) = "lt", sorted((left, right), key=lambda side: self.range(side).high)
                    if not self.is_at_most(left, right):
                        continue
                gap = forms.of(right) - forms.of(left)
                (place.zeros if name == "eq" else place.naturals).append(gap - (name == "lt"))
        pending = [
            unknown for form in (*place.indices, *place.zeros, *place.naturals) for unknown in form.terms
        ]
        for unknown in pending:
            if unknown not in place.limits and len(place.limits) < _MOST_UNKNOWNS:
                place.limits[unknown] = self._limits(unknown)
                pending += forms.products.factors(unknown)
                pending += [each for form in self._describing(unknown, place) for each in form.terms]
        return place

    def _describing(self, unknown: Unknown, place: Place) -> list[Affine]:
        found = [form for fact in unknown.facts for form in (fact.natural, *fact.given)]
        found += [form for value, given in unknown.cases for form in (value, *given)]
        found += self.forms.divisions.get(unknown, ())
        if unknown not in self.counted:
            self.counted[unknown] = self._in_steps(unknown.subject) if unknown.subject else None
        if counted := self.counted[unknown]:
            found.append(counted)
        if (loop := self.forms.counters.get(unknown.subject)) and self.range(loop.operands[2]).low > 0:
            # The loop has run, so it is not empty.
            place.naturals.append(self.forms.of(loop.operands[1]) - self.forms.of(loop.operands[0]) - 1)
        return found

    @cached_property
    def _definitions(self) -> Definitions:
        return Definitions(self._kernel.body)

    def _in_steps(self, counter: Expression) -> Affine | None:
        forms, loop = self.forms, self.forms.counters.get(counter)
        ends = loop.operands[::2] if loop else self._induction(counter)
        if not ends:
            return None
        (start, step), trips = map(forms.of, ends), Unknown(None)
        trips.facts = [Fact(term(trips))]
        if not (distance := forms.times(step, term(trips))):
            return None
        if loop and not step.terms and step.constant > 0:
            trips.facts.append(Fact(forms.of(loop.operands[1]) - start - distance - 1))
        return start + distance

    def _induction(self, merge: Expression) -> tuple[Expression, ...] | None:
        """The start and step of a variable that a loop carries, if each trip adds one fixed amount or nothing."""
        sources = self._definitions.of.get(merge, ())  # type: ignore[call-overload]
        if merge in self.forms.arms or len(sources) < 2 or not isinstance(sources[0][0], Feed):
            return None
        (start,), *later = (operands for _, operands in sources)
        changes = {value for (value,) in later} - {merge}
        definitions = self._definitions.of.get(changes.pop(), ()) if len(changes) == 1 else ()
        if len(definitions) != 1 or type(definitions[0][0]) is not Assign:
            return None
        total = definitions[0][1][0]
        if not (
            isinstance(total, Operation) and total.name == "add" and total.exact and merge in total.operands
        ):
            return None
        step = total.operands[total.operands[0] is merge]
        return (start, step) if self.forms.is_fixed(Unknown(step)) else None


def _mark_indices(definitions: Definitions, accesses: Collection[Statement]) -> set[Expression]:
    """The sums and products that make up an index are exact: in Python one that overflowed would be out of range.

    Gives the variables that take part.
    """
    seen = set[Expression]()
    pending: list[Variable] = []

    def marked(value: Expression) -> Expression:
        if isinstance(value, Variable) and value not in seen:
            seen.add(value)
            pending.append(value)
        if isinstance(value, Bounded):
            return walk.with_operands(value, (marked(value.operands[0]), value.operands[1]))
        if not isinstance(value, Operation) or not value.type.is_signed or value.type.bits < 32:
            return value
        name, operands = value.name, value.operands
        if name == "lshift" and isinstance(count := operands[1], Constant) and 0 <= count.value < 31:
            name, operands = "mul", (operands[0], build.constant(1 << count.value, value.type))
        if name in (*_LINEAR, "min", "max"):
            return Operation(value.type, tuple(map(marked, operands)), name, True)
        return value

    for access in accesses:
        access.operands = tuple(map(marked, access.operands))
    for variable in pending:
        for statement, operands in definitions.of.get(variable, ()):
            if isinstance(statement, Assign | For):
                statement.operands = tuple(map(marked, statement.operands))
            else:
                for operand in operands:
                    marked(operand)
    return seen
