"""Softmax over channels, in float32 under every precision."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import pykern as pk
from pykern.ir.device import DeviceDescription
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.op import op
from pykern.ops.operands import FLOATS, described, result
from pykern.ops.places import CHANNELS, texel_shape, unravel, volume
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.teams import capacity, largest_group, memory_order, power_of_two

_SIMD = 32
# Slices that a work item should keep in registers, and the most that it may.
_HELD, _MOST_HELD = 8, 16
# A running maximum starts here: from minus infinity, a first difference would be NaN.
_LOWEST = float(np.finfo(np.float32).min)
_LOG2_E = math.log2(math.e)


def _logits(src: pk.Tensor, x: Any, y: Any, s: Any, b: Any = None) -> Any:
    """Padding lanes read as minus infinity, so they neither win the maximum nor add to the sum."""
    return pk.float4(src.Read(x, y, s, b=b, fill=-math.inf))


@pk.kernel
def softmax_by_item(src: pk.Tensor, dst: pk.Tensor) -> None:
    """A work item takes one pixel."""
    x, y = pk.global_id(0), pk.global_id(1)
    peaks, sums = pk.float4(-math.inf), pk.float4(0)
    for s in range(src.Slices()):
        peaks = max(peaks, _logits(src, x, y, s))
    peak = max(peaks)
    for s in range(src.Slices()):
        sums += pk.exp(_logits(src, x, y, s) - peak)
    scale = 1 / sum(sums)
    for s in range(src.Slices()):
        dst.Write(pk.exp(_logits(src, x, y, s) - peak) * scale, x, y, s)


@pk.kernel
def softmax_by_group(src: pk.Tensor, dst: pk.Tensor) -> None:
    """A group takes one pixel, with any number of channels."""
    x, y = pk.group_id(0), pk.global_id(1)
    own = range(pk.local_id(0), src.Slices(), pk.group_size(0))
    peaks, sums = pk.float4(-math.inf), pk.float4(0)
    for s in own:
        peaks = max(peaks, _logits(src, x, y, s))
    peak = pk.group_max(max(peaks))
    for s in own:
        sums += pk.exp(_logits(src, x, y, s) - peak)
    scale = 1 / pk.group_sum(sum(sums))
    for s in own:
        dst.Write(pk.exp(_logits(src, x, y, s) - peak) * scale, x, y, s)


def _down_column(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """`value` combined over the work items that share local_id(0): by shuffles, then through local memory."""
    columns, workers = pk.group_size(0), pk.group_size(1)
    rows = min(_SIMD // columns, workers)
    for level in pk.unroll(range(rows.bit_length() - 1)):
        value = combine(value, pk.simd_shuffle(value, pk.simd_lane() ^ (columns << level)))
    if rows < workers:
        partial = pk.local_array((workers // rows, columns), pk.float32)
        if pk.local_id(1) % rows == 0:
            partial[pk.local_id(1) // rows, pk.local_id(0)] = value
        pk.barrier()
        value = partial[0, pk.local_id(0)]
        for row in pk.unroll(range(1, workers // rows)):
            value = combine(value, partial[row, pk.local_id(0)])
    return value


def _pixel(src: pk.Tensor, order: tuple[int, ...]) -> tuple[Any, Any, Any, Any]:
    """This column's (x, y, b), and whether it is a real one. Those past the end repeat the last."""
    pixel, sizes = pk.global_id(0), texel_shape(src)
    last = volume(sizes, order) - 1
    b, y, x, _ = unravel(max(min(pixel, last), 0), sizes, order)
    return x, y, b, pixel <= last


def _share(src: pk.Tensor, x: Any, y: Any, b: Any, first: Any, count: int) -> tuple[Any, Any]:
    """`count` of this work item's slices from `first` on, and their logits.

    Those past the end repeat the last, so that no branch keeps the reads from being in flight together.
    """
    slices = [first + i * pk.group_size(1) for i in range(count)]
    return slices, [_logits(src, x, y, min(s, src.Slices() - 1), b) for s in slices]


def _largest(values: Any) -> Any:
    return reduce(pk.fmax, reduce(pk.fmax, values))


def _weight(logit: Any, peak: Any) -> Any:
    return pk.exp2((logit - peak) * _LOG2_E)


def _total(src: pk.Tensor, slices: Any, weights: Any) -> Any:
    return sum(pk.where(s < src.Slices(), sum(weight), 0) for s, weight in zip(slices, weights))


@pk.kernel
def softmax_in_registers(src: pk.Tensor, dst: pk.Tensor, order: pk.Const, held: pk.Const) -> None:
    """A column of the group takes one pixel and keeps it in registers, so memory is read once."""
    x, y, b, is_real = _pixel(src, order)
    slices, logits = _share(src, x, y, b, pk.local_id(1), held)
    peak = _down_column(_largest(logits), pk.fmax)
    weights = [_weight(logit, peak) for logit in logits]
    scale = 1 / _down_column(_total(src, slices, weights), operator.add)
    for s, weight in zip(slices, weights):
        if is_real and s < src.Slices():
            dst.Write(weight * scale, x, y, s, b=b)


@pk.kernel
def softmax_streamed(src: pk.Tensor, dst: pk.Tensor, order: pk.Const, held: pk.Const) -> None:
    """A column takes one pixel in two passes, `held` slices at a time. The second finds them in the cache."""
    x, y, b, is_real = _pixel(src, order)
    stride = held * pk.group_size(1)
    steps = (src.Slices() + stride - 1) // stride
    running_peak, total = pk.float32(_LOWEST), pk.float32(0)
    for step in range(steps):
        slices, logits = _share(src, x, y, b, step * stride + pk.local_id(1), held)
        peak = pk.fmax(running_peak, _largest(logits))
        total = total * _weight(running_peak, peak) + _total(
            src, slices, [_weight(logit, peak) for logit in logits]
        )
        running_peak = peak
    peak = _down_column(running_peak, pk.fmax)
    scale = 1 / _down_column(total * _weight(running_peak, peak), operator.add)
    for step in reversed(range(steps)):
        slices, logits = _share(src, x, y, b, step * stride + pk.local_id(1), held)
        for s, logit in zip(slices, logits):
            if is_real and s < src.Slices():
                dst.Write(_weight(logit, peak) * scale, x, y, s, b=b)


def _column_step(x: Value, dst: Value, columns: int, workers: int, held: int) -> Step:
    src = x.descriptor
    sizes = (src.batch, src.height, src.width)
    order = tuple(axis for axis in memory_order(src) if axis != CHANNELS and sizes[axis] != 1)
    grid = -(-math.prod(sizes) // columns) * columns, workers
    kernel = softmax_in_registers if workers * held >= src.slices else softmax_streamed
    return Step(kernel, grid, (x, dst, order, held), (columns, workers), _flops(src))


def _flops(src: TensorDescriptor) -> int:
    return 5 * math.prod(src.shape)


def _columns(device: DeviceDescription, src: TensorDescriptor) -> tuple[int, int, int]:
    """Columns, workers and slices held: a pixel stays in registers unless reads would get too narrow."""
    limit, pixels = largest_group(device), src.batch * src.height * src.width
    is_dense = src.storage == "dense"
    wanted = power_of_two(max(src.slices / _HELD, min(src.slices, capacity(device) / pixels), 2 * is_dense))
    # Dense pixels lie apart. Sliced ones lie side by side, and it takes eight to fill a cache line.
    widths = [1 if is_dense else min(width, power_of_two(pixels)) for width in (16, 8)]
    for columns in widths:
        workers = min(wanted, limit // columns)
        if src.slices <= workers * _MOST_HELD:
            filled = max(columns, min(128, limit) // workers if workers < _SIMD else 1)
            return min(filled, _SIMD), workers, -(-src.slices // workers)
    return widths[0], limit // widths[0], _HELD


@op
def softmax(device: DeviceDescription, x: Value) -> Plan:
    """`exp(x) / sum(exp(x))` over the channels at each position."""
    src = described(x, FLOATS)
    dst, pixels = result(device, src, src.shape), src.batch * src.height * src.width
    is_shared = device.is_gpu and src.slices > 2 and pixels > 0
    if is_shared and _SIMD in device.subgroup_sizes:
        step = _column_step(x, dst, *_columns(device, src))
    elif is_shared and (pixels <= min(256, src.channels) or src.storage == "dense"):
        size = min(128, largest_group(device), power_of_two(src.slices))
        step = Step(softmax_by_group, (size * src.width, src.height), (x, dst), (size,), _flops(src))
    else:
        grid = (src.width, src.height) if src.channels else (0,)
        step = Step(softmax_by_item, grid, (x, dst), flops=_flops(src))
    return Plan((step,), (dst,))
