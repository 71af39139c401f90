"""Helpers for kernels that treat the four axes alike. A place is a tuple (b, y, x, c)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pykern as pk

BATCH, HEIGHT, WIDTH, CHANNELS = range(4)
Place = tuple[Any, ...]


def position() -> tuple[Any, Any, Any]:
    """(x, y, s) of this work item's texel, in a launch over a tensor's `grid`."""
    return pk.global_id(0), pk.global_id(1), pk.global_id(2)


def shape(tensor: pk.Tensor) -> Place:
    return tensor.Batch(), tensor.Height(), tensor.Width(), tensor.Channels()


def replaced(place: Place, axis: int, index: Any) -> Place:
    return tuple(index if other == axis else place[other] for other in range(4))


def fetch(src: pk.Tensor, place: Place, whole: bool, fill: Any = 0) -> Any:
    """The element at `place`, or with `whole` the slice that starts there."""
    b, y, x, c = place
    return src.Read(x, y, c // 4, b=b, fill=fill) if whole else src.ReadPerChannel(x, y, c, b=b)


def assemble(dst: pk.Tensor, element: Callable[[Place], Any], whole: bool) -> None:
    """Writes this work item's texel of `dst`, where `element(place)` is what belongs at a place.

    With `whole`, the op keeps slices together, so one call gives all four lanes.
    """
    x, y, s = position()
    b = pk.batch_id()
    if whole:
        texel = element((b, y, x, 4 * s))
    else:
        # Padding lanes repeat the last channel, which keeps their reads in range.
        lanes = [element((b, y, x, min(4 * s + lane, dst.Channels() - 1))) for lane in range(4)]
        texel = dst.dtype.with_lanes(4)(*lanes)
    dst.Write(texel, x, y, s)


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
