"""Elementwise ops on two operands, which broadcast as in NumPy. Either may be a number or an array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from pykern import core as pk
from pykern.ops.elementwise import broadcast, broadcast_shape, read_broadcast
from pykern.ops.op import op
from pykern.ops.operands import ANY, BOOLS, FLOATS, NUMBERS, Operand, common, converted, result
from pykern.ops.places import texel_type
from pykern.ops.plan import Plan, Value
from pykern.ops.spreads import elementwise
from pykern.targets.description import DeviceDescription

Function = Callable[[Any, Any], Any]


@pk.kernel(checked="arithmetic")
def binary(
    left: Any, right: Any, dst: pk.Tensor, function: pk.Const, repeated: pk.Const, spread: pk.Const
) -> None:
    """Each of `left` and `right` is a tensor or a scalar."""
    # Ones in the padding lanes keep an integer division from meeting a zero that is not in the data.
    fill = 1 if texel_type(dst).is_integer else 0

    def texel(*at: Any) -> Any:
        return function(read_broadcast(left, repeated[0], at), read_broadcast(right, repeated[1], at, fill))

    spread.fill(dst, texel)


def _binary(
    device: DeviceDescription,
    function: Function,
    a: Operand,
    b: Operand,
    kinds: str = NUMBERS,
    **element: Any,
) -> Plan:
    like, shape = common([a, b], kinds), broadcast_shape(a, b)
    operands, repeated = zip(broadcast(a, like, shape), broadcast(b, like, shape))
    dst = result(device, like, shape, **element)
    return elementwise(device, binary, dst, *operands, dst, function, repeated)


def _compare(
    device: DeviceDescription, function: Function, a: Operand, b: Operand, kinds: str = NUMBERS
) -> Plan:
    # As in NumPy, 0.1 is rounded like the tensor that it is compared with.
    dtype = common([a, b], kinds).dtype
    a, b = (operand if isinstance(operand, Value) else converted(operand, dtype) for operand in (a, b))
    return _binary(device, function, a, b, kinds, dtype=bool)


def larger(a: Any, b: Any) -> Any:
    """NumPy's maximum: NaN if either is."""
    return pk.where((b > a) | (b != b), b, a)


def smaller(a: Any, b: Any) -> Any:
    """NumPy's minimum: NaN if either is."""
    return pk.where((b < a) | (b != b), b, a)


def _squared_difference(a: Any, b: Any) -> Any:
    return (a - b) * (a - b)


def _leaky(value: Any, alpha: Any) -> Any:
    return pk.where(value < 0, alpha * value, value)


@op
def add(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a + b`."""
    return _binary(device, operator.add, a, b)


@op
def sub(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a - b`."""
    return _binary(device, operator.sub, a, b)


@op
def mul(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a * b`."""
    return _binary(device, operator.mul, a, b)


@op
def div(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a / b`, for floats."""
    return _binary(device, operator.truediv, a, b, FLOATS)


@op
def floor_div(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a // b`."""
    return _binary(device, operator.floordiv, a, b)


@op
def floor_mod(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a % b`, with the sign of `b`."""
    return _binary(device, operator.mod, a, b)


@op
def pow(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a` to the power of `b`, for floats."""
    return _binary(device, pk.pow, a, b, FLOATS)


@op
def squared_diff(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`(a - b) ** 2`."""
    return _binary(device, _squared_difference, a, b)


@op
def maximum(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """The larger of the two; NaN if either is."""
    return _binary(device, larger, a, b)


@op
def minimum(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """The smaller of the two; NaN if either is."""
    return _binary(device, smaller, a, b)


@op
def logical_and(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """Whether both bools hold."""
    return _binary(device, operator.and_, a, b, BOOLS)


@op
def logical_or(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """Whether either bool holds."""
    return _binary(device, operator.or_, a, b, BOOLS)


@op
def less(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a < b`, as bools."""
    return _compare(device, operator.lt, a, b)


@op
def less_equal(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a <= b`, as bools."""
    return _compare(device, operator.le, a, b)


@op
def greater(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a > b`, as bools."""
    return _compare(device, operator.gt, a, b)


@op
def greater_equal(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a >= b`, as bools."""
    return _compare(device, operator.ge, a, b)


@op
def equal(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a == b`, as bools."""
    return _compare(device, operator.eq, a, b, ANY)


@op
def not_equal(device: DeviceDescription, a: Operand, b: Operand) -> Plan:
    """`a != b`, as bools."""
    return _compare(device, operator.ne, a, b, ANY)


@op
def prelu(device: DeviceDescription, x: Operand, alpha: Operand) -> Plan:
    """`alpha * x` below zero, and `x` elsewhere."""
    return _binary(device, _leaky, x, alpha, FLOATS)
