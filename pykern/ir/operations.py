"""The operations, and their meaning in NumPy. The interpreter and the constant folder both use this table.

- Integers wrap at their width. `floordiv` and `mod` floor, and give 0 for an integer divisor of 0.
- A shift by the width or more, or by a negative count, shifts every bit out.
- Floats follow IEEE 754 and round to nearest at each operation, though a device may fuse `a * b + c`.
- `min` and `max` are Python's: the first operand unless the second is strictly smaller or larger.
  `fmin` and `fmax` ignore a NaN.
- `cast` from float to integer truncates, saturates and turns NaN into 0. Between integers it wraps.
  To bool it tests against zero. It keeps the number of lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pykern.ir.types import Type


class Row(NamedTuple):
    """`form` says how types relate, lane counts being equal unless noted.

    same: operands and result share a type. compare: operands share a type, the result is bool.
    choose: a bool, then two of the result's type. convert: one operand of any type.
    vector: scalars, one a lane or one for all. dot: two vectors of the result's scalar type.
    """

    arity: int | None
    form: str
    # NumPy's kind letters for the operands that it takes.
    kinds: str
    evaluate: Callable[..., Any] | None = None


def _precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes in float64, so that the result is the declared type's nearest on every host."""
    return lambda *operands: function(*(np.asarray(operand, np.float64) for operand in operands))


def _from_math(function: Callable[[float], float]) -> Callable[..., Any]:
    return _precise(np.vectorize(function, otypes=[np.float64]))


def _quotient(left: Any, right: Any) -> Any:
    return (left - np.fmod(left, right)) // right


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
    "add": Row(2, "same", "iuf", np.add),
    "sub": Row(2, "same", "iuf", np.subtract),
    "mul": Row(2, "same", "iuf", np.multiply),
    "div": Row(2, "same", "f", np.divide),
    "neg": Row(1, "same", "iuf", np.negative),
    "abs": Row(1, "same", "if", np.abs),
    "floordiv": Row(2, "same", "iuf", np.floor_divide),
    "mod": Row(2, "same", "iuf", np.mod),
    # C's / and %, for a divisor that is not 0 and a quotient that fits.
    "quotient": Row(2, "same", "iu", _quotient),
    "remainder": Row(2, "same", "iu", np.fmod),
    "lshift": Row(2, "same", "iu", np.left_shift),
    "rshift": Row(2, "same", "iu", np.right_shift),
    # The hardware's shifts, for a count from 0 to the width less one.
    "shl": Row(2, "same", "iu", np.left_shift),
    "shr": Row(2, "same", "iu", np.right_shift),
    "and": Row(2, "same", "biu", np.bitwise_and),
    "or": Row(2, "same", "biu", np.bitwise_or),
    "xor": Row(2, "same", "biu", np.bitwise_xor),
    # Every bit of an integer, or the truth of a bool.
    "not": Row(1, "same", "biu", np.invert),
    # Scalars only. The second operand is evaluated only if it decides the result.
    "logical_and": Row(2, "same", "b", np.logical_and),
    "logical_or": Row(2, "same", "b", np.logical_or),
    "min": Row(2, "same", "iuf", lambda left, right: np.where(right < left, right, left)),
    "max": Row(2, "same", "iuf", lambda left, right: np.where(right > left, right, left)),
    "fmin": Row(2, "same", "f", np.fmin),
    "fmax": Row(2, "same", "f", np.fmax),
    # (index, length): Python's negative indices.
    "from_end": Row(2, "same", "i", lambda index, length: np.where(index < 0, index + length, index)),
    "lt": Row(2, "compare", "iuf", np.less),
    "le": Row(2, "compare", "iuf", np.less_equal),
    "gt": Row(2, "compare", "iuf", np.greater),
    "ge": Row(2, "compare", "iuf", np.greater_equal),
    "eq": Row(2, "compare", "biuf", np.equal),
    "ne": Row(2, "compare", "biuf", np.not_equal),
    # A scalar condition, and only the chosen operand is evaluated.
    "select": Row(3, "choose", "biuf", np.where),
    # Lane by lane, all three evaluated.
    "where": Row(3, "choose", "biuf", np.where),
    "cast": Row(1, "convert", "biuf"),
    # The same bits as a type of the same width, never bool or half.
    "bitcast": Row(1, "convert", "iuf"),
    "vector": Row(None, "vector", "biuf"),
    "dot": Row(2, "dot", "f"),
    "fma": Row(3, "same", "f", _precise(lambda left, right, addend: left * right + addend)),
    "pow": Row(2, "same", "f", _precise(np.power)),
    "atan2": Row(2, "same", "f", _precise(np.arctan2)),
    "hypot": Row(2, "same", "f", _precise(np.hypot)),
    "fmod": Row(2, "same", "f", np.fmod),
    "copysign": Row(2, "same", "f", np.copysign),
    "erf": Row(1, "same", "f", _from_math(math.erf)),
    "erfc": Row(1, "same", "f", _from_math(math.erfc)),
    **{name: Row(1, "same", "f", _precise(function)) for name, function in _FLOAT_FUNCTIONS.items()},
}

# The operations that sum: they make a carried half an accumulator, and are done at its width.
ADDITIONS = frozenset({"add", "sub", "fma", "dot"})
LAZY = frozenset({"select", "logical_and", "logical_or"})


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


def faults(name: str, value: np.ndarray, *operands: np.ndarray) -> np.ndarray | None:
    """Where an integer operation with result `value` divided by zero or, being signed, overflowed.

    Both have a defined result, but the interpreter reports them, so the folder leaves them alone.
    """
    if value.dtype.kind not in "iu":
        return None
    lowest = np.iinfo(value.dtype).min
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
    return None


def _cast(value: np.ndarray, result: Type) -> np.ndarray:
    if value.dtype.kind != "f" or not result.is_integer:
        return value.astype(result.dtype)
    wide = value.astype(np.float64)
    above, below = wide >= float(result.maximum + 1), wide <= float(result.minimum)
    inside = np.where(above | below | np.isnan(wide), 0, wide).astype(result.dtype)
    return np.where(above, result.dtype.type(result.maximum), np.where(below, result.minimum, inside))
