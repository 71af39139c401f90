"""Any float of the table that float32 holds, to and from its bits, in 32-bit arithmetic.

None of it makes a subnormal float32 by arithmetic, as a device may flush those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from pykern.ir.build import apply, bitcast, cast, choose
from pykern.ir.functions import Let, define
from pykern.ir.nodes import Call, Expression, Function
from pykern.ir.types import Type, float32, holds, uint32

_MANTISSA_BITS = float32.row.mantissa_bits
_SIGN, _INFINITY, _NAN = 0x80000000, 0x7F800000, 0x7FC00000


@dataclass(eq=False, slots=True)
class Conversion(Function):
    """A function that a back end may have an instruction for."""

    # The name of the function below that calls it.
    direction: str
    format: Type


def decode(bits: Expression, format: Type) -> Expression:
    """The float32 that the uint32 `bits` stand for in the scalar `format`."""
    return _call(_decode, format, bits)


def encode(value: Expression, format: Type) -> Expression:
    """The bits, as a uint32, of the `format` nearest to `value`, which is of any type."""
    if _is_call(value, _decode, format):
        return value.operands[0]
    return _call(_encode, format, value.operands[0] if _is_call(value, _nearest, format) else _single(value))


def nearest(value: Expression, format: Type) -> Expression:
    """The `format` nearest to `value`, as a float32."""
    if _is_call(value, _decode, format) or _is_call(value, _nearest, format):
        return value
    if format.bias == float32.bias:
        return _call(_nearest, format, _single(value))
    return decode(encode(value, format), format)


def bits_of(value: Expression, format: Type) -> Expression:
    """`encode`, for a float32 that is a `format` already."""
    if format.bias != float32.bias or isinstance(value, Call):
        return encode(value, format)
    return apply("shr", bitcast(value, uint32), float32.bits - format.bits)


def _single(value: Expression) -> Expression:
    """A float32 that rounds to a narrower float as `value` does."""
    if holds(float32, value.type):
        return cast(value, value.type.with_scalar(float32))
    return _call(_round_to_odd, value.type.scalar, value)


def _is_call(value: Expression, body: Callable[..., Expression], format: Type) -> bool:
    function = value.function if isinstance(value, Call) else None
    return isinstance(function, Conversion) and (function.direction, function.format) == (_name(body), format)


def _name(body: Callable[..., Expression]) -> str:
    return body.__name__.lstrip("_")


def _call(body: Callable[..., Expression], format: Type, operand: Expression) -> Call:
    function = _function(body, format, operand.type)
    return Call(function.result.type, (operand,), function)


@cache
def _function(body: Callable[..., Expression], format: Type, type: Type) -> Function:
    plain = define(f"{_name(body)}_{format.with_lanes(type.lanes)}", partial(body, format), type)
    if body is _round_to_odd:
        return plain
    return Conversion(plain.name, plain.parameters, plain.bindings, plain.result, _name(body), format)


def _infinity(format: Type) -> int:
    """The bits of infinity, or without one those of NaN: the first that are not a number's."""
    row = format.row
    ones = (1 << row.exponent_bits + row.mantissa_bits) - 1
    return ones >> row.mantissa_bits << row.mantissa_bits if row.infinities else ones


def _decode(format: Type, let: Let, bits: Expression) -> Expression:
    row, sign_at = format.row, format.bits - 1
    dropped = _MANTISSA_BITS - row.mantissa_bits
    if format.bias == float32.bias:
        return bitcast(apply("shl", bits, dropped), float32)
    size = let("size", apply("and", bits, (1 << sign_at) - 1))
    moved = let("moved", apply("shl", size, dropped))
    normal = apply("add", moved, float32.bias - format.bias << _MANTISSA_BITS)
    subnormal = bitcast(apply("mul", cast(size, size.type.with_scalar(float32)), format.smallest), uint32)
    finite = let("finite", choose(apply("lt", size, 1 << row.mantissa_bits), subnormal, normal))
    beyond = apply("or", moved, _INFINITY) if row.infinities else _NAN
    unsigned = choose(apply("lt", size, _infinity(format)), finite, beyond)
    sign = apply("and", apply("shl", bits, 31 - sign_at), _SIGN)
    return bitcast(apply("or", sign, unsigned), float32)


def _encode(format: Type, let: Let, value: Expression) -> Expression:
    row, sign_at = format.row, format.bits - 1
    dropped = _MANTISSA_BITS - row.mantissa_bits
    bits = let("bits", bitcast(value, uint32))
    size = let("size", apply("and", bits, _SIGN - 1))
    # Just under a half, and one more if the last bit kept is odd: ties go to even.
    nudge = apply("add", apply("and", apply("shr", size, dropped), 1), (1 << dropped - 1) - 1)
    nearest = let("nearest", apply("shr", apply("add", size, nudge), dropped))
    if shift := float32.bias - format.bias:
        normal = apply("min", apply("sub", nearest, shift << row.mantissa_bits), _infinity(format))
        steps = apply("rint", apply("mul", bitcast(size, float32), 1 / format.smallest))
        is_subnormal = apply("lt", size, shift + 1 << _MANTISSA_BITS)
        nearest = let("rebiased", choose(is_subnormal, cast(steps, size.type), normal))
    quiet = _infinity(format) | 1 << row.mantissa_bits - 1
    sign = apply("shl", apply("shr", bits, 31), sign_at)
    return apply("or", sign, choose(apply("gt", size, _INFINITY), quiet, nearest))


def _nearest(format: Type, let: Let, value: Expression) -> Expression:
    return _decode(format, let, _encode(format, let, value))


def _round_to_odd(source: Type, let: Let, value: Expression) -> Expression:
    """A float32 whose last bit is set if anything was lost, so that rounding it again rounds only once."""
    near = let("near", cast(value, value.type.with_scalar(float32)))
    back, bits = let("back", cast(near, value.type)), bitcast(near, uint32)
    overshot = choose(apply("gt", value, 0), apply("gt", back, value), apply("lt", back, value))
    truncated = apply("sub", bits, cast(overshot, bits.type))
    return bitcast(apply("or", truncated, cast(apply("ne", back, value), bits.type)), float32)
