"""Concatenation and splitting."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.op import op, tuple_op
from pykern.ops.operands import (
    as_tensor,
    axis_of,
    bhwc,
    chained,
    common,
    described,
    integer,
    integers,
    result,
    shape_of,
)
from pykern.ops.places import CHANNELS, Place, replaced, shape, texel_type
from pykern.ops.plan import Plan, Step, Value
from pykern.ops.rearrange import strided_slice
from pykern.ops.spreads import SLICES, Position, choose_spread, spare_texels, spread_along
from pykern.ops.walks import walked
from pykern.targets.description import DeviceDescription

# Tensors that one launch of `join` takes: far inside every device's limit. More are joined in stages.
_PARTS = 8


@pk.kernel(checked="arithmetic")
def join(dst: pk.Tensor, walk: pk.Const, axis: pk.Const, *sources: pk.Tensor) -> None:
    def element(place: Place) -> Any:
        index = place[axis]
        for src in sources[:-1]:
            if index < shape(src)[axis]:
                return walk.fetch(src, replaced(place, axis, index))
            index -= shape(src)[axis]
        return walk.fetch(sources[-1], replaced(place, axis, index))

    walk.fill(dst, element)


@pk.kernel(checked="arithmetic")
def join_shifted(dst: pk.Tensor, spread: pk.Const, shifts: pk.Const, *sources: pk.Tensor) -> None:
    """Joins channels, where each source starts `shifts[i]` lanes into a slice. `spread` is over adjacent slices."""
    positions = spread.positions(dst)
    x, y, first, b = positions[0]
    values, start = [texel_type(dst)(0) for _ in range(spread.texels)], 0
    for src, shift in zip(sources, shifts):
        s = first - start // 4
        if s + spread.texels > 0 and 4 * s < shift + src.Channels():
            # Lanes past this source's end are overwritten by the next source, or are padding.
            moved = _shifted(src, (x, y, s, b), spread.texels, shift)
            values = [
                pk.where(pk.int4(0, 1, 2, 3) + 4 * (s + i) >= shift, moved[i], values[i])
                for i in range(spread.texels)
            ]
        start += src.Channels()
    spread.write(dst, positions, values)


def _shifted(src: pk.Tensor, at: Position, count: int, shift: int) -> list[Any]:
    """`count` slices from `at` on, once the channels have moved up by `shift`. Those outside hold anything."""
    x, y, s, b = at
    steps = range(-1 if shift else 0, count)
    texels = [src.Read(x, y, pk.clamp(s + i, 0, src.Slices() - 1), b=b) for i in steps]
    lanes = [texel[lane] for texel in texels for lane in range(4)][-shift % 4 :]
    return [texel_type(src)(*lanes[4 * i : 4 * i + 4]) for i in range(count)]


@op
def concat(device: DeviceDescription, tensors: Sequence[Value | np.ndarray], axis: int = -1) -> Plan:
    """`np.concatenate`, of any number of tensors and NumPy arrays."""
    like = common(tensors)
    along = axis_of(like, axis)
    for other in map(shape_of, tensors):
        if len(other) != len(like.shape) or replaced(bhwc(other), along, 0) != replaced(
            bhwc(like.shape), along, 0
        ):
            raise LaunchError(f"shapes {like.shape} and {other} differ on an axis other than {axis}")
    parts: list[Any] = [as_tensor(part, like) for part in tensors if shape_of(part)[axis]] or [
        as_tensor(tensors[0], like)
    ]
    plans = []
    while len(parts) > _PARTS:
        # Whatever a stage joins is copied again, so it takes the shortest run of parts that helps.
        count = min(_PARTS, len(parts) - _PARTS + 1)
        start = min(range(len(parts) - count + 1), key=lambda at: _length(parts[at : at + count], along))
        plans.append(_joined(device, like, parts[start : start + count], along))
        parts[start : start + count] = plans[-1].outputs
    return chained(*plans, _joined(device, like, parts, along))


def _length(parts: list[Any], axis: int) -> int:
    return sum(bhwc(part.descriptor.shape)[axis] for part in parts)


def _joined(device: DeviceDescription, like: TensorDescriptor, parts: list[Any], axis: int) -> Plan:
    dst = result(device, like, replaced(bhwc(like.shape), axis, _length(parts, axis))[-len(like.shape) :])
    shifts = tuple(_length(parts[:count], axis) % 4 for count in range(len(parts)))
    if axis != CHANNELS or not any(shifts):
        return walked(device, join, dst, axis, *parts, whole=True)
    # A slice of a source goes into two of the result, so a work item that makes two reads less.
    spread = choose_spread(device, dst.descriptor, 1)
    if not spread.is_dense:
        spread = spread_along(dst.descriptor, SLICES, min(2, spare_texels(device, dst.descriptor)))
    return Plan((Step(join_shifted, spread.grid(dst.descriptor), (dst, spread, shifts, *parts)),), (dst,))


@tuple_op
def split(device: DeviceDescription, x: Value, sizes: int | Sequence[int], axis: int = -1) -> Plan:
    """A tuple of pieces: that many equal ones, or one of each length in `sizes`, where one may be -1."""
    src = described(x)
    length = bhwc(src.shape)[axis_of(src, axis)]
    if np.iterable(sizes):
        wanted = integers("sizes", sizes, least=-1)
        lengths = [length - sum(wanted) - 1 if size == -1 else size for size in wanted]
        fits = wanted.count(-1) <= 1 and min(lengths, default=-1) >= 0 and sum(lengths) == length
    else:
        count = integer("the number of pieces", sizes, least=1)
        fits = length % count == 0 and count <= max(length, 1)
        lengths = [length // count] * count if fits else []
    if not fits:
        raise LaunchError(f"axis {axis} of shape {src.shape} does not split into {sizes}")
    plans = []
    for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)]):
        starts, ends = [0] * len(src.shape), list(src.shape)
        starts[axis], ends[axis] = start, end
        plans.append(strided_slice.planner(device, x, starts, ends))
    return Plan(chained(*plans).steps, tuple(plan.outputs[0] for plan in plans))
