"""Ops that are steered by a tensor of indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.elementwise import filled
from pykern.ops.op import op
from pykern.ops.operands import (
    INTEGERS,
    array,
    as_tensor,
    axis_of,
    bhwc,
    described,
    integer,
    result,
    scalar,
    shape_of,
    single,
)
from pykern.ops.places import CHANNELS, Place, position, replaced, shape, texel_type
from pykern.ops.plan import Plan, Value
from pykern.ops.walks import walked
from pykern.targets.description import DeviceDescription


@pk.kernel
def gather_along(
    dst: pk.Tensor, walk: pk.Const, src: pk.Tensor, indices: pk.Tensor, axis: pk.Const, index_axis: pk.Const
) -> None:
    length = shape(src)[axis]

    def element(place: Place) -> Any:
        b, y, x, c = replaced((0, 0, 0, 0), index_axis, place[axis])
        index = indices.ReadPerChannel(x, y, c, b=b)
        # An index that is out of range stays as it is, for the fault to name.
        return walk.fetch(src, replaced(place, axis, index + length if -length <= index < 0 else index))

    walk.fill(dst, element)


@op
def gather(
    device: DeviceDescription, x: Value, indices: Value | np.ndarray | Sequence[int], axis: int
) -> Plan:
    """`np.take` with one row of indices: constants, or an int32 or int64 tensor with one axis longer than 1.

    Negative indices count from the end. One out of range is a `LaunchError` in a constant, and a `CheckError` in a tensor.
    """
    src = described(x)
    along, sizes = axis_of(src, axis), bhwc(shape_of(indices))
    count, length = math.prod(sizes), src.shape[axis]
    if sizes.count(1) < 3:
        raise LaunchError(f"indices into shape {src.shape} form one row, not shape {shape_of(indices)}")
    if isinstance(indices, Value):
        if described(indices).dtype not in (np.int32, np.int64):
            raise LaunchError(
                f"indices are int32 or int64, not {indices.descriptor.dtype}",
                "Convert them with pk.ops.cast.",
            )
    elif count:
        data = array(indices)
        if data.dtype.kind not in INTEGERS:
            raise LaunchError(f"indices are integers, not {data.dtype}")
        if (outside := data[(data < -length) | (data >= length)]).size:
            raise LaunchError(f"index {outside[0]} is outside axis {axis} of shape {src.shape}")
    dst = result(device, src, replaced(bhwc(src.shape), along, count)[-len(src.shape) :])
    if not length:
        if dst.descriptor.nbytes:
            raise LaunchError(f"every index is outside axis {axis} of shape {src.shape}, which is empty")
        return filled(dst, 0)
    row = as_tensor(indices, TensorDescriptor(sizes, dtype=np.int32))
    return walked(device, gather_along, dst, x, row, along, sizes.index(count), whole=along != CHANNELS)


@pk.kernel(checked="arithmetic")
def mark_channel(indices: pk.Tensor, dst: pk.Tensor, on_value: pk.Const, off_value: pk.Const) -> None:
    x, y, s = position()
    texel = texel_type(dst)
    is_hot = pk.int4(0, 1, 2, 3) + 4 * s == indices.ReadPerChannel(x, y, 0)
    dst.Write(pk.where(is_hot, texel(on_value), texel(off_value)), x, y, s)


@op
def one_hot(
    device: DeviceDescription,
    indices: Value,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    *,
    dtype: Any = None,
    precision: str | None = None,
) -> Plan:
    """One channel of indices becomes `depth` channels, f32 by default. An index out of range marks none."""
    src = described(indices, INTEGERS)
    sizes = (*src.shape[:-1], integer("depth", depth, least=1))
    if src.channels != 1:
        raise LaunchError(f"the indices for shape {sizes} have shape {(*sizes[:-1], 1)}, not {src.shape}")
    dst = result(device, src, sizes, dtype=dtype, precision=precision)
    element = dst.descriptor.dtype
    values = scalar("on_value", on_value, element), scalar("off_value", off_value, element)
    return single(mark_channel, dst, indices, dst, *values)
