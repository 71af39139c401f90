"""Helpers for kernels that treat the four axes alike. A place is a tuple (b, y, x, c)."""

from __future__ import annotations

from typing import Any

from pykern import core as pk

BATCH, HEIGHT, WIDTH, CHANNELS = range(4)
Place = tuple[Any, ...]


def position() -> tuple[Any, Any, Any]:
    """(x, y, s) of this work item's texel, in a launch over a tensor's `grid`."""
    return pk.global_id(0), pk.global_id(1), pk.global_id(2)


def shape(tensor: pk.Tensor) -> Place:
    return tensor.Batch(), tensor.Height(), tensor.Width(), tensor.Channels()


def replaced(place: Place, axis: int, index: Any) -> Place:
    return tuple(index if other == axis else place[other] for other in range(len(place)))


def texel_type(tensor: Any) -> Any:
    """Four lanes of what `tensor` holds."""
    return tensor.dtype.with_lanes(4)


def texel_shape(tensor: pk.Tensor) -> Place:
    return tensor.Batch(), tensor.Height(), tensor.Width(), tensor.Slices()


def volume(sizes: Place, axes: tuple[int, ...]) -> Any:
    count = 1
    for axis in axes:
        count *= sizes[axis]
    return count


def unravel(index: Any, sizes: Place, axes: tuple[int, ...], origin: Place = (0, 0, 0, 0)) -> Place:
    """`origin`, moved to the `index`th position along `axes`, the first of which changes fastest."""
    # Knowing that the index is not negative spares each division its correction towards the floor.
    place, index = origin, max(index, 0)
    for axis in axes[:-1]:
        place = replaced(place, axis, index % sizes[axis])
        index //= sizes[axis]
    return replaced(place, axes[-1], index) if axes else place
