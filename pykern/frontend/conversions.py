"""The types that literals take, and conversions between types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from pykern.errors import CompileError
from pykern.frontend.dependencies import is_plain
from pykern.frontend.tracer import Mark, Tracer
from pykern.frontend.values import LITERALS, KnownInt, Special, Table, Value, describe, is_number, known
from pykern.ir import build
from pykern.ir.nodes import Expression
from pykern.ir.types import (
    Type,
    abstract_float,
    abstract_int,
    bool_,
    fixed,
    float32,
    int64,
    promote,
    uint32,
    uint64,
    wraps,
)
from pykern.language.types import PrecisionType


def common_type(tracer: Tracer, values: Iterable[Value]) -> Type:
    """The type in which `values` meet. A literal takes the others' type if that can hold it."""
    type, literals, has_abstract = bool_, [], False
    for value in values:
        if not isinstance(value, Expression):
            literals.append(value if isinstance(value, LITERALS) else require_number(value))
        elif value.type is not type:
            has_abstract = has_abstract or type.is_abstract or value.type.is_abstract
            type = promote(type, value.type)
    if has_abstract and not type.is_abstract:
        type = promote(type, float32)  # its value is not known, so a half may not hold it
    if type is bool_ and literals[1:] and all(isinstance(item, int) and item >= 0 for item in literals):
        literals.sort(reverse=True, key=lambda item: item > int64.maximum)  # a uint64 holds the rest too
    for literal in literals:
        if type.scalar is uint32 and isinstance(literal, KnownInt):
            type = type.with_scalar(int64)
        if not (type.is_integer and isinstance(literal, int) and type.minimum <= literal <= type.maximum):
            type = _fixed_for(literal, promote(type, _literal_type(literal)), type, tracer)
    return type


def chosen_type(tracer: Tracer, values: Sequence[Value]) -> Type:
    """The type of whichever of `values` a path brings. Unlike in arithmetic, a Python float keeps its digits."""
    type = common_type(tracer, values)
    is_open = tracer.real.is_abstract and type.scalar is float32 and any(map(_has_more_digits, values))
    return type.with_scalar(tracer.real) if is_open else type


def chosen_mark(tracer: Tracer, values: Sequence[Value], type: Type) -> Mark | None:
    """The mark of whichever of `values` a path brings, as `type`."""
    if not type.is_integer:
        return None
    given = [(value.type, tracer.mark_of(value)) for value in values if isinstance(value, Expression)]
    kinds = {mark in (None, Mark.OR_LITERAL) and wraps(item) and item.scalar for item, mark in given}
    marks = {mark for _, mark in given}
    if Mark.UNDECIDED in marks:
        return Mark.UNDECIDED
    if any(kinds):
        if kinds != {wraps(type) and type.scalar}:
            return Mark.UNDECIDED
        has_int = any(isinstance(value, int) and value <= int64.maximum for value in values)
        return Mark.OR_LITERAL if has_int or Mark.OR_LITERAL in marks else None
    # One large literal by itself is a uint64, as where a hash starts.
    if type.scalar is not uint64 or not (given or values[1:]):
        return None
    return Mark.LITERAL if marks <= {Mark.LITERAL} else Mark.LARGE


def _has_more_digits(value: Value) -> bool:
    if isinstance(value, Expression):
        return value.type.is_abstract
    return isinstance(value, float) and math.isfinite(value) and build.constant(value, float32).value != value


def _literal_type(literal: float) -> Type:
    return (
        bool_ if isinstance(literal, bool) else abstract_int if isinstance(literal, int) else abstract_float
    )


def _fixed_for(literal: float, type: Type, context: Type, tracer: Tracer) -> Type:
    """`type`, in which `literal` meets `context`, made concrete and wide enough for its value."""
    if isinstance(literal, int):
        require_64_bits(literal)
    if type.is_abstract:
        type = type.with_scalar(tracer.real if type.is_float else int64)
    if type.is_float:
        is_lost = 0 < abs(literal) < type.smallest or type.largest < abs(literal) < math.inf
        is_lost = is_lost or (abs(literal) == math.inf and not type.row.infinities)
        return promote(type, float32) if is_lost else type
    if _fits(literal, type):
        return type
    return promote(context, int64 if _fits(literal, int64) else uint64)


def _fits(literal: float, type: Type) -> bool:
    return type.minimum <= literal <= type.maximum


def require_64_bits(literal: int) -> None:
    if not int64.minimum <= literal <= uint64.maximum:
        raise CompileError("this integer needs more than 64 bits", "Write it as a float.")


def _remedy(value: Value, usual: str) -> str:
    return (isinstance(value, Special) and value.remedy) or usual


def require_number(value: Value) -> Value:
    if not is_number(value):
        remedy = (
            _remedy(value, "Index it to get an element.")
            if isinstance(value, Special | tuple)
            else "Use a number here."
        )
        raise CompileError(f"expected a number or a vector, not {describe(value)}", remedy)
    return value


def float_type(tracer: Tracer, values: Iterable[Value]) -> Type:
    # No integer type holds both a uint64 and a signed integer, but the float will.
    type = common_type(tracer, map(_as_signed, values))
    return type if type.is_float else type.with_scalar(tracer.real)


def _as_signed(value: Value) -> Value:
    if isinstance(value, Expression):
        return build.cast(value, value.type.signed) if value.type.scalar is uint64 else value
    return int64.maximum if isinstance(value, int) and int64.maximum < value <= uint64.maximum else value


def typed(tracer: Tracer, value: Value) -> Expression:
    """`value`, with a literal at its default type."""
    return convert(value, common_type(tracer, [value]))


def convert(value: Value, type: Type) -> Expression:
    """`value` as `type`. A scalar fills a vector's lanes."""
    if isinstance(value, Expression):
        if value.type is type:
            return value
        if value.type.lanes not in (1, type.lanes):
            remedy = "Pick a lane, as in v.x, or reduce the vector, as in sum(v)."
            raise CompileError(f"cannot convert {value.type} to {type}", remedy)
        return build.cast(value, type)
    if type.is_integer and isinstance(value, int) and type.minimum <= value <= type.maximum:
        return build.constant(value, type)
    if isinstance(require_number(value), int):
        require_64_bits(value)
    if type.is_integer and not (math.isfinite(value) and _fits(int(value), type)):
        raise CompileError(f"{value} does not fit in {type.scalar}", "Use a wider type.")
    return build.literal(value, type)


def fit(tracer: Tracer, value: Value, type: Type) -> Expression:
    """`convert`, where nobody asked for it: a value that an integer `type` does not hold is a fault."""
    if isinstance(value, Expression):
        if value.type.lanes in (1, type.lanes):
            return build.exact_cast(value, type)
    elif type.is_integer and is_number(value):
        if isinstance(value, int):
            require_64_bits(value)
        if not (math.isfinite(value) and _fits(int(value), type)):
            tracer.fault(f"{value} does not fit in {type.scalar}")
            return build.constant(0, type)
    return convert(value, type)


def choose(test: Expression, if_true: Value, if_false: Value, type: Type) -> Expression:
    return build.choose(test, convert(if_true, type), convert(if_false, type))


def concrete(tracer: Tracer, value: Value) -> Expression:
    """`typed`, for where the bits or the dtype can be seen. A Python float is a float32 there."""
    expression = typed(tracer, value)
    return build.cast(expression, fixed(expression.type, tracer.index))


def integer(tracer: Tracer, value: Value, what: str) -> Expression:
    """An index or a coordinate, as an `int`."""
    if isinstance(value, Expression) and value.type is tracer.index:
        return value
    if isinstance(value, int) and not isinstance(value, bool) and _fits(value, int64):
        return build.constant(value, int64)
    type = common_type(tracer, [value]) if is_number(value) else None
    if type is None or not type.is_integer or type.lanes > 1:
        raise CompileError(
            f"{what} must be an integer, not {describe(value)}",
            _remedy(value, "Convert with int(), or divide with //."),
        )
    return fit(tracer, value, int64)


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
