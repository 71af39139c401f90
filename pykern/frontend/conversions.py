"""The types that literals take, and conversions between types."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pykern.errors import CompileError
from pykern.frontend.dependencies import is_plain
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import LITERALS, Special, Table, Value, describe, is_number, known
from pykern.ir import build
from pykern.ir.nodes import Constant, Expression, Operation
from pykern.ir.types import Type, bool_, float32, float64, int64, promote, uint64
from pykern.language.types import PrecisionType


def common_type(tracer: Tracer, values: Iterable[Value]) -> Type:
    """The type in which `values` meet. A literal takes the others' type if that can hold it."""
    type, literals = bool_, []
    for value in values:
        if not isinstance(value, Expression):
            literals.append(value if isinstance(value, LITERALS) else require_number(value))
        elif value.type is not type:
            type = promote(type, value.type)
    for literal in literals:
        if not (type.is_integer and isinstance(literal, int) and type.minimum <= literal <= type.maximum):
            type = type.with_scalar(_holding(tracer, type.scalar, literal))
    return type


def _holding(tracer: Tracer, scalar: Type, literal: float) -> Type:
    if isinstance(literal, bool):
        return scalar
    if isinstance(literal, int):
        _require_64_bits(literal)
    if scalar.is_float:
        lost = (
            scalar.is_half
            and math.isfinite(literal)
            and not (literal == 0 or 2**-24 <= abs(literal) <= 65504)
        )
        return float32 if lost else scalar
    if isinstance(literal, float):
        return float32
    if scalar.is_integer and _fits(literal, scalar):
        return scalar
    widest = int64 if _fits(literal, int64) else uint64
    return promote(scalar, tracer.index if _fits(literal, tracer.index) else widest)


def _fits(literal: float, type: Type) -> bool:
    return type.minimum <= literal <= type.maximum


def _require_64_bits(literal: int) -> None:
    if not int64.minimum <= literal <= uint64.maximum:
        raise CompileError("this integer needs more than 64 bits", "Write it as a float.")


def _remedy(value: Value, usual: str) -> str:
    return (isinstance(value, Special) and value.remedy) or usual


def require_number(value: Value) -> Value:
    if not is_number(value):
        remedy = _remedy(value, "Index it to get an element.") if isinstance(value, Special | tuple) else None
        raise CompileError(f"expected a number or a vector, not {describe(value)}", remedy)
    return value


def float_type(tracer: Tracer, values: Iterable[Value]) -> Type:
    type = common_type(tracer, values)
    return type if type.is_float else type.with_scalar(float32)


def typed(tracer: Tracer, value: Value) -> Expression:
    """`value`, with a literal at its default type."""
    return convert(value, common_type(tracer, [value]))


def convert(value: Value, type: Type) -> Expression:
    """`value` as `type`. A scalar fills a vector's lanes."""
    if isinstance(value, Expression):
        if value.type is type and type.scalar is not float64:
            return value
        if value.type.lanes not in (1, type.lanes):
            remedy = "Pick a lane, as in v.x, or reduce the vector, as in sum(v)."
            raise CompileError(f"cannot convert {value.type} to {type}", remedy)
        if type.scalar is float64 and _chooses_literals(value):
            condition, *choices = value.operands
            return build.choose(condition, *(convert(choice.literal, type) for choice in choices))  # type: ignore[attr-defined]
        return build.cast(value, type)
    if type.is_integer and isinstance(value, int) and type.minimum <= value <= type.maximum:
        return build.constant(value, type)
    if isinstance(require_number(value), int):
        _require_64_bits(value)
    if type.is_integer and not (math.isfinite(value) and _fits(int(value), type)):
        raise CompileError(f"{value} does not fit in {type.scalar}", "Use a wider type.")
    return build.constant(value, type)


def _chooses_literals(value: Expression) -> bool:
    """Whether `value` is `a if c else b` over float literals, which still have all their digits."""
    return (
        isinstance(value, Operation)
        and value.name == "select"
        and all(isinstance(choice, Constant) and choice.literal is not None for choice in value.operands[1:])
    )


def integer(tracer: Tracer, value: Value, what: str) -> Expression:
    """An index or a coordinate, at the launch's integer width or wider."""
    if isinstance(value, Expression) and value.type is tracer.index:
        return value
    if value.__class__ is int and tracer.index.minimum <= value <= tracer.index.maximum:
        return build.constant(value, tracer.index)
    type = common_type(tracer, [value]) if is_number(value) else None
    if type is None or not type.is_integer or type.lanes > 1:
        raise CompileError(
            f"{what} must be an integer, not {describe(value)}",
            _remedy(value, "Convert with int(), or divide with //."),
        )
    return convert(value, int64 if type.bits == 64 else tracer.index)


def truth(value: Value) -> bool | Expression:
    """Python's `bool(value)`: a Python bool where it is known."""
    if isinstance(value, bool):
        return value
    value = known(value)
    if isinstance(value, Expression):
        if value.type.lanes > 1:
            raise CompileError(
                f"the truth of a {value.type} is ambiguous", "Use any(...), all(...) or pk.where(...)."
            )
        return value if value.type.is_bool else build.apply("ne", value, 0)
    has_own_truth = hasattr(value, "__bool__") or hasattr(value, "__len__")
    is_sequence = isinstance(value, tuple | dict)
    if isinstance(value, Special | Table) or (has_own_truth and not is_sequence and not is_plain(value)):
        raise CompileError(
            f"{describe(value)} has no truth value in a kernel",
            _remedy(value, "Compare it, or test its length."),
        )
    return bool(value)


def resolve_type(tracer: Tracer, value: Value) -> Type:
    """The type that a dtype argument names."""
    if isinstance(value, PrecisionType):
        return value.resolve(tracer.precision)
    for python_type, type in ((float, float32), (int, tracer.index), (bool, bool_)):
        if value is python_type:
            return type
    if not isinstance(value, Type):
        raise CompileError(
            f"expected a type, not {describe(value)}", "Use one such as pk.float32 or pk.flt4."
        )
    return value
