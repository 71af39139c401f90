"""Tiles: blocks of one or two axes that a work group holds together. The names are Triton's.

A tile's sides are powers of two, known at compile time. Operators, `pk.where` and the maths functions work
element by element and broadcast as in NumPy. A tile has `.shape`, `.dtype`, `.T` and `.astype(dtype)` (or
`.to(dtype)`), and `tile[:, None]` and `tile[None, :]` make a column and a row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pykern.ir.types import SCALARS
from pykern.language import maths
from pykern.language.intrinsics import kernel_only

__all__ = [
    "arange",
    "atomic_add",
    "atomic_and",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "cdiv",
    "dot",
    "full",
    "load",
    "max",
    "min",
    "store",
    "sum",
    "trans",
    "zeros",
]

# What `triton.language` has, and pykern has elsewhere.
_RENAMED = {
    "constexpr": "pk.Const",
    "debug_barrier": "pk.barrier",
    "maximum": "pk.max",
    "minimum": "pk.min",
    "num_programs": "pk.grid_size(axis) // pk.group_size(axis)",
    "program_id": "pk.group_id",
    "range": "range",
    "static_range": "pk.unroll(range(...))",
}


def _missing(name: str) -> Any:
    is_general = getattr(getattr(maths, name, None), "__module__", "") == maths.__name__
    instead = f"pk.{name}" if is_general or name in (type.name for type in SCALARS) else _RENAMED.get(name)
    raise AttributeError(f"pykern.tile has no {name!r}" + (f"; use {instead}" if instead else ""))


if not TYPE_CHECKING:  # a type checker would take any name for an attribute
    __getattr__ = _missing


def cdiv(size: Any, block: Any) -> Any:
    """How many blocks cover `size`. It works on the host too."""
    return (size + block - 1) // block


@kernel_only
def arange(start: int, stop: int) -> Any:
    """The integers from `start` up to `stop`, both known at compile time."""


@kernel_only
def zeros(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """A tile of zeros."""


@kernel_only
def full(shape: int | tuple[int, ...], value: Any, dtype: Any) -> Any:
    """A tile with `value` everywhere."""


@kernel_only
def load(source: Any, indices: Any, mask: Any = None, other: Any = 0) -> Any:
    """The elements of an array or a tensor at `indices`: an integer or an integer tile for each axis.

    A tensor's axes are HWC, BHWC or BHWDC. Where an index is negative or too large, or `mask` is false,
    the element is `other`.
    """


@kernel_only
def store(destination: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """Writes `value` at `indices`, except where an index is out of range or `mask` is false.

    A tensor takes whole slices, so its channel index is a multiple of 4 plus an `arange` of at least 4.
    """


@kernel_only
def atomic_add(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """Adds each element of `value` at `indices` indivisibly, once for the whole group.

    The indices and the value may be single numbers. It skips the same elements as `store`.
    """


@kernel_only
def atomic_min(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """As `atomic_add`, keeping the smaller and ignoring NaN."""


@kernel_only
def atomic_max(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """As `atomic_add`, keeping the larger and ignoring NaN."""


@kernel_only
def atomic_and(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """As `atomic_add`, with `&` on integers or bools."""


@kernel_only
def atomic_or(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """As `atomic_add`, with `|` on integers or bools."""


@kernel_only
def atomic_xor(array: Any, indices: Any, value: Any, mask: Any = None) -> None:
    """As `atomic_add`, with `^` on integers or bools."""


@kernel_only
def dot(left: Any, right: Any, acc: Any = None, input_precision: str = "ieee") -> Any:
    """`acc + left @ right`. Halves are summed as `pk.accum` and small integers as int32, or as `acc` if wider.

    `input_precision="tf32"` lets a device round float32 operands to ten bits of fraction.
    """


@kernel_only
def trans(tile: Any) -> Any:
    """The tile with its axes swapped."""


@kernel_only
def sum(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """The sums along `axis`, or of everything. With no axis left, the result is a plain number."""


@kernel_only
def max(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """As `sum`, for the largest element. It ignores NaN."""


@kernel_only
def min(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """As `sum`, for the smallest element. It ignores NaN."""
