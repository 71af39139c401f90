"""Where the elements of a view lie, by NumPy's rules for basic indexing, transposing and reshaping."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pykern.errors import LaunchError
from pykern.interop.dlpack import Layout


class BadIndex(LaunchError, IndexError):
    """NumPy raises an IndexError."""


class BadShape(LaunchError, ValueError):
    """NumPy raises a ValueError."""


def indexed(layout: Layout, index: Any) -> tuple[Layout, int]:
    """The part that `index` selects, and its distance in bytes from the first element."""
    keys = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, key in enumerate(keys) if key is Ellipsis] or [len(keys)]
    count = sum(key is not None and key is not Ellipsis for key in keys)
    if ellipses[1:]:
        raise BadIndex("an index has at most one '...'", "Write : for each other axis.")
    if count > len(layout.shape):
        raise BadIndex(f"the array has {len(layout.shape)} axes, and {count} are indexed")
    keys[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (len(layout.shape) - count)
    shape, strides, distance, axis = [], [], 0, 0
    for key in keys:
        if key is None:
            shape.append(1)
            strides.append(0)
            continue
        size, stride = layout.shape[axis], layout.strides[axis]
        if isinstance(key, slice):
            kept = _positions(key, size)
            shape.append(len(kept))
            strides.append(stride * (kept.step if len(kept) > 1 else 1))
            distance += stride * kept.start
        else:
            distance += stride * _position(key, size, axis)
        axis += 1
    return Layout(tuple(shape), tuple(strides), layout.dtype), distance


def _positions(key: slice, size: int) -> range:
    try:
        return range(size)[key]
    except (TypeError, ValueError) as error:
        raise BadIndex(f"{key} is not a slice of an array: {error}") from None


def _position(key: Any, size: int, axis: int) -> int:
    if not isinstance(key, int | np.integer) or isinstance(key, bool):
        raise BadIndex(
            f"a pk.Array takes integers, slices, None and '...' as indices, not {type(key).__name__}",
            "Gather or select in a kernel, or index a copy from .numpy().",
        )
    if not -size <= key < size:
        raise BadIndex(f"index {key} is out of range for axis {axis}, whose length is {size}")
    return int(key) % size


def integers(given: Sequence[Any], what: str) -> list[int]:
    """The items of a shape or of axes, which come one by one or as one sequence."""
    try:
        return [
            *map(operator.index, given[0] if len(given) == 1 and isinstance(given[0], Iterable) else given)
        ]
    except (TypeError, ValueError):
        raise BadShape(f"{what} must be integers, not {given[0] if len(given) == 1 else given!r}") from None


def transposed(layout: Layout, axes: Sequence[int]) -> Layout:
    rank = len(layout.shape)
    if sorted(axis + rank * (axis < 0) for axis in axes) != [*range(rank)]:
        raise BadShape(f"{tuple(axes)} is not an order of {rank} axes", "Name each axis once.")
    shape, strides = (tuple(values[axis] for axis in axes) for values in layout[:2])
    return Layout(shape, strides, layout.dtype)


def resolved(shape: Sequence[int], size: int) -> tuple[int, ...]:
    """`shape` for `size` elements, with a length in place of its -1."""
    others = math.prod(length for length in shape if length != -1)
    lengths = tuple(size // others if length == -1 and others > 0 else length for length in shape)
    if list(shape).count(-1) > 1 or min(lengths, default=0) < 0 or math.prod(lengths) != size:
        raise BadShape(f"an array of {size} elements cannot take the shape {tuple(shape)}")
    return lengths


def runs(shape: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """The fewest axes that walk arrays of one `shape` in C order: each has a length, then a stride for each array."""
    found: list[tuple[int, ...]] = []
    for size, *steps in zip(shape, *strides):
        if size != 1:
            continues = found and found[-1][1:] == tuple(step * size for step in steps)
            found.append((size * found.pop()[0] if continues else size, *steps))
    return found


def reshaped(layout: Layout, shape: tuple[int, ...]) -> Layout | None:
    """The same elements in another shape, or None if no strides reach them in that order."""
    if layout.is_contiguous:
        return Layout.contiguous(shape, layout.dtype)
    remaining, strides = runs(layout.shape, layout.strides), []
    length, stride = remaining.pop()
    for size in reversed(shape):
        if length == 1 and size > 1:
            length, stride = remaining.pop()
        if length % size:
            return None
        strides.append(stride)
        length, stride = length // size, stride * size
    return Layout(shape, tuple(reversed(strides)), layout.dtype)


def broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    """`layout` repeated to fill `shape`. As in NumPy's assignments, leading axes of length 1 are dropped."""
    extra = len(layout.shape) - len(shape)
    axes = [(1, 0)] * -extra + [*zip(layout.shape, layout.strides)]
    if any(own not in (1, whole) for (own, _), whole in zip(axes, (1,) * extra + shape)):
        raise BadShape(f"values of shape {layout.shape} cannot be assigned to an array of shape {shape}")
    return Layout(shape, tuple(stride * (own != 1) for own, stride in axes[max(extra, 0) :]), layout.dtype)
