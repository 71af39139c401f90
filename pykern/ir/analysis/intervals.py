"""What can be known about an integer expression: its bounds, and a power of two that divides it."""

from __future__ import annotations

import math
from functools import cache, reduce
from typing import NamedTuple

from pykern.ir.nodes import Constant, Expression, Kernel, Operation, Parameter, Swizzle, WorkItem
from pykern.ir.signature import NARROW_SIZE_LIMIT
from pykern.ir.types import Type

_HUGE = 1 << 70


class Interval(NamedTuple):
    """Bounds on the value before it wraps, which may therefore exceed its type's."""

    low: float
    high: float
    # The value is a multiple of 2 ** zeros, wrapped or not.
    zeros: int = 0

    def fits(self, type: Type) -> bool:
        return type.minimum <= self.low and self.high <= type.maximum

    def wrapped(self, type: Type) -> Interval:
        return self if self.fits(type) else Interval(type.minimum, type.maximum, self.zeros)

    def union(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high), min(self.zeros, other.zeros))


@cache
def whole(type: Type) -> Interval:
    return Interval(type.minimum, type.maximum)


def linear(name: str, operands: list[Interval]) -> Interval:
    """The result of add, sub, mul or neg, without wrapping."""
    left, right = (Interval(0, 0, 64), operands[0]) if name == "neg" else operands
    if name == "add":
        low, high = left.low + right.low, left.high + right.high
    elif name == "mul":
        corners = [a * b if a and b else 0 for a in left[:2] for b in right[:2]]
        low, high = min(corners), max(corners)
    else:
        low, high = left.low - right.high, left.high - right.low
    zeros = min(64, left.zeros + right.zeros) if name == "mul" else min(left.zeros, right.zeros)
    if low >= -_HUGE and high <= _HUGE and low <= high:
        return Interval(low, high, zeros)
    return Interval(
        -math.inf if low < -_HUGE else min(low, _HUGE), math.inf if high > _HUGE else max(high, -_HUGE), zeros
    )


def counted(start: Interval, stop: Interval, step: Interval) -> Interval:
    """The values of a loop's counter."""
    low = start.low if step.low >= 0 else min(start.low, stop.low + 1)
    high = (
        start.high
        if step.high <= 0
        else max(start.low, stop.high - 1, start.high if step.low < 0 else -math.inf)
    )
    return Interval(low, high, min(start.zeros, step.zeros))


def exactly(value: int) -> Interval:
    return Interval(value, value, (value & -value).bit_length() - 1 if value else 64)


def of_leaf(kernel: Kernel, leaf: Expression) -> Interval:
    """What holds of a constant, a parameter or an id in every launch."""
    largest = (NARROW_SIZE_LIMIT << (kernel.index.bits - 32)) - 1
    if isinstance(leaf, Constant):
        return exactly(int(leaf.value))
    if isinstance(leaf, Parameter) and leaf.source.field not in ("value", "stride"):
        return Interval(0 if leaf.source.field in ("shape", "size") else 1, largest)
    if isinstance(leaf, WorkItem):
        size = kernel.group[leaf.axis] if kernel.group else 1
        counts = {"local_id": size, "group_id": largest // size}
        return (
            Interval(1, largest)
            if leaf.name == "grid_size"
            else Interval(0, counts.get(leaf.name, largest) - 1)
        )
    return whole(leaf.type)


def of_node(node: Expression, raw: list[Interval]) -> Interval:
    """The interval of an integer or bool `node`, from its operands'."""
    type = node.type
    if isinstance(node, Swizzle):
        return raw[0]
    if not isinstance(node, Operation):
        return whole(type)
    name = node.name
    if name in ("add", "sub", "mul", "neg"):
        result = linear(name, raw)
        is_cut = node.exact and not result.fits(type) and all(operand.fits(type) for operand in raw)
        if is_cut and result.low <= type.maximum and result.high >= type.minimum:
            return Interval(max(result.low, type.minimum), min(result.high, type.maximum), result.zeros)
        return result
    if name in ("select", "where", "vector"):
        return reduce(Interval.union, raw if name == "vector" else raw[1:])
    if node.operands[0].type.is_float or type.is_bool:
        return whole(type)
    operands = [interval.wrapped(operand.type) for interval, operand in zip(raw, node.operands)]
    left, right = operands[0], operands[-1]
    shared = min(left.zeros, right.zeros)
    if name == "cast":
        return left.wrapped(type)
    if name in ("min", "max"):
        pick = min if name == "min" else max
        return Interval(pick(left.low, right.low), pick(left.high, right.high), shared)
    if name == "from_end":
        return Interval(0, type.maximum, left.zeros if raw[0].low >= 0 else 0)
    if name == "abs" and left.low > type.minimum:
        return Interval(0, max(-left.low, left.high), left.zeros)
    if name in ("floordiv", "quotient") and right.low >= 0:
        divisors = max(1, right.low), max(1, right.high)
        corners = [a // b for a in left[:2] for b in divisors] + [0] * (right.low == 0)
        return Interval(min(corners), max(corners))
    if name in ("mod", "remainder") and right.low >= 0:
        return Interval(0, max(0, min(right.high - 1, left.high if left.low >= 0 else math.inf)), shared)
    if name == "and" and (left.low >= 0 or right.low >= 0):
        return Interval(0, min(side.high for side in operands if side.low >= 0), max(left.zeros, right.zeros))
    if name in ("or", "xor") and left.low >= 0 and right.low >= 0:
        return Interval(0, (1 << int(max(left.high, right.high)).bit_length()) - 1, shared)
    if name in ("lshift", "shl", "rshift", "shr") and right.low >= 0 and right.high < type.bits:
        least, most = int(right.low), int(right.high)
        if name in ("lshift", "shl"):
            return linear("mul", [left, Interval(1 << least, 1 << most, least)])
        corners = [int(value) >> count for value in left[:2] for count in (least, most)]
        return Interval(min(corners), max(corners))
    return whole(type)
