"""In SSA form: takes checks out of counted loops, since a loop that may stop at any trip cannot overlap its loads.

A check of an index that moves with the counter is made before the loop, for the first trip and the last. On a GPU,
one that depends on what the loop reads is made after it: the trips in between skip what it guards.
"""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Block,
    Check,
    Constant,
    Expression,
    Feed,
    For,
    If,
    Jump,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    Variable,
    While,
)
from pykern.ir.types import bool_, holds, int64
from pykern.targets.description import Target
from pykern.transforms.ssa import into_ssa


def move_checks_from_loops(kernel: Kernel, target: Target) -> None:
    """Every check in the kernel stops its work item."""
    if _rewrite(kernel.body, target.device.is_gpu and not target.stops_at_faults):
        into_ssa(kernel)


def _rewrite(block: Block, may_defer: bool) -> bool:
    result: Block = []
    has_changed = False
    for statement in block:
        for inner in statement.blocks:
            has_changed |= _rewrite(inner, may_defer)
        before: Block = []
        after: Block = []
        if isinstance(statement, For) and walk.only(statement.body, Check):
            loop = _Loop(statement)
            before = loop.hoist()
            if may_defer and loop.can_defer():
                starts, after = loop.defer()
                before += starts
        at = len(result) - bool(result and isinstance(result[-1], Feed))
        result[at:] = [*before, *result[at:], statement, *after]
        has_changed |= bool(before)
    block[:] = result
    return has_changed


class _Loop:
    def __init__(self, loop: For) -> None:
        self.loop, self.inside = loop, walk.statements(loop.body)
        self.assigned = walk.assigned_in(loop.body)
        self.values: dict[Expression, Expression] = {
            item.target: item.operands[0] for item in loop.body if isinstance(item, Assign)
        }

    def _behind(self, roots: tuple[Expression, ...]) -> list[Expression]:
        """All that they are computed from in one trip."""
        found, seen = walk.subexpressions(roots), set()
        for part in found:
            if part in self.values and part not in seen:
                seen.add(part)
                found += walk.subexpressions((self.values[part],))
        return found

    def _is_carried(self, part: Expression) -> bool:
        return part in self.assigned and part not in self.values

    def _is_fixed(self, value: Expression) -> bool:
        return not any(
            part is self.loop.target or isinstance(part, walk.READS) or self._is_carried(part)
            for part in self._behind((value,))
        )

    def _is_linear(self, value: Expression) -> bool:
        """In the counter."""
        while value in self.values:
            value = self.values[value]
        if value is self.loop.target or self._is_fixed(value):
            return True
        if not isinstance(value, Operation):
            return False
        if value.name == "cast":
            return holds(value.type, value.operands[0].type) and self._is_linear(value.operands[0])
        is_sum = value.name in ("add", "sub", "neg") or (
            value.name == "mul" and any(map(self._is_fixed, value.operands))
        )
        return value.exact and is_sum and all(map(self._is_linear, value.operands))

    # Before the loop.

    def hoist(self) -> Block:
        loop, (start, stop, step) = self.loop, self.loop.operands
        if not isinstance(step, Constant) or not step.value or walk.only(self.inside, Jump, While):
            return []
        if abs(step.value) > 1 and step.type is int64:
            return []
        checks = [
            check
            for check in walk.only(loop.body, Check)
            if check.is_of_range and self._is_linear(check.operands[1]) and self._is_fixed(check.operands[2])
        ]
        if not checks:
            return []
        sign = 1 if step.value > 0 else -1
        last = build.subtract(stop, sign)
        if step.value != sign:
            first, end = (build.cast(side, int64) for side in (start, last))
            beyond = build.apply("remainder", build.subtract(end, first), step.value)
            last = build.cast(build.subtract(end, beyond), step.type)
        needed = set(self._behind(tuple(operand for check in checks for operand in check.operands)))
        named = [item for item in walk.only(loop.body, Assign) if item.target in needed]
        # What is the same on every trip leaves with its check, as the row of `x[row, k]` does.
        fixed = [item for item in named if self._is_fixed(item.target) and not self._divides(item.target)]
        slice: Block = [item for item in loop.body if item in checks or (item in named and item not in fixed)]
        loop.body[:] = [item for item in loop.body if item not in checks and item not in fixed]
        ends = (start,) if all(self._is_fixed(check.operands[1]) for check in checks) else (start, last)
        trips = [statement for counter in ends for statement in self._trip(slice, counter)]
        return [
            *fixed,
            If((build.apply("lt" if sign > 0 else "gt", start, stop),), trips, [], span=loop.span),
        ]

    def _divides(self, value: Expression) -> bool:
        """A loop that does not run may have a divisor of zero."""
        return any(getattr(part, "name", "") in ("quotient", "remainder") for part in self._behind((value,)))

    def _trip(self, slice: Block, counter: Expression) -> Block:
        copies: Block = [Assign((counter,), self.loop.target, span=self.loop.span), *walk.clone(slice)]
        names: dict[Variable, Variable] = {}
        for statement in copies:
            walk.rename(statement, names)
            if isinstance(statement, Assign):
                names[statement.target] = statement.target = build.variable(
                    statement.target.name, statement.target.type
                )
        return copies

    # After it.

    def can_defer(self) -> bool:
        """Nothing that a skipped load leads to may reach an address, and the loop must not be meant to end at a check."""
        body, checks = self.loop.body, walk.only(self.loop.body, Check)
        is_straight = all(isinstance(item, Assign | Store | Check | Feed) for item in body)
        if not checks or not is_straight or self.loop.target.type is int64:
            return False
        parts = walk.expressions(body)
        accesses: list[Load | Store] = walk.only([*body, *parts], Load, Store)
        indices = tuple(index for access in accesses for index in access.operands[: len(access.buffer.shape)])
        return (
            len(walk.only(parts, *walk.READS)) == len(walk.only(parts, Load))
            and all(walk.any_is(self._behind(check.operands[:1]), Load) for check in checks)
            and not any(map(self._is_carried, self._behind(indices)))
            # As in `a[:n][k]` for a loaded `n`, where the check is all that keeps `k` inside `a`.
            and not any(
                check.is_of_range and walk.any_is(self._behind(check.operands[2:]), Load) for check in checks
            )
        )

    def defer(self) -> tuple[Block, Block]:
        """What goes before the loop, and what after it."""
        sound, span = build.variable("sound", bool_), self.loop.span
        before: Block = [Assign((build.TRUE,), sound, span=span)]
        body: Block = []
        after: Block = []
        # Of this trip alone, so that no load waits for the trip before.
        passed: Expression = build.TRUE
        last = walk.only(self.loop.body, Check)[-1]

        def guarded(part: Expression) -> Expression:
            is_led = isinstance(part, Load) and walk.any_is(self._behind(part.operands), Load)
            return build.choose(passed, part, 0) if is_led else part

        def assign(block: Block, target: Variable, value: Expression) -> Variable:
            block.append(Assign((value,), target, span=span))
            return target

        for statement in self.loop.body:
            if not isinstance(statement, Feed):
                statement.operands = tuple(
                    [walk.transform(operand, guarded) for operand in statement.operands]
                )
            if not isinstance(statement, Check):
                body.append(_only_if(sound, statement) if isinstance(statement, Store) else statement)
                continue
            holds = assign(body, build.variable("holds", bool_), statement.operands[0])
            has_held = sound
            if statement is not last:
                has_held = assign(before, build.variable("has_held", bool_), build.TRUE)
                is_excused = build.apply("or", holds, build.apply("not", sound))
                assign(body, has_held, build.apply("and", has_held, is_excused))
            kept: list[Expression] = [has_held]
            for detail in statement.operands[1:]:
                if self.assigned.isdisjoint(walk.variables_in((detail,))) and self._is_fixed(detail):
                    kept.append(detail)
                    continue
                kept.append(
                    first := assign(
                        before, build.variable("detail", detail.type), build.constant(0, detail.type)
                    )
                )
                assign(body, first, build.choose(sound, detail, first))
            assign(body, sound, build.apply("and", sound, holds))
            passed = (
                holds
                if passed is build.TRUE
                else assign(body, build.variable("holds", bool_), build.apply("and", passed, holds))
            )
            after.append(Check(tuple(kept), statement.message, span=statement.span))
        self.loop.body[:] = body
        return before, after


def _only_if(condition: Expression, statement: Statement) -> Statement:
    return If((condition,), [statement], [], span=statement.span)
