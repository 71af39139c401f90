"""The operations: their types and their meaning, for the verifier, the constant folder and the interpreter.

- Unsigned integers wrap at their width. `floordiv` and `mod` floor. A shift by the width or more shifts every bit out.
- Signed overflow, an integer divisor of 0 and a negative shift count are `faults`. Each still has a result, for the
  work item that goes on: wrapped, 0, and every bit shifted out.
- Floats follow IEEE 754 and round to nearest at each operation, though a device may fuse `a * b + c`.
- `min` and `max` are Python's: the first operand unless the second is strictly smaller or larger.
  `fmin` and `fmax` ignore a NaN.
- `cast` from float to integer truncates, saturates and turns NaN into 0. Between integers it wraps.
  To bool it tests against zero. It keeps the number of lanes. An `exact` one faults where the value does not fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pykern.ir import philox
from pykern.ir.types import BY_DTYPE, Type, bool_, float32, int32, uint32, uint64


class Form(NamedTuple):
    """How the types of an operation relate."""

    # The result's type, from the last operand's. None if each use states it.
    result: Callable[[Type], Type] | None
    # Whether operands of these types can give this result.
    fits: Callable[[Sequence[Type], Type], bool]


def _alike(operands: Sequence[Type], result: Type) -> bool:
    return len(set(operands)) == 1


SAME = Form(lambda last: last, _alike)
LOGICAL = Form(lambda last: last, lambda operands, result: set(operands) == {bool_})
COMPARE = Form(lambda last: last.with_scalar(bool_), _alike)
DOT = Form(lambda last: last.scalar, _alike)
SELECT = Form(lambda last: last, lambda operands, result: [*operands] == [bool_, result, result])
WHERE = Form(
    lambda last: last, lambda operands, result: [*operands] == [result.with_scalar(bool_), result, result]
)
WIDENING = Form(lambda last: last.with_lanes(2), lambda operands, result: set(operands) == {uint32})
BYTE_DOT = Form(
    lambda last: last,
    lambda operands, result: (
        result is int32 and all(each.is_byte and each.lanes == 4 for each in operands[:2])
    ),
)
CAST = Form(None, lambda operands, result: result.lanes == operands[0].lanes and not result.fields)
BITCAST = Form(
    None,
    lambda operands, result: result.kind in "iuf" and result.unsigned is operands[0].unsigned,
)
# Scalars, one a lane or one for all.
VECTOR = Form(
    None, lambda operands, result: len(operands) in (1, result.lanes) and set(operands) == {result.scalar}
)


def _random(scalar: Type) -> Form:
    return Form(
        lambda last: last.with_scalar(scalar),
        lambda operands, result: set(operands) == {result.with_scalar(uint64)},
    )


class Row(NamedTuple):
    arity: int | None
    form: Form
    # The kinds that its last operand may have, as in `pykern.ir.scalars`.
    kinds: str
    evaluate: Callable[..., Any] | None = None


def _precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes in float64, so that the result is the declared type's nearest on every host."""
    return lambda *operands: function(*(np.asarray(operand, np.float64) for operand in operands))


def _from_math(function: Callable[[float], float]) -> Callable[..., Any]:
    return _precise(np.vectorize(function, otypes=[np.float64]))


def _gamma(value: float) -> float:
    """C's results, where Python raises."""
    try:
        return math.gamma(value)
    except (OverflowError, ValueError):
        return math.copysign(math.inf, value) if value > -1 else math.nan


def _log_gamma(value: float) -> float:
    try:
        return math.lgamma(value)
    except (OverflowError, ValueError):
        return math.inf


def _dot_bytes(left: Any, right: Any, addend: Any) -> Any:
    return addend + (left.astype(np.int32) * right).sum(-1, keepdims=True)


def _quotient(left: Any, right: Any) -> Any:
    return (left - np.fmod(left, right)) // right


def _halves_of_product(left: Any, right: Any) -> Any:
    return np.concatenate([left * right, left.astype(np.uint64) * right >> 32], axis=-1)


_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "cbrt": np.cbrt,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
}

OPERATIONS: dict[str, Row] = {
    "add": Row(2, SAME, "iuf", np.add),
    "sub": Row(2, SAME, "iuf", np.subtract),
    "mul": Row(2, SAME, "iuf", np.multiply),
    # Of two uint32 scalars: the low and the high half of the product.
    "mul_wide": Row(2, WIDENING, "u", _halves_of_product),
    "div": Row(2, SAME, "f", np.divide),
    "neg": Row(1, SAME, "iuf", np.negative),
    "abs": Row(1, SAME, "if", np.abs),
    "floordiv": Row(2, SAME, "iuf", np.floor_divide),
    "mod": Row(2, SAME, "iuf", np.mod),
    # C's / and %, for a divisor that is not 0 and a quotient that fits.
    "quotient": Row(2, SAME, "iu", _quotient),
    "remainder": Row(2, SAME, "iu", np.fmod),
    "lshift": Row(2, SAME, "iu", np.left_shift),
    "rshift": Row(2, SAME, "iu", np.right_shift),
    # The hardware's shifts, for a count from 0 to the width less one.
    "shl": Row(2, SAME, "iu", np.left_shift),
    "shr": Row(2, SAME, "iu", np.right_shift),
    "and": Row(2, SAME, "biu", np.bitwise_and),
    "or": Row(2, SAME, "biu", np.bitwise_or),
    "xor": Row(2, SAME, "biu", np.bitwise_xor),
    # Every bit of an integer, or the truth of a bool.
    "not": Row(1, SAME, "biu", np.invert),
    # Scalars only. The second operand is evaluated only if it decides the result.
    "logical_and": Row(2, LOGICAL, "b", np.logical_and),
    "logical_or": Row(2, LOGICAL, "b", np.logical_or),
    "min": Row(2, SAME, "iuf", lambda left, right: np.where(right < left, right, left)),
    "max": Row(2, SAME, "iuf", lambda left, right: np.where(right > left, right, left)),
    "fmin": Row(2, SAME, "f", np.fmin),
    "fmax": Row(2, SAME, "f", np.fmax),
    # (index, length): Python's negative indices.
    "from_end": Row(2, SAME, "i", lambda index, length: np.where(index < 0, index + length, index)),
    "lt": Row(2, COMPARE, "iuf", np.less),
    "le": Row(2, COMPARE, "iuf", np.less_equal),
    "gt": Row(2, COMPARE, "iuf", np.greater),
    "ge": Row(2, COMPARE, "iuf", np.greater_equal),
    "eq": Row(2, COMPARE, "biuf", np.equal),
    "ne": Row(2, COMPARE, "biuf", np.not_equal),
    # A scalar condition, and only the chosen operand is evaluated.
    "select": Row(3, SELECT, "biuf", np.where),
    # Lane by lane, all three evaluated.
    "where": Row(3, WHERE, "biuf", np.where),
    "cast": Row(1, CAST, "biuf"),
    # The same bits as a type of the same width, never bool or half.
    "bitcast": Row(1, BITCAST, "iuf"),
    "vector": Row(None, VECTOR, "biuf"),
    "dot": Row(2, DOT, "f"),
    # The dot product of two vectors of 4 bytes, of either sign, added to an int32 that has room for it.
    "dot_bytes": Row(3, BYTE_DOT, "i", _dot_bytes),
    "fma": Row(3, SAME, "f", _precise(lambda left, right, addend: left * right + addend)),
    "pow": Row(2, SAME, "f", _precise(np.power)),
    "atan2": Row(2, SAME, "f", _precise(np.arctan2)),
    "hypot": Row(2, SAME, "f", _precise(np.hypot)),
    "fmod": Row(2, SAME, "f", np.fmod),
    "copysign": Row(2, SAME, "f", np.copysign),
    # (seed, offset)
    "rand": Row(2, _random(float32), "u", philox.rand),
    "randn": Row(2, _random(float32), "u", philox.randn),
    "randint": Row(2, _random(uint32), "u", philox.randint),
    "gamma": Row(1, SAME, "f", _from_math(_gamma)),
    "lgamma": Row(1, SAME, "f", _from_math(_log_gamma)),
    "erf": Row(1, SAME, "f", _from_math(math.erf)),
    "erfc": Row(1, SAME, "f", _from_math(math.erfc)),
    **{name: Row(1, SAME, "f", _precise(function)) for name, function in _FLOAT_FUNCTIONS.items()},
}

# The operations that sum: they make a carried half an accumulator, and are done at its width.
ADDITIONS = frozenset({"add", "sub", "fma", "dot"})
RANDOM = frozenset({"rand", "randn", "randint"})
_FAULTY = frozenset({"add", "sub", "mul", "neg", "abs", "floordiv", "mod", "lshift", "rshift"})
LAZY = frozenset({"select", "logical_and", "logical_or"})


def result_type(name: str, operands: Sequence[Type], stated: Type | None = None) -> Type | None:
    """What the operation gives for operands of these types, or None if it does not take them.

    `stated` is the type that a cast, a bitcast or a vector asks for. So a node is well typed if this gives
    back its own type.
    """
    arity, form, kinds, _ = OPERATIONS[name]
    if not operands or arity not in (None, len(operands)) or operands[-1].kind not in kinds:
        return None
    result = form.result(operands[-1]) if form.result else stated
    return result if result and form.fits(operands, result) else None


def evaluate(name: str, result: Type, *operands: np.ndarray) -> np.ndarray:
    """Applies an operation to arrays whose last axis is the lanes: of length 1 for a scalar.

    The caller silences NumPy's floating-point warnings.
    """
    if name == "cast":
        return _cast(operands[0], result)
    if name == "bitcast":
        return np.ascontiguousarray(operands[0]).view(result.dtype)
    if name == "vector":
        return np.concatenate(np.broadcast_arrays(*operands * (result.lanes // len(operands))), axis=-1)
    if name == "dot":
        products = operands[0] * operands[1]
        return sum((products[..., lane, None] for lane in range(1, products.shape[-1])), products[..., :1])
    function = OPERATIONS[name].evaluate
    assert function
    return function(*operands).astype(result.dtype, copy=False)


def can_fault(name: str, result: Type, exact: bool) -> bool:
    """Whether an operation has `faults` that count: an exact cast does, and other exact operations do not."""
    return result.is_integer and (name == "cast" if exact else name in _FAULTY)


def faults(name: str, value: np.ndarray, *operands: np.ndarray) -> np.ndarray | None:
    """Where an integer operation with result `value` is a fault. A cast is taken to be `exact`.

    The folder leaves these alone, so that they are raised if they are reached.
    """
    type = BY_DTYPE[value.dtype]
    if not type.is_integer:
        return None
    lowest = type.minimum
    if name == "cast":
        return _misfits(operands[0], value, type)
    if name in ("floordiv", "mod"):
        zero = operands[1] == 0
        return zero | (operands[0] == lowest) & (operands[1] == -1) if lowest and name == "floordiv" else zero
    if not lowest:
        return None
    match name, operands:
        case "add", (left, right):
            return ((left ^ value) & (right ^ value)) < 0
        case "sub", (left, right):
            return ((left ^ right) & (left ^ value)) < 0
        case "mul", (left, right):
            # A wrapped product is off by a multiple of 2 ** bits, far beyond float64's rounding.
            return np.abs(left.astype(np.float64) * right - value) > -float(lowest)
        case "neg" | "abs", (operand,):
            return operand == lowest
        case "lshift", (left, right):
            return (right < 0) | (np.right_shift(value, right) != left)
        case "rshift", (left, right):
            return np.broadcast_to(right < 0, value.shape)
    return None


def _misfits(operand: np.ndarray, value: np.ndarray, type: Type) -> np.ndarray:
    if not BY_DTYPE[operand.dtype].is_float:
        return (value.astype(operand.dtype) != operand) | ((value < 0) != (operand < 0))
    whole = np.trunc(operand.astype(np.float64))
    return ~((whole >= float(type.minimum)) & (whole < float(type.maximum + 1)))


def _cast(value: np.ndarray, result: Type) -> np.ndarray:
    if not (result.is_integer and BY_DTYPE[value.dtype].is_float):
        return value.astype(result.dtype)
    wide = value.astype(np.float64)
    above, below = wide >= float(result.maximum + 1), wide <= float(result.minimum)
    inside = np.where(above | below | np.isnan(wide), 0, wide).astype(result.dtype)
    return np.where(above, result.dtype.type(result.maximum), np.where(below, result.minimum, inside))
