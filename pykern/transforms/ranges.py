"""Range analysis: makes Python's integer rules free wherever the values show that C's would do.

Floor division, negative indices, long shifts and wrapping all lose their fix-ups; vector accesses learn
their alignment; and a loop whose counter might overflow counts its trips instead.
"""

from __future__ import annotations

import math
from collections import Counter

from pykern.ir import build, functions, walk
from pykern.ir.analysis import intervals
from pykern.ir.analysis.intervals import Interval
from pykern.ir.nodes import (
    Assign,
    Block,
    Constant,
    Definition,
    Expression,
    For,
    If,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    Variable,
    While,
)

Known = dict[Variable, Interval]

_ANYTHING = Interval(-math.inf, math.inf)
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def use_ranges(kernel: Kernel) -> None:
    _Analysis(kernel).block(kernel.body, {})


class _Analysis:
    """Straight-line code is followed exactly. At a loop or a merge, a variable falls back on `always`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.always: Known = {}
        # Constants, parameters and ids, which recur.
        self._unassigned: dict[Expression, Interval] = {}
        definitions = [
            statement
            for statement in walk.statements(kernel.body)
            if isinstance(statement, Definition) and statement.target.type.is_integer
        ]
        self._widen(definitions, jump=False)
        # A variable that is set once, from others that were set once and earlier, is known by now.
        counts, settled = Counter(statement.target for statement in definitions), set[Variable]()
        for statement in definitions:
            inputs = walk.variables_in(statement.operands) & counts.keys()
            if counts[statement.target] == 1 and inputs <= settled:
                settled.add(statement.target)
        definitions = [statement for statement in definitions if statement.target not in settled]
        while self._widen(definitions, jump=True):
            pass

    def _widen(self, definitions: list[Definition], jump: bool) -> bool:
        changed = False
        for statement in definitions:
            new = self._defined(statement, [self.interval(operand, {}) for operand in statement.operands])
            old = self.always.get(statement.target, new)
            new = new.union(old)
            if jump and new != old:
                low = new.low if new.low == old.low else 0 if new.low >= 0 else -math.inf
                new = Interval(low, new.high if new.high == old.high else math.inf, new.zeros)
                changed = True
            self.always[statement.target] = new
        return changed

    def _defined(self, statement: Definition, operands: list[Interval]) -> Interval:
        type = statement.target.type
        if isinstance(statement, For):
            return intervals.counted(*(operand.wrapped(type) for operand in operands))
        return operands[0] if isinstance(statement, Assign) else intervals.whole(type)

    def interval(self, expression: Expression, known: Known) -> Interval:
        if expression.type.is_float:
            return _ANYTHING
        if expression.operands:
            return intervals.of_node(
                expression, [self.interval(operand, known) for operand in expression.operands]
            )
        found = known.get(expression) or self.always.get(expression) or self._unassigned.get(expression)  # type: ignore[call-overload]
        if found is None:
            found = intervals.of_leaf(self.kernel, expression, lambda name: intervals.whole(name.type))
            self._unassigned[expression] = found
        return found

    def _simplify(self, expression: Expression, known: Known) -> tuple[Expression, Interval]:
        operands, ranges = self._simplify_operands(expression, known)
        interval = _ANYTHING if expression.type.is_float else intervals.of_node(expression, ranges)
        if isinstance(expression, Operation) and expression.type.is_integer:
            if cheaper := _cheaper(expression, operands, ranges):
                return cheaper, interval
        elif isinstance(expression, Load) and _is_aligned(expression, expression.type.lanes, ranges):
            return Load(expression.type, operands, expression.buffer, aligned=True), interval
        return walk.with_operands(expression, operands), interval

    def _simplify_operands(
        self, node: Expression | Statement, known: Known
    ) -> tuple[tuple[Expression, ...], list[Interval]]:
        operands, ranges = [], []
        for operand in node.operands:
            if operand.operands:
                operand, interval = self._simplify(operand, known)
            else:
                interval = self.interval(operand, known)
            operands.append(operand)
            ranges.append(interval)
        return tuple(operands), ranges

    def block(self, block: Block, known: Known) -> None:
        result: Block = []
        for statement in block:
            changed = walk.assigned_in([statement]) if statement.blocks else set()
            if isinstance(statement, While):
                _forget(known, changed)
            statement.operands, ranges = self._simplify_operands(statement, known)
            if isinstance(statement, If):
                self._branches(statement, known, changed)
            elif isinstance(statement, While):
                self.block(statement.body, self._assuming(statement.operands[0], True, known.copy()))
            elif isinstance(statement, For):
                _forget(known, changed)
                self.block(statement.body, known | {statement.target: self._defined(statement, ranges)})
                if not _is_plain_loop(statement, ranges):
                    result += _count_trips(statement)
                    continue
            elif isinstance(statement, Definition) and statement.target.type.is_integer:
                known[statement.target] = self._defined(statement, ranges)
            elif isinstance(statement, Store):
                statement.aligned = _is_aligned(statement, statement.operands[-1].type.lanes, ranges)
            result.append(statement)
        block[:] = result

    def _branches(self, statement: If, known: Known, changed: set[Variable]) -> None:
        survivors = []
        for branch, holds in ((statement.then, True), (statement.otherwise, False)):
            inner = self._assuming(statement.operands[0], holds, known.copy())
            self.block(branch, inner)
            survivors += [] if walk.always_jumps(branch) else [inner]
        if len(survivors) == 1:
            known.clear()
            known.update(survivors[0])
        else:
            _forget(known, changed)

    def _assuming(self, test: Expression, holds: bool, known: Known) -> Known:
        """`known`, narrowed by the outcome of `test`."""
        if not isinstance(test, Operation):
            return known
        if test.name == "not":
            return self._assuming(test.operands[0], not holds, known)
        if test.name == ("logical_and" if holds else "logical_or"):
            for operand in test.operands:
                self._assuming(operand, holds, known)
        elif test.name in _OPPOSITE and test.operands[0].type.is_integer:
            relation, (left, right) = test.name if holds else _OPPOSITE[test.name], test.operands
            for subject, name, other in ((left, relation, right), (right, _MIRRORED[relation], left)):
                if isinstance(subject, Variable):
                    own, bound = (self.interval(side, known).wrapped(side.type) for side in (subject, other))
                    low = max(own.low, bound.low + (name == "gt")) if name in ("gt", "ge", "eq") else own.low
                    high = (
                        min(own.high, bound.high - (name == "lt")) if name in ("lt", "le", "eq") else own.high
                    )
                    raw = self.interval(subject, known)
                    # An index that is non-negative unless it overflowed is worth more than an upper bound.
                    if low <= high and not (low < 0 <= raw.low):
                        known[subject] = Interval(low, high, own.zeros)
        return known


def _forget(known: Known, variables: set[Variable]) -> None:
    for variable in variables:
        known.pop(variable, None)


def _cheaper(node: Operation, operands: tuple[Expression, ...], raw: list[Interval]) -> Expression | None:
    name, type = node.name, node.type
    if node.exact and name in ("add", "sub", "mul"):
        return None
    ranges = [interval.wrapped(type) for interval in raw]
    left, right = ranges[0], ranges[-1]
    if name in ("add", "sub", "mul", "neg", "abs") and type.is_signed and not node.exact:
        fits = left.low > type.minimum if name == "abs" else intervals.linear(name, ranges).fits(type)
        return build.operation(name, type, operands, exact=True) if fits else None
    if name == "from_end" and raw[0].low >= 0:
        return operands[0]
    if name in ("lshift", "rshift") and right.low >= 0 and right.high < type.bits:
        return build.apply("shl" if name == "lshift" else "shr", *operands)
    if name in ("floordiv", "mod"):
        dividend, divisor = operands
        if isinstance(divisor, Constant) and divisor.value > 0 and divisor.value.bit_count() == 1:
            if name == "mod":
                return build.apply("and", dividend, divisor.value - 1)
            return build.apply("shr", dividend, divisor.value.bit_length() - 1)
        if left.low >= 0 and right.low > 0:
            return build.apply("quotient" if name == "floordiv" else "remainder", *operands)
        if left.low >= 0 and right.low == 0 and name == "mod":
            return build.apply("remainder", dividend, build.apply("max", divisor, 1))
    return None


def _is_aligned(access: Load | Store, lanes: int, ranges: list[Interval]) -> bool:
    buffer = access.buffer
    return (
        buffer.aligned and lanes > buffer.element.lanes and 1 << ranges[len(buffer.shape) - 1].zeros >= lanes
    )


def _is_plain_loop(loop: For, ranges: list[Interval]) -> bool:
    type = loop.target.type
    _, stop, step = (interval.wrapped(type) for interval in ranges)
    if step.low > 0:
        return stop.high - 1 + step.high <= type.maximum
    is_descending = isinstance(loop.operands[2], Constant) and step.high < 0
    return is_descending and stop.low + 1 + step.low >= type.minimum


def _count_trips(loop: For) -> list[Statement]:
    type, span = loop.target.type.unsigned, loop.span
    trips, trip = build.variable("trips", type), build.variable("trip", type)
    start, _, step = (build.cast(operand, type) for operand in loop.operands)
    counter = build.cast(build.apply("add", start, build.apply("mul", trip, step)), loop.target.type)
    body = [Assign((counter,), loop.target, span=span), *loop.body]
    return [
        Assign((functions.call("range_length", *loop.operands),), trips, span=span),
        For((build.constant(0, type), trips, build.constant(1, type)), trip, body, span=span),
    ]
