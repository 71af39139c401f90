"""Softmax over channels, in float32 under every precision."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.op import op
from pykern.ops.operands import FLOATS, described, result
from pykern.ops.places import CHANNELS, texel_shape, unravel, volume
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.sums import LONGEST_CHAIN, carried, summed
from pykern.ops.teams import capacity, largest_group, memory_order, power_of_two
from pykern.targets.description import DeviceDescription

_SIMD = 32
# Slices that a work item should keep in registers, and the most that it may.
_HELD, _MOST_HELD = 8, 16
# The least base of the exponentials: against minus infinity, a difference would be NaN.
_LOWEST = float(np.finfo(np.float32).min)
_LOG2_E = math.log2(math.e)


def _logits(src: pk.Tensor, x: Any, y: Any, s: Any, b: Any = None) -> Any:
    """Padding lanes read as minus infinity, so they neither win the maximum nor add to the sum."""
    return pk.float4(src.Read(x, y, s, b=b, fill=-math.inf))


@pk.kernel(checked="arithmetic")
def softmax_by_item(src: pk.Tensor, dst: pk.Tensor, in_runs: pk.Const = False) -> None:
    """A work item takes one pixel."""
    x, y = pk.global_id(0), pk.global_id(1)
    peaks = pk.float4(-math.inf)
    for s in range(src.Slices()):
        peaks = max(peaks, _logits(src, x, y, s))
    peak = max(peaks)
    sums = summed(lambda s: pk.exp(_logits(src, x, y, s) - peak), 0, src.Slices(), 1, in_runs)
    scale = 1 / sum(sums)
    for s in range(src.Slices()):
        dst.Write(pk.exp(_logits(src, x, y, s) - peak) * scale, x, y, s)


@pk.kernel(checked="arithmetic")
def softmax_by_group(src: pk.Tensor, dst: pk.Tensor, in_runs: pk.Const = False) -> None:
    """A group takes one pixel, with any number of channels."""
    x, y = pk.group_id(0), pk.global_id(1)
    own = pk.local_id(0), src.Slices(), pk.group_size(0)
    peaks = pk.float4(-math.inf)
    for s in range(*own):
        peaks = max(peaks, _logits(src, x, y, s))
    peak = pk.group_max(max(peaks))
    sums = summed(lambda s: pk.exp(_logits(src, x, y, s) - peak), *own, in_runs)
    scale = 1 / pk.group_sum(sum(sums))
    for s in range(*own):
        dst.Write(pk.exp(_logits(src, x, y, s) - peak) * scale, x, y, s)


def _down_simd(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """`value` combined over the work items of a SIMD group that share local_id(0)."""
    columns = pk.group_size(0)
    for level in pk.unroll(range(min(_SIMD // columns, pk.group_size(1)).bit_length() - 1)):
        value = combine(value, pk.simd_shuffle(value, pk.simd_lane() ^ (columns << level)))
    return value


def _down_column(base: Any, total: Any) -> tuple[Any, Any]:
    """One base and total for the column, from each work item's total against its SIMD group's base."""
    columns, workers = pk.group_size(0), pk.group_size(1)
    rows, total = min(_SIMD // columns, workers), _down_simd(total, operator.add)
    if rows == workers:
        return base, total
    count, row = workers // rows, pk.local_id(1) % rows
    partial = pk.local_array((count, columns), pk.float2)
    if row == 0:
        partial[pk.local_id(1) // rows, pk.local_id(0)] = pk.float2(base, total)
    pk.barrier()
    # A SIMD group's rows share out the partial results. Where those are few, several rows take each.
    own = [partial[row % count + i * rows, pk.local_id(0)] for i in range(max(count // rows, 1))]
    peak = _down_simd(reduce(pk.fmax, [pair.x for pair in own]), pk.fmax)
    part = sum(pair.y * _weight(pair.x, peak) for pair in own)
    return peak, _down_simd(part if row < count else 0, operator.add)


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


@pk.kernel(checked="arithmetic")
def softmax_in_registers(src: pk.Tensor, dst: pk.Tensor, order: pk.Const, held: pk.Const) -> None:
    """A column of the group takes one pixel and keeps it in registers, so memory is read once.

    Each SIMD group weighs against its own maximum, so it computes while the others' reads are on their way.
    """
    x, y, b, is_real = _pixel(src, order)
    slices, logits = _share(src, x, y, b, pk.local_id(1), held)
    base = _down_simd(pk.fmax(_largest(logits), _LOWEST), pk.fmax)
    weights = [_weight(logit, base) for logit in logits]
    peak, total = _down_column(base, _total(src, slices, weights))
    scale = _weight(base, peak) / total
    for s, weight in zip(slices, weights):
        if is_real and s < src.Slices():
            dst.Write(weight * scale, x, y, s, b=b)


@pk.kernel(checked="arithmetic")
def softmax_streamed(src: pk.Tensor, dst: pk.Tensor, order: pk.Const, held: pk.Const) -> None:
    """A column takes one pixel in two passes, `held` slices at a time. The second finds them in the cache."""
    x, y, b, is_real = _pixel(src, order)
    stride = held * pk.group_size(1)
    steps = (src.Slices() + stride - 1) // stride
    base, total, part = pk.float32(_LOWEST), pk.float32(0), pk.float32(0)
    for step in range(steps):
        slices, logits = _share(src, x, y, b, step * stride + pk.local_id(1), held)
        # Each new base rounds the total again, so it moves only for a logit that is well above it.
        largest = _largest(logits)
        raised = largest if largest > base + 1 else base
        factor, base = _weight(base, raised), raised
        weights = [_weight(logit, base) for logit in logits]
        total, part = carried(total * factor, part * factor + _total(src, slices, weights))
    shared = _down_simd(base, pk.fmax)
    peak, total = _down_column(shared, total * _weight(base, shared))
    scale = 1 / total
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
        arguments = x, dst, src.slices > size * LONGEST_CHAIN
        step = Step(softmax_by_group, (size * src.width, src.height), arguments, (size,), _flops(src))
    else:
        grid = (src.width, src.height) if src.channels else (0,)
        step = Step(softmax_by_item, grid, (x, dst, src.slices > LONGEST_CHAIN), flops=_flops(src))
    return Plan((step,), (dst,))
