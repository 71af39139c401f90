"""Softmax over channels, in float32 under every precision."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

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


@pk.kernel
def softmax_in_registers(src: pk.Tensor, dst: pk.Tensor, order: pk.Const, held: pk.Const) -> None:
    """A column of the group takes one pixel and keeps it in registers, so memory is read once."""
    pixel, sizes = pk.global_id(0), texel_shape(src)
    last = volume(sizes, order) - 1
    b, y, x, _ = unravel(max(min(pixel, last), 0), sizes, order)
    slices = [pk.local_id(1) + i * pk.group_size(1) for i in range(held)]
    # With no branch among them, the reads are all in flight at once.
    texels = [_logits(src, x, y, min(s, src.Slices() - 1), b) for s in slices]
    values = [pk.where(s < src.Slices(), texel, -math.inf) for texel, s in zip(texels, slices)]
    peak = _down_column(max(max(values)), max)
    weights = [pk.exp2((value - peak) * _LOG2_E) for value in values]
    scale = 1 / _down_column(sum(sum(weights)), operator.add)
    for weight, s in zip(weights, slices):
        if pixel <= last and s < src.Slices():
            dst.Write(weight * scale, x, y, s, b=b)


def register_step(x: Value, dst: Value, columns: int, workers: int) -> Step:
    src = x.descriptor
    sizes = (src.batch, src.height, src.width)
    order = tuple(axis for axis in memory_order(src) if axis != CHANNELS and sizes[axis] != 1)
    grid = -(-math.prod(sizes) // columns) * columns, workers
    held = -(-src.slices // workers)
    return Step(softmax_in_registers, grid, (x, dst, order, held), (columns, workers), _flops(src))


def _flops(src: TensorDescriptor) -> int:
    return 5 * math.prod(src.shape)


def _register_group(device: DeviceDescription, src: TensorDescriptor) -> tuple[int, int] | None:
    """Columns and workers that read whole cache sectors, if a pixel then fits in their registers."""
    limit, pixels = largest_group(device), src.batch * src.height * src.width
    # Dense pixels lie apart, and sliced ones side by side.
    columns = 1 if src.storage == "dense" else min(64 // (4 * src.dtype.itemsize), power_of_two(pixels))
    wanted = max(src.slices / _HELD, min(src.slices, capacity(device) / pixels), 2 * (src.storage == "dense"))
    workers = min(power_of_two(wanted), limit // columns)
    columns = min(max(columns, 128 // workers if workers < _SIMD else 1), _SIMD)
    fits = src.slices <= workers * _MOST_HELD and columns * workers <= limit
    return (columns, workers) if fits and _SIMD in device.subgroup_sizes else None


@op
def softmax(device: DeviceDescription, x: Value) -> Plan:
    """`exp(x) / sum(exp(x))` over the channels at each position."""
    src = described(x, FLOATS)
    dst, pixels = result(device, src, src.shape), src.batch * src.height * src.width
    is_shared = device.is_gpu and src.slices > 2 and pixels > 0
    if is_shared and (group := _register_group(device, src)):
        step = register_step(x, dst, *group)
    elif is_shared and (pixels <= min(256, src.channels) or src.storage == "dense"):
        size = min(128, largest_group(device), power_of_two(src.slices))
        step = Step(softmax_by_group, (size * src.width, src.height), (x, dst), (size,), _flops(src))
    else:
        grid = (src.width, src.height) if src.channels else (0,)
        step = Step(softmax_by_item, grid, (x, dst), flops=_flops(src))
    return Plan((step,), (dst,))
