"""Constructors for expressions. They fold constants and drop identities, so passes need not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from pykern.ir.identities import IDENTITIES
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Buffer,
    Constant,
    Expression,
    Literal,
    Operation,
    Swizzle,
    Variable,
    WorkItem,
)
from pykern.ir.operations import OPERATIONS, evaluate, faults
from pykern.ir.types import Type, bool_, holds, int64, wraps

Operand = Expression | int | float

# A failed `isinstance` is slow, and every operand of every operation is asked.
_CONSTANTS = (Constant, Literal)


def constant(value: Any, type: Type) -> Constant:
    """`value` rounded or wrapped to `type`."""
    if not type.is_float:
        return _whole(bool(value) if type.is_bool else int(value), type)
    if abs(value) <= type.largest:
        return Constant(type, (), float(type.dtype.type(value)))
    with np.errstate(over="ignore"):
        return Constant(type, (), float(type.dtype.type(value)))


def literal(value: float, type: Type) -> Constant:
    """A Python number in a context of `type`. It keeps its digits if they may yet be wanted."""
    rounded = constant(value, type)
    is_open = type.is_abstract or (type.is_float and type.bits < 32 and rounded.value != value)
    return Literal(type, (), rounded.value, value) if is_open else rounded


def _with_lanes(value: Constant, lanes: int) -> Constant:
    type = value.type.with_lanes(lanes)
    if isinstance(value, Literal):
        return Literal(type, (), value.value, value.written)
    return Constant(type, (), value.value)


@lru_cache(4096)
def _whole(value: int, type: Type) -> Constant:
    return Constant(
        type, (), value if type.is_bool else (value - type.minimum) % (1 << type.bits) + type.minimum
    )


TRUE: Expression = constant(True, bool_)
FALSE: Expression = constant(False, bool_)


def variable(name: str, type: Type) -> Variable:
    return Variable(type, (), name)


def is_constant(expression: Expression, value: Any) -> bool:
    return isinstance(expression, Constant) and expression.value == value


def apply(name: str, *operands: Operand, exact: bool = False) -> Expression:
    """An operation whose result type follows from its operands. Python numbers take their neighbours' type."""
    for typed in reversed(operands):
        if isinstance(typed, Expression):
            break
    common, result = typed.type, OPERATIONS[name].form.result  # type: ignore[union-attr]
    assert result, f"{name} needs its type stated"
    expressions = tuple(
        [item if isinstance(item, Expression) else constant(item, common) for item in operands]
    )
    return operation(name, result(common), expressions, exact)


def operation(name: str, type: Type, operands: tuple[Expression, ...], exact: bool = False) -> Expression:
    constants = 0
    for operand in operands:
        if operand.__class__ in _CONSTANTS:
            constants += 1
    if constants:
        simpler = _fold(name, type, operands, exact) if constants == len(operands) else None
        if simpler := simpler or _drop_identity(name, type, operands, exact):
            return simpler
    return Operation(type, operands, name, exact)


# Whole constants are shared, so the same few folds recur, and NumPy takes long over each.
@lru_cache(4096)
def _fold(name: str, type: Type, operands: tuple[Constant, ...], exact: bool) -> Expression | None:
    if name == "vector":
        first = operands[0]
        alike = all(repr(operand.value) == repr(first.value) for operand in operands)
        return _with_lanes(first, type.lanes) if alike else None
    arrays = [np.full(operand.type.lanes, operand.value, operand.type.dtype) for operand in operands]
    with np.errstate(all="ignore"):
        value = evaluate(name, type, *arrays)
        faulty = faults(name, value, *arrays) if exact or name != "cast" else None
    if faulty is not None and faulty.any():
        return None
    if type.is_abstract:
        return literal(value[0].item(), type)
    return Constant(type, (), value[0].item()) if type.is_float else _whole(value[0].item(), type)


def _drop_identity(name: str, type: Type, operands: tuple[Expression, ...], exact: bool) -> Expression | None:
    for at, value, keeps, kinds, needs_exact in IDENTITIES.get(name, ()):
        operand = operands[at]
        applies = isinstance(operand, Constant) and operand.value == value
        if applies and type.kind in kinds and exact >= needs_exact:
            return operands[keeps]
    return None


def cast(value: Expression, type: Type) -> Expression:
    """`value` converted to `type`; a scalar is repeated into a vector's lanes."""
    if value.type is type:
        return value
    if value.type.scalar is not type.scalar:
        value = operation("cast", value.type.with_scalar(type.scalar), (value,))
    return value if value.type is type else operation("vector", type, (value,))


def exact_cast(value: Expression, type: Type) -> Expression:
    """`cast`, which is a fault where an integer `type` does not hold the value, less its fraction."""
    if type.is_integer and not holds(type, value.type):
        value = operation("cast", value.type.with_scalar(type.scalar), (value,), exact=True)
    return cast(value, type)


def bitcast(value: Expression, scalar: Type) -> Expression:
    type = value.type.with_scalar(scalar)
    # Never folded: a Python float would not keep a NaN's bits.
    return value if type is value.type else Operation(type, (value,), "bitcast")


def vector(lanes: Sequence[Expression]) -> Expression:
    if len(lanes) == 1:
        return lanes[0]
    return operation("vector", lanes[0].type.with_lanes(len(lanes)), tuple(lanes))


def swizzle(value: Expression, *lanes: int) -> Expression:
    type = value.type.with_lanes(len(lanes))
    if lanes == tuple(range(value.type.lanes)):
        return value
    if isinstance(value, Constant):
        return _with_lanes(value, len(lanes))
    if isinstance(value, Swizzle):
        return swizzle(value.operands[0], *(value.lanes[lane] for lane in lanes))
    if isinstance(value, Operation) and value.name == "vector" and len(lanes) == 1:
        return value.operands[lanes[0] % len(value.operands)]
    return Swizzle(type, (value,), lanes)


def lanes_of(value: Expression) -> list[Expression]:
    return [swizzle(value, lane) for lane in range(value.type.lanes)]


def choose(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    """`select` for a scalar condition, `where` for a vector."""
    return apply("select" if condition.type.lanes == 1 else "where", condition, if_true, if_false)


def all_of(conditions: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: apply("logical_and", left, right), conditions, TRUE)


def any_of(conditions: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: apply("logical_or", left, right), conditions, FALSE)


def atomics(name: str, buffer: Buffer, operands: tuple[Expression, ...]) -> list[Atomic]:
    """One for each lane of the values. They all read the `operands`, which must be fit to repeat."""
    indices, values = operands[: len(buffer.shape)], operands[len(buffer.shape) :]
    found = []
    for lane, parts in enumerate(zip(*map(lanes_of, values))):
        old = variable("old", buffer.element.scalar)
        if lane and buffer.element.lanes == 1:
            found.append(Atomic((*indices[:-1], add(indices[-1], lane), *parts), old, name, buffer))
        else:
            found.append(Atomic((*indices, *parts), old, name, buffer, lane))
    return found


def checked_atomics(
    name: str, buffer: Buffer, operands: tuple[Expression, ...], is_used: bool = False
) -> list[Atomic | Assign]:
    """`atomics`, each followed by its `checked_update` where it `may_overflow`. `is_used` is of the old values."""
    found: list[Atomic | Assign] = []
    for atomic in atomics(name, buffer, operands):
        found.append(atomic)
        atomic.may_tear = not is_used
        if may_overflow(name, buffer):
            found.append(checked_update(atomic, name, cast(atomic.operands[-1], int64)))
    return found


def may_overflow(atomic: str, buffer: Buffer) -> bool:
    return atomic == "add" and buffer.element.is_integer and not wraps(buffer.element)


def checked_update(atomic: Atomic, name: str, share: Expression) -> Assign:
    """To follow `atomic`: a fault if the element does not hold the operation `name` on its old value and `share`."""
    result = apply(name, exact_cast(atomic.target, share.type), share)
    return Assign((exact_cast(result, atomic.target.type),), variable("updated", atomic.target.type))


# Arithmetic on addresses and ids, which cannot overflow.


def add(left: Operand, right: Operand) -> Expression:
    return apply("add", left, right, exact=True)


def subtract(left: Operand, right: Operand) -> Expression:
    return apply("sub", left, right, exact=True)


def multiply(left: Operand, right: Operand) -> Expression:
    return apply("mul", left, right, exact=True)


def flatten(indices: Sequence[Expression], sizes: Sequence[Operand]) -> Expression:
    """The C-order position of `indices` in an array of shape `sizes`."""
    position = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        position = add(multiply(position, size), index)
    return position


def linear_local_id(group: Sequence[int], type: Type) -> Expression:
    axes = [axis for axis in (2, 1, 0) if group[axis] > 1] or [0]
    return flatten([WorkItem(type, (), "local_id", axis) for axis in axes], [group[axis] for axis in axes])
