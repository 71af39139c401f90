"""Rewrites of operations on integers, each of which holds where `Bounds` shows that it does.

A rule takes the bounds, the operation and its operands, and gives an equal expression or None. An operation's
rules are tried in the order in which they stand here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from pykern.ir import build
from pykern.ir.analysis import intervals
from pykern.ir.analysis.bounds import Bounds
from pykern.ir.nodes import Constant, Expression, Operation

Rule = Callable[..., Expression | None]

RULES: dict[str, list[Rule]] = defaultdict(list)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names:
            RULES[name].append(function)
        return function

    return register


def _is_at_least(bounds: Bounds, value: Expression, least: int) -> bool:
    return bounds.is_at_most(build.constant(least, value.type), value)


@rule("lt", "le", "gt", "ge", "eq", "ne")
def certain_comparison(bounds: Bounds, node: Operation, *_: Expression) -> Expression | None:
    outcome = bounds.outcome(node)
    return None if outcome is None else build.constant(outcome, node.type)


@rule("logical_and", "logical_or")
def decided_by_the_second(
    _: Bounds, node: Operation, first: Expression, second: Expression
) -> Expression | None:
    return second if build.is_constant(second, node.name == "logical_or") else None


@rule("min", "max")
def certain_extreme(
    bounds: Bounds, node: Operation, left: Expression, right: Expression
) -> Expression | None:
    """A constant limit stays: the driver's compiler learns the sign from it, and then divides faster."""
    if isinstance(left, Constant) or isinstance(right, Constant):
        return None
    for smaller, larger in ((left, right), (right, left)):
        if bounds.is_at_most(smaller, larger):
            return smaller if node.name == "min" else larger
    return None


@rule("add", "sub", "mul", "neg", "abs")
def no_overflow(bounds: Bounds, node: Operation, *operands: Expression) -> Expression | None:
    if node.exact or not node.type.is_signed:
        return None
    ranges = [bounds.range(operand) for operand in operands]
    result = intervals.linear("neg" if node.name == "abs" else node.name, ranges)
    return Operation(node.type, operands, node.name, exact=True) if result.fits(node.type) else None


@rule("from_end")
def index_from_start(bounds: Bounds, node: Operation, index: Expression, _: Expression) -> Expression | None:
    return index if _is_at_least(bounds, index, 0) else None


@rule("lshift", "rshift")
def short_shift(bounds: Bounds, node: Operation, value: Expression, count: Expression) -> Expression | None:
    counts = bounds.range(count)
    is_short = counts.low >= 0 and counts.high < node.type.bits
    return build.apply("shl" if node.name == "lshift" else "shr", value, count) if is_short else None


@rule("floordiv", "mod")
def power_of_two(_: Bounds, node: Operation, dividend: Expression, divisor: Expression) -> Expression | None:
    if not isinstance(divisor, Constant) or divisor.value < 1 or divisor.value.bit_count() > 1:
        return None
    if node.name == "mod":
        return build.apply("and", dividend, divisor.value - 1)
    return build.apply("shr", dividend, divisor.value.bit_length() - 1)


@rule("floordiv", "mod")
def natural_division(
    bounds: Bounds, node: Operation, dividend: Expression, divisor: Expression
) -> Expression | None:
    if _is_at_least(bounds, divisor, 1) and _is_at_least(bounds, dividend, 0):
        return build.apply("quotient" if node.name == "floordiv" else "remainder", dividend, divisor)
    return None


@rule("mod")
def natural_or_zero_modulus(
    bounds: Bounds, node: Operation, dividend: Expression, divisor: Expression
) -> Expression | None:
    """A divisor of 0 gives 0, as one of 1 does."""
    if _is_at_least(bounds, divisor, 0) and _is_at_least(bounds, dividend, 0):
        return build.apply("remainder", dividend, build.apply("max", divisor, 1))
    return None
