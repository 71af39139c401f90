"""Sliding windows: the size, stride, dilation and padding that convolutions and pooling share."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor

# One number for both axes, or (height, width).
Pair = int | Sequence[int]
# "same", "valid", a `Pair` for both ends of each axis, or ((top, bottom), (left, right)).
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]

# Kernels work out coordinates in 32 bits.
_LARGEST = 1 << 24


class Axis(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """The distance that the taps cover."""
        return (self.size - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.after > 0

    @property
    def is_point(self) -> bool:
        """Whether each output looks at just the input in its own place."""
        return self.size == 1 and self.stride == 1 and not self.is_padded

    def outputs(self, length: int) -> int:
        return (length + self.before + self.after - self.reach) // self.stride + 1

    def source(self, output: int, tap: int) -> int:
        """The input coordinate under `tap` of the window of `output`. Kernels call this too."""
        return output * self.stride + tap * self.dilation - self.before


class Window(NamedTuple):
    y: Axis = Axis()
    x: Axis = Axis()

    @property
    def taps(self) -> int:
        return self.y.size * self.x.size

    @property
    def border(self) -> str | None:
        """The `border=` that a read under this window needs."""
        return "zero" if self.y.is_padded or self.x.is_padded else None

    def output(self, src: TensorDescriptor, channels: int) -> TensorDescriptor:
        return resized(src, self.y.outputs(src.height), self.x.outputs(src.width), channels)


def sliding_window(
    src: TensorDescriptor, size: Pair, stride: Pair, padding: Padding, dilation: Pair = 1
) -> Window:
    """The window that these attributes describe, checked against the tensor that it slides over."""
    if len(src.shape) == 5:
        raise LaunchError(f"the input is HWC or BHWC, not {src.shape}")
    sizes = pair("the window's size", size)
    axes = [Axis(*fields) for fields in zip(sizes, pair("stride", stride), pair("dilation", dilation))]
    lengths = src.height, src.width
    same = [max(0, axis.reach - 1 - (length - 1) % axis.stride) for axis, length in zip(axes, lengths)]
    axes = [axis._replace(before=ends[0], after=ends[1]) for axis, ends in zip(axes, margins(padding, same))]
    if any(axis.outputs(length) < 1 for axis, length in zip(axes, lengths)):
        raise LaunchError(
            f"a window of {sizes} with dilation {dilation} does not fit "
            f"an input of shape {src.shape} with padding {padding!r}"
        )
    return Window(*axes)


def spreading_window(
    src: TensorDescriptor, size: Pair, stride: Pair, padding: Padding
) -> tuple[Window, tuple[int, int]]:
    """For ops that undo a sliding window: that window, and a height and width that it turns into `src`'s."""
    sizes, strides = pair("the window's size", size), pair("stride", stride)
    ends = margins(padding, [max(0, taps - step) for taps, step in zip(sizes, strides)])
    window = Window(*(Axis(taps, step, 1, *both) for taps, step, both in zip(sizes, strides, ends)))
    height, width = (
        length * axis.stride
        if isinstance(padding, str) and padding == "same"
        else (length - 1) * axis.stride + axis.size - axis.before - axis.after
        for axis, length in zip(window, (src.height, src.width))
    )
    return window, (height, width)


def margins(padding: Any, same: Sequence[int]) -> list[tuple[int, int]]:
    """(before, after) for the height and the width. "same" shares out the totals in `same`."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise LaunchError(f"padding is 'same', 'valid' or numbers, not {padding!r}")
        return [(total // 2, total - total // 2) if padding == "same" else (0, 0) for total in same]
    return [pair("padding", ends, least=0) for ends in _both("padding", padding)]


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    try:
        first, second = map(operator.index, _both(name, value))
    except TypeError:
        raise LaunchError(f"{name} is an integer or a pair of them, not {value!r}") from None
    if min(first, second) < least or max(first, second) > _LARGEST:
        raise LaunchError(f"{name} lies between {least} and {_LARGEST}, and {value!r} does not")
    return first, second


def resized(src: TensorDescriptor, height: int, width: int, channels: int) -> TensorDescriptor:
    """A tensor with the batch and precision of `src`, in its storage if that can hold the channels."""
    storage = "texture_2d" if src.storage == "single_texture_2d" and channels > 4 else src.storage
    return src.replace(shape=(*src.shape[:-3], height, width, channels), storage=storage)


def _both(name: str, value: Any) -> Sequence[Any]:
    if not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0:
        return value, value
    if isinstance(value, Set) or len(value) != 2:
        raise LaunchError(f"{name} has one entry for the height and one for the width, not {value!r}")
    return value
