"""Elementwise ops on one tensor: maths, activations, fake quantisation and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ops.op import op
from pykern.ops.operands import (
    ANY,
    BOOLS,
    FLOATS,
    NUMBERS,
    SIGNED,
    described,
    flag,
    real,
    result,
    scalar,
)
from pykern.ops.plan import Plan, Value
from pykern.ops.spreads import elementwise
from pykern.targets.description import DeviceDescription

_LARGEST_HALF = 65504


@pk.kernel(checked="arithmetic")
def unary(src: pk.Tensor, dst: pk.Tensor, function: pk.Const, spread: pk.Const) -> None:
    def texel(x: Any, y: Any, s: Any, b: Any) -> Any:
        value = src.Read(x, y, s, b=b)
        # A formula of several steps would round at each one in 16 bits.
        return function(pk.float4(value) if value.dtype in (pk.float16, pk.bfloat16) else value)

    spread.fill(dst, texel)


def _unary(device: DeviceDescription, function: Callable[[Any], Any], x: Value, kinds: str = FLOATS) -> Plan:
    src = described(x, kinds)
    dst = result(device, src, src.shape)
    return elementwise(device, unary, dst, x, dst, function)


def _same(value: Any) -> Any:
    return value


def _negated(value: Any) -> Any:
    return -value


def _inverted(value: Any) -> Any:
    return ~value


def _squared(value: Any) -> Any:
    return value * value


def _sign(value: Any) -> Any:
    return pk.where(value > 0, 1, pk.where(value < 0, -1, value))


def _sigmoid(value: Any) -> Any:
    return 1 / (1 + pk.exp(-value))


def _elu(value: Any) -> Any:
    return pk.where(value < 0, pk.expm1(value), value)


def _gelu(value: Any) -> Any:
    return 0.5 * value * (1 + pk.erf(value * math.sqrt(0.5)))


def _gelu_by_tanh(value: Any) -> Any:
    # (1 + tanh(t)) / 2 is sigmoid(2t), which costs one exponential.
    return value * _sigmoid(math.sqrt(8 / math.pi) * (value + 0.044715 * value * value * value))


def _hard_swish(value: Any) -> Any:
    return value * pk.clamp(value * (1 / 6) + 0.5, 0, 1)


@op
def copy(device: DeviceDescription, x: Value) -> Plan:
    """A new tensor with the same contents."""
    return _unary(device, _same, x, ANY)


@op
def abs(device: DeviceDescription, x: Value) -> Plan:
    """The absolute value."""
    return _unary(device, pk.abs, x, SIGNED)


@op
def neg(device: DeviceDescription, x: Value) -> Plan:
    """`-x`."""
    return _unary(device, _negated, x, SIGNED)


@op
def sign(device: DeviceDescription, x: Value) -> Plan:
    """-1, 0 or 1. NaN stays NaN."""
    return _unary(device, _sign, x, SIGNED)


@op
def square(device: DeviceDescription, x: Value) -> Plan:
    """`x * x`."""
    return _unary(device, _squared, x, NUMBERS)


@op
def logical_not(device: DeviceDescription, x: Value) -> Plan:
    """The opposite of each bool."""
    return _unary(device, _inverted, x, BOOLS)


@op
def ceil(device: DeviceDescription, x: Value) -> Plan:
    """Rounds up."""
    return _unary(device, pk.ceil, x)


@op
def floor(device: DeviceDescription, x: Value) -> Plan:
    """Rounds down."""
    return _unary(device, pk.floor, x)


@op
def cos(device: DeviceDescription, x: Value) -> Plan:
    """The cosine."""
    return _unary(device, pk.cos, x)


@op
def sin(device: DeviceDescription, x: Value) -> Plan:
    """The sine."""
    return _unary(device, pk.sin, x)


@op
def tanh(device: DeviceDescription, x: Value) -> Plan:
    """The hyperbolic tangent."""
    return _unary(device, pk.tanh, x)


@op
def exp(device: DeviceDescription, x: Value) -> Plan:
    """e to the power of `x`."""
    return _unary(device, pk.exp, x)


@op
def log(device: DeviceDescription, x: Value) -> Plan:
    """The natural logarithm."""
    return _unary(device, pk.log, x)


@op
def sqrt(device: DeviceDescription, x: Value) -> Plan:
    """The square root."""
    return _unary(device, pk.sqrt, x)


@op
def rsqrt(device: DeviceDescription, x: Value) -> Plan:
    """`1 / sqrt(x)`."""
    return _unary(device, pk.rsqrt, x)


@op
def sigmoid(device: DeviceDescription, x: Value) -> Plan:
    """`1 / (1 + exp(-x))`."""
    return _unary(device, _sigmoid, x)


@op
def elu(device: DeviceDescription, x: Value) -> Plan:
    """`exp(x) - 1` below zero, and `x` elsewhere."""
    return _unary(device, _elu, x)


@op
def hard_swish(device: DeviceDescription, x: Value) -> Plan:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return _unary(device, _hard_swish, x)


@op
def gelu(device: DeviceDescription, x: Value, *, approximate: bool = False) -> Plan:
    """`x` times the normal distribution function at `x`: by erf, or if `approximate` by tanh."""
    return _unary(device, _gelu_by_tanh if flag("approximate", approximate) else _gelu, x)


@pk.kernel(checked="arithmetic")
def rectify(
    src: pk.Tensor, dst: pk.Tensor, alpha: pk.Const, low: pk.Const, high: pk.Const, spread: pk.Const
) -> None:
    def texel(x: Any, y: Any, s: Any, b: Any) -> Any:
        read = src.Read(x, y, s, b=b)
        value = pk.where(read < 0, alpha * read, read) if alpha else max(read, low)
        return value if high is None else min(value, high)

    spread.fill(dst, texel)


@op
def relu(
    device: DeviceDescription, x: Value, *, alpha: float = 0, min: float = 0, max: float | None = None
) -> Plan:
    """`x` clipped to [min, max]. With `alpha`, negative values are multiplied by it instead of clipped."""
    src = described(x, NUMBERS)
    slope, low = scalar("alpha", alpha, src.dtype), scalar("min", min, src.dtype)
    high = None if max is None else scalar("max", max, src.dtype)
    if slope and low:
        raise LaunchError(
            f"alpha {alpha} and min {min} both say what happens below zero", "Give one of the two."
        )
    if not (-math.inf if slope else low) <= (math.inf if high is None else high):
        raise LaunchError(f"min {min} and max {max} leave no number between them")
    dst = result(device, src, src.shape)
    return elementwise(device, rectify, dst, x, dst, slope, low, high)


@pk.kernel(checked="arithmetic")
def snap_to_steps(
    src: pk.Tensor, dst: pk.Tensor, low: float, high: float, scale: float, spread: pk.Const
) -> None:
    def texel(x: Any, y: Any, s: Any, b: Any) -> Any:
        steps = (pk.clamp(pk.float4(src.Read(x, y, s, b=b)), low, high) - low) / scale
        below = pk.floor(steps)
        return pk.where(steps - below < 0.5, below, below + 1) * scale + low

    spread.fill(dst, texel)


@op
def quantize_and_dequantize(
    device: DeviceDescription, x: Value, min: float, max: float, scale: float
) -> Plan:
    """`x` clipped to [min, max] and moved to the nearest `min + n * scale`. Ties go up."""
    src = described(x, FLOATS)
    low, high, step = real("min", min), real("max", max), real("scale", scale)
    if not (-math.inf < low <= high and 0 < step < math.inf):
        raise LaunchError(f"expected a finite min <= max and a positive scale, not {min}, {max} and {scale}")
    # What fed this op has then overflowed already, and clipping would hide that.
    if src.element.is_half and (low < -_LARGEST_HALF or high > _LARGEST_HALF):
        raise LaunchError(f"the range from {min} to {max} does not fit in a half", "Use the precision 'f32'.")
    dst = result(device, src, src.shape)
    return elementwise(device, snap_to_steps, dst, x, dst, low, high, step)


@pk.kernel(checked="arithmetic")
def convert_texels(src: pk.Tensor, dst: pk.Tensor, spread: pk.Const) -> None:
    spread.fill(dst, lambda x, y, s, b: src.Read(x, y, s, b=b).astype(dst.dtype))


@op
def cast(device: DeviceDescription, x: Value, dtype: Any = None, *, precision: str | None = None) -> Plan:
    """`x` as another dtype or precision. Floats become integers by truncating and saturating."""
    src = described(x)
    if dtype is None and precision is None:
        raise LaunchError("there is nothing to convert to", "Give a dtype or a precision.")
    dst = result(device, src, src.shape, dtype=dtype, precision=precision)
    return elementwise(
        device, convert_texels, dst, x, dst, precision=dst.descriptor.precision or src.precision
    )
