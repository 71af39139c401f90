"""Max pooling, average pooling and max unpooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.binary import larger
from pykern.ops.op import op
from pykern.ops.operands import FLOATS, NUMBERS, described, flag, result, single
from pykern.ops.places import position, texel_type
from pykern.ops.plan import Plan, Value
from pykern.ops.reduction import reduce_max, reduce_mean
from pykern.ops.sums import LONGEST_CHAIN, summed
from pykern.ops.window import Axis, Padding, Pair, Window, pair, sliding_window, spreading_window
from pykern.targets.description import DeviceDescription


@pk.kernel(checked="arithmetic")
def max_pool(src: pk.Tensor, dst: pk.Tensor, window: pk.Const, by_fmax: pk.Const) -> None:
    """`fmax` is one instruction on a GPU, but drops NaN. A sum of magnitudes is NaN only if a term is."""
    x, y, s = position()
    # A tap in the padding is clamped onto another tap of its window, which leaves the maximum as it is.
    border = "clamp" if window.border else None
    best = src.Read(window.x.source(x, 0), window.y.source(y, 0), s, border=border)
    magnitudes = pk.float4(0)
    for ky in range(window.y.size):
        for kx in range(window.x.size):
            value = src.Read(window.x.source(x, kx), window.y.source(y, ky), s, border=border)
            if by_fmax:
                best = pk.fmax(best, value)
                magnitudes += abs(pk.float4(value))
            else:
                best = larger(best, value)
    dst.Write(pk.where(pk.isnan(magnitudes), math.nan, best) if by_fmax else best, x, y, s)


def _taps_inside(axis: Axis, output: Any, length: Any) -> tuple[Any, Any]:
    """The start and stop of those taps of a window that miss the padding."""
    if not axis.is_padded:
        return 0, axis.size
    origin = axis.source(output, 0)
    return max(-origin, 0), min(length - origin, axis.size)


@pk.kernel(checked="arithmetic")
def max_pool_with_indices(src: pk.Tensor, dst: pk.Tensor, indices: pk.Tensor, window: pk.Const) -> None:
    x, y, s = position()
    top, bottom = _taps_inside(window.y, y, src.Height())
    left, right = _taps_inside(window.x, x, src.Width())
    best = src.Read(window.x.source(x, left), window.y.source(y, top), s)
    winner = pk.int4(top * window.x.size + left)
    for ky in range(top, bottom):
        for kx in range(left, right):
            value = src.Read(window.x.source(x, kx), window.y.source(y, ky), s)
            # As in np.argmax, the first maximum wins, and NaN beats every number.
            wins = ~(value <= best) & (best == best)
            best, winner = pk.where(wins, value, best), pk.where(wins, ky * window.x.size + kx, winner)
    dst.Write(best, x, y, s)
    indices.Write(winner, x, y, s)


@pk.kernel(checked="arithmetic")
def average_pool(src: pk.Tensor, dst: pk.Tensor, window: pk.Const) -> None:
    x, y, s = position()

    def tap(ky: Any, kx: Any) -> Any:
        return src.Read(window.x.source(x, kx), window.y.source(y, ky), s, border=window.border)

    if window.taps > LONGEST_CHAIN:
        total = summed(
            lambda ky: summed(lambda kx: tap(ky, kx), 0, window.x.size, 1, True), 0, window.y.size, 1, True
        )
    else:
        total = pk.float4(0)
        for ky in range(window.y.size):
            for kx in range(window.x.size):
                total += tap(ky, kx)
    top, bottom = _taps_inside(window.y, y, src.Height())
    left, right = _taps_inside(window.x, x, src.Width())
    dst.Write(total * (1 / ((bottom - top) * (right - left))), x, y, s)


def _pooling_window(src: TensorDescriptor, size: Pair, stride: Pair | None, padding: Padding) -> Window:
    window = sliding_window(src, size, size if stride is None else stride, padding)
    if not src.height or not src.width or any(max(axis.before, axis.after) >= axis.size for axis in window):
        raise LaunchError(
            f"with padding {padding!r}, a window of {size} would miss the input of shape {src.shape}"
        )
    return window


def _is_global(src: TensorDescriptor, window: Window) -> bool:
    """Whether there is one window, which covers everything: a reduction, which teams do faster."""
    lengths = zip(window, (src.height, src.width))
    return all(axis.outputs(length) == 1 and axis.size - axis.before >= length for axis, length in lengths)


def _pooled(device: DeviceDescription, src: TensorDescriptor, window: Window, **element: Any) -> Value:
    return result(device, src, window.output(src, src.channels).shape, **element)


@op
def max_pool2d(
    device: DeviceDescription,
    x: Value,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    return_indices: bool = False,
) -> Plan:
    """The largest in each window. The stride defaults to the size, and padding never wins.

    With `return_indices`, also an int32 tensor of `ky * window_width + kx` for each first maximum.
    """
    src = described(x, NUMBERS)
    window = _pooling_window(src, size, stride, padding)
    dst = _pooled(device, src, window)
    flops = math.prod(dst.descriptor.shape) * window.taps
    if flag("return_indices", return_indices):
        indices = _pooled(device, src, window, dtype=np.int32)
        return Plan(
            single(max_pool_with_indices, dst, x, dst, indices, window, flops=flops).steps, (dst, indices)
        )
    if _is_global(src, window):
        return reduce_max.planner(device, x, (-3, -2))
    return single(max_pool, dst, x, dst, window, device.is_gpu and src.element.is_float, flops=flops)


@op
def avg_pool2d(
    device: DeviceDescription, x: Value, size: Pair, *, stride: Pair | None = None, padding: Padding = "valid"
) -> Plan:
    """The mean of each window. The stride defaults to the size, and padding is not counted."""
    src = described(x, FLOATS)
    window = _pooling_window(src, size, stride, padding)
    if _is_global(src, window):
        return reduce_mean.planner(device, x, (-3, -2))
    dst = _pooled(device, src, window)
    return single(average_pool, dst, x, dst, window, flops=math.prod(dst.descriptor.shape) * window.taps)


@pk.kernel(checked="arithmetic")
def max_unpool(src: pk.Tensor, indices: pk.Tensor, dst: pk.Tensor, window: pk.Const) -> None:
    """Each output asks the windows that cover it whether their maximum came from here."""
    x, y, s = position()
    down, across = window
    value = texel_type(src)(0)
    for back_y in range(-(-down.size // down.stride)):
        for back_x in range(-(-across.size // across.stride)):
            row = (y + down.before) // down.stride - back_y
            column = (x + across.before) // across.stride - back_x
            ky, kx = y - down.source(row, 0), x - across.source(column, 0)
            if 0 <= row < src.Height() and 0 <= column < src.Width() and ky < down.size and kx < across.size:
                taps = indices.Read(column, row, s)
                assert all((taps >= 0) & (taps < down.size * across.size)), "an index lies outside its window"
                is_here = pk.int4(taps) == ky * across.size + kx
                value = pk.where(is_here, src.Read(column, row, s), value)
    dst.Write(value, x, y, s)


@op
def max_unpool2d(
    device: DeviceDescription,
    x: Value,
    indices: Value,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = "valid",
    output_size: Pair | None = None,
) -> Plan:
    """Puts each value back where `max_pool2d` found it, among zeros.

    An axis of length n becomes `(n - 1) * stride + size` less its padding, or `n * stride` for "same".
    Pooling rounds sizes down, so only an `output_size` is sure to restore the original one.
    """
    src = described(x, NUMBERS)
    if described(indices, NUMBERS).shape != src.shape:
        raise LaunchError(f"the values have shape {src.shape} and the indices {indices.descriptor.shape}")
    stride = size if stride is None else stride
    lengths = spreading_window(src, size, stride, padding)[1]
    if output_size is not None:
        lengths = pair("output_size", output_size)
    if min(*lengths, src.height, src.width) < 1:
        raise LaunchError(f"padding {padding!r} leaves nothing of shape {src.shape} under a window of {size}")
    dst = result(device, src, (*src.shape[:-3], *lengths, src.channels))
    # Where "same" puts the window depends on the size that was pooled.
    window = sliding_window(dst.descriptor, size, stride, padding)
    if (pooled := window.output(dst.descriptor, src.channels).shape) != src.shape:
        raise LaunchError(f"pooling shape {dst.descriptor.shape} gives {pooled}, not {src.shape}")
    return single(max_unpool, dst, x, indices, dst, window, precision=src.precision)
