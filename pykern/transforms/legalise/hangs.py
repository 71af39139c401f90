"""In SSA form: ends the loops that a fault could keep running, on a target that cannot stop a launch.

A work item that goes on after its fault computes with zeros, and past its failed assertions. One that stops may
hold a lock. And a kernel that is queued behind a fault reads what was never written. So a loop that any of these
could prolong looks at the record every so often. It may then be left with its condition still true.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from pykern.ir import build, walk
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.analysis.effects import is_joint
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.faults import RECORD
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Block,
    Break,
    Buffer,
    Check,
    Constant,
    Expression,
    Feed,
    For,
    If,
    Kernel,
    Load,
    MatrixInstruction,
    Operation,
    Parameter,
    Return,
    Statement,
    Store,
    Variable,
    While,
    WorkItem,
)
from pykern.ir.types import int32, uint32
from pykern.locks import cached_property
from pykern.transforms.ssa import into_ssa

_TRIPS_BETWEEN_LOOKS = 1024
# A loop that counts to a larger constant may be meant to end some other way.
_SHORT = 1 << 24
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_FIRST = build.constant(0, int32)


def end_loops_at_faults(kernel: Kernel) -> None:
    if walk.only(walk.statements(kernel.body), For, While):
        _Loops(kernel).rewrite()


class _Loops:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.definitions = kernel, Definitions(kernel.body)
        statements = self.definitions.statements
        self.checks = walk.only(statements, Check)
        self.positions = {statement: at for at, statement in enumerate(statements)}
        self.loops: list[For | While] = walk.only(statements, For, While)
        self.inside = {loop: walk.statements(loop.body) for loop in self.loops}
        self.outermost = {
            statement: loop for loop in reversed(self.loops) for statement in (loop, *self.inside[loop])
        }
        self.last_joint = max((at for at, item in enumerate(statements) if is_joint(item)), default=-1)

    def rewrite(self) -> None:
        body = self.kernel.body
        if all(check.stops for check in self.checks):
            watched = [loop for loop in self.loops if self._may_wait(loop)]
            if any(map(self._trusts_memory, self.loops)):
                earlier = build.apply("ne", Load(uint32, (_FIRST,), RECORD), 0)
                body.insert(0, If((earlier,), [Return(())], [], span=self.kernel.span))
        else:
            watched = [loop for loop in self.loops if self._may_run_on(loop)]
        if not watched:
            return
        # Once a fault is seen the counter stays high, so that each further loop ends at once.
        counters = {False: build.variable("trips", int32), True: build.variable("group_trips", int32)}
        flag = Buffer("has_faulted", uint32, "local", (build.constant(1, int32),), span=self.kernel.span)
        for loop, together in [(loop, self._ends_together(loop)) for loop in watched]:
            trips, found = counters[together], build.variable("fault", uint32)
            look: Block = [Atomic((_FIRST, build.constant(0, uint32)), found, "or", RECORD)]
            seen: Expression = found
            if together:
                assert self.kernel.group
                is_first = build.apply("eq", build.linear_local_id(self.kernel.group, self.kernel.index), 0)
                tell = If((is_first,), [*look, Store((_FIRST, found), flag)], [])
                look, seen = [Barrier((), False), tell, Barrier((), False)], Load(uint32, (_FIRST,), flag)
            leave = Return(()) if self._can_return(loop, together) else Break(())
            look += [If((build.apply("ne", seen, 0),), [leave], []), Assign((_FIRST,), trips)]
            count = Assign((build.add(trips, 1),), trips)
            test = If((build.apply("ge", trips, _TRIPS_BETWEEN_LOOKS),), look, [])
            for statement in walk.statements([test, count]):
                statement.span = loop.span
            loop.body[:0] = test, count
        body[:0] = [Assign((_FIRST,), trips, span=self.kernel.span) for trips in counters.values()]
        into_ssa(self.kernel)

    # Which loops.

    def _may_wait(self, loop: For | While) -> bool:
        return walk.any_is(self.inside[loop], Atomic) and not self._is_counted(loop)

    def _trusts_memory(self, loop: For | While) -> bool:
        """Whether nonsense in an array could keep it going. A range ends at the first check that it fails."""
        if self._is_counted(loop):
            return not walk.any_is(self.inside[loop], Check) and _reads_memory(self._sources([loop]))
        return bool(walk.found_in(self.kernel.body, *walk.READS))

    def _may_run_on(self, loop: For | While) -> bool:
        if not self._is_counted(loop):
            return True
        outermost = self.outermost[loop]
        if self.positions[self.checks[0]] > self.positions[outermost] + len(self.inside[outermost]):
            return False
        sources = self._sources([loop])
        if _reads_memory(sources):
            return True
        arguments = _arguments(sources)
        if walk.any_is(self.inside[loop], Check) and not walk.any_is(self.inside[loop], MatrixInstruction):
            numbers = [part for part in walk.only(sources, Constant) if part.type.is_integer]
            return bool(arguments) or any(abs(number.value) > _SHORT for number in numbers)
        # As in `assert n < 100`.
        return not arguments.isdisjoint(_arguments(self._sources(self.checks)))

    def _sources(self, statements: Iterable[Statement]) -> list[Statement | Expression]:
        """All that their operands are computed from. For a `While` that counts, only the test of its counter."""
        roots = [
            operand
            for item in statements
            for operand in (self._counts(item) if isinstance(item, While) else item.operands)
        ]
        found: list[Statement | Expression] = [*walk.subexpressions(roots)]
        for variable in self.definitions.behind(walk.variables_in(roots)):
            for statement, operands in self.definitions.of.get(variable, ()):
                found += statement, *walk.subexpressions(operands)
        return found

    def _is_counted(self, loop: For | While) -> bool:
        return isinstance(loop, For) or bool(self._counts(loop))

    def _counts(self, loop: While) -> list[Expression]:
        """The first term of its condition that compares a fixed bound with a counter which nears it on every trip."""
        terms, changing = [*loop.operands], walk.assigned_in(loop.body)
        for term in terms:
            if isinstance(term, Operation) and term.name == "logical_and":
                terms += term.operands
            elif isinstance(term, Operation) and term.name in _MIRRORED and term.operands[0].type.is_integer:
                left, right = term.operands
                for name, counter, bound in ((term.name, left, right), (_MIRRORED[term.name], right, left)):
                    is_fixed = changing.isdisjoint(walk.variables_in([bound])) and not walk.reads_memory(
                        bound
                    )
                    if is_fixed and self._nears(loop, _uncast(counter), name, bound):
                        return [term]
        return []

    def _nears(self, loop: While, counter: Expression, relation: str, bound: Expression) -> bool:
        inside = self.inside[loop]
        feeds = self.definitions.of.get(counter, []) if isinstance(counter, Variable) else []
        leaving = {feed for feed, following in pairwise(inside) if isinstance(following, Break)}
        starts = [self._value(values[0]) for feed, values in feeds if feed not in inside]
        steps = [self._value(values[0]) for feed, values in feeds if feed in inside and feed not in leaving]

        def is_nearer(step: Expression) -> bool:
            if not isinstance(step, Operation) or len(step.operands) != 2:
                return False
            old, amount = _uncast(step.operands[0]), self._value(step.operands[1])
            if old is not counter or not _is_positive(amount):
                return False
            if step.name in ("add", "sub"):
                return (step.name == "add") == (relation in ("lt", "le"))
            if not (step.name in ("shl", "shr", "lshift", "rshift") or _is_positive(amount, 2)):
                return False
            if relation in ("lt", "le"):
                return step.name in ("mul", "shl", "lshift") and all(map(_is_positive, starts))
            is_above_zero = _is_positive(self._value(bound), int(relation == "ge"))
            return step.name in ("quotient", "floordiv", "shr", "rshift") and is_above_zero

        return bool(steps) and all(map(is_nearer, steps))

    def _value(self, value: Expression) -> Expression:
        """What it was assigned, casts aside."""
        while isinstance(value := _uncast(value), Variable):
            sources = self.definitions.of.get(value, ())
            if len(sources) != 1 or not isinstance(sources[0][0], Assign):
                break
            value = sources[0][1][0]
        return value

    # How each ends.

    def _precedes_joint(self, loop: For | While) -> bool:
        return self.positions[self.outermost[loop]] < self.last_joint

    def _can_return(self, loop: For | While, together: bool) -> bool:
        """Copies and products that are under way are waited for after their loop."""
        if together:
            return not walk.any_is(self.definitions.statements, MatrixInstruction)
        return not self._precedes_joint(loop)

    def _ends_together(self, loop: For | While) -> bool:
        """Whether the group could fall out of step if one item left alone."""
        inside = self.inside[loop]
        if any(map(is_joint, inside)):
            return True
        if not self._precedes_joint(loop) or not inside or inside[0] in self._group.divergence:
            return False
        if any(
            isinstance(item, Return) or (isinstance(item, Store) and item.buffer.space == "private")
            for item in inside
        ):
            return True
        own = {loop, *inside}
        return any(
            merge not in self._group.variables and not own.issuperset(self.definitions.uses.get(merge, ()))
            for feed in walk.only(inside, Feed)
            for merge in feed.targets
        )

    @cached_property
    def _group(self) -> Dependence:
        return within_group(self.kernel)


def _uncast(value: Expression) -> Expression:
    while isinstance(value, Operation) and value.name == "cast" and value.operands[0].type.is_integer:
        if min(value.type.bits, value.operands[0].type.bits) < 32:
            break
        value = value.operands[0]
    return value


def _is_positive(value: Expression, least: int = 1) -> bool:
    if isinstance(value, WorkItem):
        return value.name == "grid_size" and least <= 1
    return isinstance(value, Constant) and value.value >= least


def _reads_memory(sources: list[Statement | Expression]) -> bool:
    return walk.any_is(sources, (*walk.READS, Atomic))


def _arguments(sources: list[Statement | Expression]) -> set[object]:
    return {item.source for item in walk.only(sources, Parameter) if item.source.field == "value"}
