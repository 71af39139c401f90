"""The least and the greatest result of an operation on integers, from its operands', as sums that a launch decides."""

from __future__ import annotations

import math

from pykern.ir.analysis.affine import ZERO, Affine
from pykern.ir.analysis.launch_sums import LaunchSums, number, reach
from pykern.ir.nodes import Constant, Expression, Operation
from pykern.ir.types import Type, int64

Extent = tuple[Affine, Affine]


def whole(type: Type) -> Extent:
    return number(type.minimum), number(type.maximum)


def union(sums: LaunchSums, extents: list[Extent]) -> Extent:
    lows, highs = zip(*extents)
    return sums.smallest(*lows), sums.largest(*highs)


def held(extent: Extent, type: Type) -> Extent:
    """For a value that is known to fit. An end that passes the type's even in small launches tells nothing."""
    low, high = extent
    return (
        number(type.minimum) if reach(low).small_high < type.minimum else low,
        number(type.maximum) if reach(high).small_low > type.maximum else high,
    )


def product(sums: LaunchSums, left: Extent, right: Extent) -> Extent:
    if reach(left[0]).low >= 0 and reach(right[0]).low >= 0:
        return sums.product(left[0], right[0]), sums.product(left[1], right[1])
    corners = [sums.product(one, other) for one in left for other in right]
    return sums.smallest(*corners), sums.largest(*corners)


def of_operation(sums: LaunchSums, node: Operation, operands: list[Extent]) -> Extent:
    """Before the result wraps. The `operands` are the integers among the node's."""
    name, (low, high), (other_low, other_high) = node.name, operands[0], operands[-1]
    largest, smallest, when = sums.largest, sums.smallest, sums.when
    if name in ("select", "where", "vector", "cast"):
        return union(sums, operands)
    if name == "add":
        return low + other_low, high + other_high
    if name == "sub":
        return low - other_high, high - other_low
    if name == "neg":
        return high * -1, low * -1
    if name == "not":
        return high * -1 - 1, low * -1 - 1
    if name == "mul":
        return product(sums, *operands)
    if name in ("min", "max"):
        pick = smallest if name == "min" else largest
        return pick(low, other_low), pick(high, other_high)
    if name == "abs":
        return ZERO, largest(high, low * -1)
    if name == "floordiv" or (name == "quotient" and reach(low).low >= 0):
        divisors = [largest(end, number(1)) for end in operands[1]]
        least, most = ([sums.call("floordiv", end, divisor) for divisor in divisors] for end in operands[0])
        size = largest(high, low * -1)
        return when(other_low - 1, smallest(*least), size * -1), when(other_low - 1, largest(*most), size)
    if name == "remainder" and reach(low).low >= 0:
        name = "mod"
    if name == "mod":
        return smallest(other_low + 1, ZERO), largest(other_high - 1, ZERO)
    if name == "and":
        either = largest(high, other_high)
        top = smallest(when(low, high, either), when(other_low, other_high, either))
        return when(largest(low, other_low), ZERO, low + other_low), top
    if name in ("or", "xor"):
        mask = sums.call("mask", largest(high, other_high, low * -1 - 1, other_low * -1 - 1))
        return when(smallest(low, other_low), ZERO, mask * -1 - 1), mask
    if name in ("lshift", "shl", "rshift", "shr"):
        # Another type's shift by a negative count gives 0, where Python's is a fault.
        least_power, most_power = (sums.call("power", end) for end in operands[1])
        if name in ("lshift", "shl"):
            return product(sums, operands[0], (when(other_low, least_power, ZERO), most_power))
        ends = (sums.call("floordiv", end, least_power) for end in operands[0])
        return smallest(next(ends), ZERO), largest(next(ends), ZERO)
    return whole(node.type)


def truncated(node: Operation, values: dict[Expression, Expression]) -> Extent:
    """Of an integer that is made of a float, which constants may have clamped. `values` defines float variables."""
    low, high, value = -math.inf, math.inf, node.operands[0]
    # From the outside in. A NaN passes every clamp or takes one's constant, and is converted to 0.
    while node.name == "cast" and isinstance(value := values.get(value, value), Operation):
        if value.name in ("floor", "ceil", "trunc", "rint"):
            value = value.operands[0]
            continue
        limits = [side for side in value.operands if isinstance(side, Constant) and math.isfinite(side.value)]
        if value.name not in ("min", "max", "fmin", "fmax") or len(limits) != 1:
            break
        limit = min(max(limits[0].value, low), high)
        # Only the outermost on each side counts, as a NaN may pass a tighter one within it.
        if value.name.endswith("min"):
            high = math.ceil(limit) if high == math.inf else high
        elif low == -math.inf:
            low = math.floor(limit)
        value = value.operands[value.operands[0] is limits[0]]
    type = node.type
    return number(int(max(min(low, 0), type.minimum))), number(int(min(max(high, 0), type.maximum)))


def wrapped(sums: LaunchSums, node: Operation, extent: Extent) -> Extent:
    """Of the result as it is held."""
    type, (low, high) = node.type, extent
    if node.exact or (type.scalar is int64 and node.name not in ("cast", "shl")):
        return held(extent, type)
    room = sums.smallest(low - type.minimum, high * -1 + type.maximum)
    least, most = whole(type)
    return sums.when(room, low, least), sums.when(room, high, most)
