"""Tiles: blocks of any rank that a work group holds together. The names are Triton's.

A tile's sides are powers of two, known at compile time. Operators, `pk.where` and the maths functions work
element by element and broadcast as in NumPy. A tile has `.shape`, `.ndim`, `.size`, `.dtype`, `.T` and
`.astype(dtype)` (or `.to(dtype)`), and takes NumPy's integers, constant slices, `None` and `...` as indices.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pykern.language import maths
from pykern.language.intrinsics import kernel_only

__all__ = [
    "arange",
    "argmax",
    "argmin",
    "associative_scan",
    "atomic_add",
    "atomic_and",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "broadcast_to",
    "cat",
    "cdiv",
    "cumprod",
    "cumsum",
    "dot",
    "expand_dims",
    "flip",
    "full",
    "gather",
    "histogram",
    "interleave",
    "join",
    "load",
    "max",
    "min",
    "permute",
    "ravel",
    "reduce",
    "reduce_or",
    "reshape",
    "softmax",
    "sort",
    "split",
    "store",
    "sum",
    "swizzle2d",
    "topk",
    "trans",
    "xor_sum",
    "zeros",
    "zeros_like",
]
# These are a tile's methods too.
METHODS = {
    *("broadcast_to", "expand_dims", "flip", "permute", "ravel", "reshape", "trans", "gather", "split"),
    *("sum", "max", "min", "argmax", "argmin", "reduce", "reduce_or", "xor_sum"),
    *("associative_scan", "cumprod", "cumsum", "histogram", "sort", "topk"),
}


def _missing(name: str) -> Any:
    from pykern.language.triton_names import INSTEAD

    is_general = getattr(getattr(maths, name, None), "__module__", "") == maths.__name__
    instead = INSTEAD.get(name, f"pk.{name}" if is_general else None)
    raise AttributeError(f"pykern.tile has no {name!r}" + (f"; use {instead}" if instead else ""))


if not TYPE_CHECKING:  # a type checker would take any name for an attribute
    __getattr__ = _missing


def cdiv(size: Any, block: Any) -> Any:
    """How many blocks cover `size`. It works on the host too."""
    return (size + block - 1) // block


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Renumbers the blocks of a grid, so that neighbours go down bands of `size_g` rows and share what they read."""
    band, place = divmod(i * size_j + j, size_g * size_j)
    left = size_i - band * size_g
    height = left if left < size_g else size_g
    return band * size_g + place % height, place // height


def softmax(tile: Any, dim: int = 0) -> Any:
    """`exp(tile)`, scaled to a sum of 1 along `dim`."""
    powers = maths.exp(tile - max(tile, dim, True))
    return powers / sum(powers, dim, True)


@kernel_only
def arange(start: int, stop: int) -> Any:
    """The integers from `start` up to `stop`, both known at compile time."""


@kernel_only
def zeros(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """A tile of zeros."""


@kernel_only
def zeros_like(tile: Any) -> Any:
    """A tile of zeros, of that shape and type."""


@kernel_only
def full(shape: int | tuple[int, ...], value: Any, dtype: Any) -> Any:
    """A tile with `value` everywhere."""


@kernel_only
def load(source: Any, indices: Any, mask: Any = None, other: Any = 0) -> Any:
    """The elements of an array, a constant array or a tensor at `indices`: an integer or a tile for each axis.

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
    """`acc + left @ right`. Halves are summed as `pk.accum` or as `acc` if wider, and integers exactly.

    Axes before the last two are batches, and broadcast.
    `input_precision="tf32"` lets a device round float32 operands to ten bits of fraction.
    """


@kernel_only
def reshape(tile: Any, *shape: Any, can_reorder: bool = False) -> Any:
    """The same elements in C order, whatever `can_reorder` says. One side may be -1."""


@kernel_only
def ravel(tile: Any, can_reorder: bool = False) -> Any:
    """`reshape(tile, -1)`."""


@kernel_only
def expand_dims(tile: Any, axis: int | tuple[int, ...]) -> Any:
    """The tile with a new side of 1 at each `axis`."""


@kernel_only
def broadcast_to(tile: Any, *shape: Any) -> Any:
    """The tile repeated along its sides of 1, and along new axes in front."""


@kernel_only
def permute(tile: Any, *dims: Any) -> Any:
    """The tile with its axes in that order."""


@kernel_only
def trans(tile: Any, *dims: Any) -> Any:
    """The tile with its last two axes swapped. With `dims`, it is `permute`."""


@kernel_only
def flip(tile: Any, dim: int = -1) -> Any:
    """The tile backwards along `dim`."""


@kernel_only
def cat(first: Any, second: Any, axis: int = 0, *, can_reorder: bool = False) -> Any:
    """Two tiles of one shape, the one after the other along `axis`, whatever `can_reorder` says."""


@kernel_only
def join(first: Any, second: Any) -> Any:
    """Two tiles side by side, along a new last axis."""


@kernel_only
def interleave(first: Any, second: Any) -> Any:
    """An element of each in turn, along the last axis."""


@kernel_only
def split(tile: Any) -> Any:
    """`tile[..., 0], tile[..., 1]`, which undoes `join`."""


@kernel_only
def gather(source: Any, index: Any, axis: int) -> Any:
    """As `np.take_along_axis`. A negative index counts from the end, and one out of range is a fault."""


@kernel_only
def sum(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """The sums along `axis`, or of everything. With no axis left, the result is a plain number."""


@kernel_only
def max(tile: Any, axis: int | None = None, keep_dims: bool = False, *, return_indices: bool = False) -> Any:
    """As `sum`, for the largest element. It ignores NaN. `return_indices` gives `argmax` too."""


@kernel_only
def min(tile: Any, axis: int | None = None, keep_dims: bool = False, *, return_indices: bool = False) -> Any:
    """As `max`, for the smallest element."""


@kernel_only
def argmax(tile: Any, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    """Where `max` is: the first such place, or else the last. It is 0 if every element is NaN."""


@kernel_only
def argmin(tile: Any, axis: int | None = None, tie_break_left: bool = True, keep_dims: bool = False) -> Any:
    """As `argmax`, for the smallest element."""


@kernel_only
def xor_sum(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """As `sum`, with `^` on integers or bools."""


@kernel_only
def reduce_or(tile: Any, axis: int | None = None, keep_dims: bool = False) -> Any:
    """As `sum`, with `|` on integers or bools."""


@kernel_only
def reduce(tiles: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """Combines the elements along `axis` in order, by a function that must be associative.

    For a tuple of tiles, `combine_fn(a0, a1, ..., b0, b1, ...)` returns a tuple, and so does this.
    """


@kernel_only
def associative_scan(tiles: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """At each place, the `reduce` of all up to and including it. `reverse` scans as if the axis were flipped."""


@kernel_only
def cumsum(tile: Any, axis: int = 0, reverse: bool = False) -> Any:
    """The running sums along `axis`, in the type that `sum` gives."""


@kernel_only
def cumprod(tile: Any, axis: int = 0, reverse: bool = False) -> Any:
    """As `cumsum`, for products."""


@kernel_only
def sort(tile: Any, dim: int = -1, descending: bool = False) -> Any:
    """The tile sorted along `dim`. A NaN counts as the largest value."""


@kernel_only
def topk(tile: Any, k: int, dim: int = -1) -> Any:
    """The first `k` of a descending `sort`. `k` is a power of two."""


@kernel_only
def histogram(tile: Any, num_bins: int, mask: Any = None) -> Any:
    """How often each integer below `num_bins` occurs where `mask` holds. Other values are not counted."""
