"""Python's integers: in 32 bits where they fit, in 64 where those are sure to hold them, and otherwise checked."""

from __future__ import annotations

import math

from pykern.ir import build
from pykern.ir.build import apply
from pykern.ir.nodes import Constant, Expression, Operation
from pykern.ir.types import Type, float32, holds, int32, int64, uint32, uint64
from pykern.transforms.checks.premises import at_least, at_most, within
from pykern.transforms.checks.writer import Writer, converted

Operands = tuple[Expression, ...]

_COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_MARKED = frozenset({"add", "sub", "mul", "neg", "abs"})
# The result of any other fits wherever the operands do.
_GROWING = _MARKED | {"lshift", "floordiv"}
_SHIFTS = {"shl": "lshift", "shr": "rshift"}
_UNSIGNED = at_most(uint32.maximum, is_gain=True)
_OVERFLOWS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "lshift": "{0} << {1}",
    "floordiv": "{0} // {1}",
    "neg": "-({0})",
    "abs": "abs({0})",
}


def rewritten(writer: Writer, node: Operation, operands: Operands) -> Expression:
    """`operands` are the node's, rewritten."""
    name, last = node.name, node.operands[-1].type
    if name == "cast":
        return _cast(writer, node, operands[0])
    if last.is_integer and name in ("floordiv", "mod"):
        name, operands = _division(writer, node, operands)
    if last.scalar is uint64 and name in _COMPARISONS and (sides := _narrow_unsigned(operands)):
        return build.operation(name, node.type, sides)
    if last.is_signed and name in ("lshift", "rshift") and not _holds(writer, node.operands[1], 0):
        operands = operands[0], writer.name("count", operands[1])
        writer.check(apply("ge", operands[1], 0), "shifts by the negative count {0}", operands[1])
    if last.scalar is not int64 or name == "bitcast":
        return build.operation(name, node.type, as_traced(node.operands, operands), node.exact)
    may_grow = name in (*_GROWING, "shl") and not (name == "floordiv" and _is_positive(operands[1]))
    narrow = writer.all_narrow(node.operands, operands)
    if narrow and (not may_grow or writer.fits_32_bits(node, before_wrapping=True)):
        type = node.type if name in _COMPARISONS else node.type.with_scalar(int32)
        return build.operation(_SHIFTS.get(name, name), type, narrow, name in _MARKED)
    if name != node.name and all(writer.plainly(side, _UNSIGNED) for side in node.operands):
        # As for a hash modulo a table's size. A 64-bit division takes several times as long.
        sides = tuple([build.cast(operand, node.type.with_scalar(uint32)) for operand in operands])
        return build.cast(build.apply(name, *sides), node.type)
    wide = as_traced(node.operands, operands)
    is_doubtful = writer.is_checked and may_grow and name != "shl" and not node.exact
    if is_doubtful and not writer.holds(node, *within(int64), before_wrapping=True):
        return _checked(writer, name, tuple([writer.name("operand", operand) for operand in wide]))
    return build.operation(name, node.type, wide, name in _MARKED)


def as_traced(traced: Operands, operands: Operands) -> Operands:
    return tuple(
        [new if new.type is old.type else build.cast(new, old.type) for old, new in zip(traced, operands)]
    )


def _is_positive(value: Expression) -> bool:
    return isinstance(value, Constant) and value.value > 0


def _holds(writer: Writer, value: Expression, least: int) -> bool:
    return not writer.is_checked or writer.holds(value, at_least(least))


def _division(writer: Writer, node: Operation, operands: Operands) -> tuple[str, Operands]:
    """Checks the divisor. Where both signs are known, C's division will do."""
    dividend, divisor = node.operands
    if (
        isinstance(divisor, Constant)
        and divisor.value
        and (divisor.value < 0 or divisor.value.bit_count() == 1)
    ):
        return node.name, operands
    if writer.holds(divisor, at_least(1, is_gain=not writer.is_checked)):
        if writer.plainly(dividend, at_least(0, is_gain=True)):
            return {"floordiv": "quotient", "mod": "remainder"}[node.name], operands
    elif writer.is_checked and not writer.holds(divisor, at_most(-1)):
        operands = operands[0], writer.name("divisor", operands[1])
        writer.check(apply("ne", operands[1], 0), "divides by zero")
    return node.name, operands


def _narrow_unsigned(operands: Operands) -> Operands | None:
    """Signed values keep their order as unsigned ones at either width. This is how a range is tested at once."""
    sides: list[Expression] = []
    for side in operands:
        if isinstance(side, Constant) and side.value <= int32.maximum:
            sides.append(build.constant(side.value, side.type.with_scalar(uint32)))
        elif isinstance(side, Operation) and side.name == "cast" and side.operands[0].type.scalar is int32:
            sides.append(build.cast(side.operands[0], side.type.with_scalar(uint32)))
        else:
            return None
    return tuple(sides)


def _checked(writer: Writer, name: str, operands: Operands) -> Expression:
    left, right, type = operands[0], operands[-1], operands[0].type
    result = writer.name("result", build.operation(name, type, operands))
    if name in ("neg", "abs"):
        fits = apply("ne", left, type.minimum)
    elif name == "floordiv":
        fits = apply("or", apply("ne", left, type.minimum), apply("ne", right, -1))
    elif name == "lshift":
        fits = apply("eq", apply("rshift", result, right), left)
    elif name == "mul":
        fits = _product_fits(left, right, result)
    else:
        other = apply("xor", right, result) if name == "add" else apply("xor", left, right)
        fits = apply("ge", apply("and", apply("xor", left, result), other), 0)
    fits = writer.check(fits, f"overflows 64 bits: {_OVERFLOWS[name]}", *operands)
    if writer.stops:
        return result
    # What was proved of the true value, such as its sign, must hold of the one that the work item goes on with.
    sign = apply("xor", left, right) if name in ("mul", "floordiv") else left
    lowest, highest = (build.constant(end, type) for end in (type.minimum, type.maximum))
    nearest = highest if name in ("neg", "abs") else build.choose(apply("lt", sign, 0), lowest, highest)
    return writer.stand_in(build.choose(fits, result, nearest))


def _product_fits(left: Expression, right: Expression, result: Expression) -> Expression:
    type = left.type
    for factor, other in ((left, right), (right, left)):
        if isinstance(factor, Constant) and factor.value > 0:
            most, least = type.maximum // factor.value, -(-type.minimum // factor.value)
            return apply("and", apply("ge", other, least), apply("le", other, most))
    # A product that wrapped is off by a multiple of 2 ** 64, far beyond the rounding of a float32.
    left, right, result = (build.cast(part, type.with_scalar(float32)) for part in (left, right, result))
    return apply("lt", apply("abs", apply("sub", apply("mul", left, right), result)), 2.0**62)


def _cast(writer: Writer, node: Operation, value: Expression) -> Expression:
    source, type = value.type, node.type
    if node.exact and type.is_integer and writer.is_checked and not holds(type.scalar, source.scalar):
        if source.is_float:
            return _truncated(writer, value, type)
        if not writer.holds(node.operands[0], *within(type)):
            return _fitted(writer, writer.name("value", value), type)
    if type.scalar is int64 and not source.is_float and holds(int32, source.scalar):
        return converted(value, type.with_scalar(int32))
    return converted(value, type) if node.exact and source.is_integer else build.cast(value, type)


def _fitted(writer: Writer, value: Expression, type: Type) -> Expression:
    source = value.type
    low, high = max(type.minimum, source.minimum), min(type.maximum, source.maximum)
    offset = apply("sub", build.cast(value, source.unsigned), low)
    fits = apply("le", offset, high - low)
    # A detail is signed.
    shown = (value,) if source.scalar is not uint64 else ()
    writer.check(fits, f"has {'{0}' if shown else 'a uint64'}, which does not fit in {type.scalar}", *shown)
    if not writer.stops:
        value = writer.stand_in(apply("min", apply("max", value, low), high))
    return build.cast(value, type)


def _truncated(writer: Writer, value: Expression, type: Type) -> Expression:
    value = writer.name(
        "value", build.cast(value, value.type.with_scalar(float32)) if value.type.bits < 32 else value
    )
    # The float just below the least integer may be that integer, once rounded.
    below = value.type.dtype.type(type.minimum - 1)
    lower = (
        apply("gt", value, float(below))
        if math.floor(below) < type.minimum
        else apply("ge", value, type.minimum)
    )
    fits = apply("and", lower, apply("lt", value, float(type.maximum + 1)))
    writer.check(fits, f"converts a float that no {'int' if type.scalar is int64 else type.scalar} holds")
    return build.cast(value, type)
