"""Elementwise ops over several tensors, and the broadcasting that they share.

Each kernel here, in `unary` and in `binary` writes the texel that it read, so a graph can fuse it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.op import op
from pykern.ops.operands import (
    BOOLS,
    NUMBERS,
    Operand,
    array,
    as_tensor,
    bhwc,
    chained,
    common,
    converted,
    described,
    result,
    shape_of,
    single,
)
from pykern.ops.places import position, texel_type
from pykern.ops.plan import Plan, Value
from pykern.ops.spreads import Position, elementwise
from pykern.targets.description import DeviceDescription

# Tensors that one launch of `add_tensors` takes: far inside every device's limit.
_TERMS = 8


def read_broadcast(operand: Any, repeated: str | None, at: Position, fill: Any = 0) -> Any:
    """A texel of a tensor that is `repeated` along some of "yxc"; None marks a scalar.

    A batch of 1 needs no mark.
    """
    if repeated is None:
        return operand
    x, y, s, b = at
    b = None if b is None else min(b, operand.Batch() - 1)
    column, row = 0 if "x" in repeated else x, 0 if "y" in repeated else y
    if "c" in repeated:
        return operand.Read(column, row, 0, b=b).xxxx
    return operand.Read(column, row, s, b=b, fill=fill)


def broadcast_shape(*operands: Operand) -> tuple[int, ...]:
    shapes = [shape_of(operand) for operand in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise LaunchError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    if len(shape) > 4:
        raise LaunchError(f"shapes {' and '.join(map(str, shapes))} broadcast to more than four axes")
    return shape


def broadcast(operand: Operand, like: TensorDescriptor, shape: Sequence[int]) -> tuple[Any, str | None]:
    """The two arguments of `read_broadcast` that stretch `operand` to `shape`."""
    if not isinstance(operand, Value) and array(operand).size == 1:
        # A float stays float32 beside half tensors, where 1e-9 or 1e6 would not survive.
        return converted(operand, np.dtype(np.float32) if like.precision else like.dtype).flat[0], None
    lengths = zip("yxc", bhwc(shape_of(operand))[1:], shape[-3:])
    return as_tensor(operand, like), "".join(axis for axis, own, full in lengths if own != full)


@pk.kernel(checked="arithmetic")
def fill_texels(dst: pk.Tensor, value: pk.Const) -> None:
    x, y, s = position()
    dst.Write(texel_type(dst)(value), x, y, s)


def filled(dst: Value, value: Any) -> Plan:
    """The plan for a result that reads nothing, as when its input is empty."""
    return single(fill_texels, dst, dst, value)


@pk.kernel(checked="arithmetic")
def select_texels(
    condition: Any, if_true: Any, if_false: Any, dst: pk.Tensor, repeated: pk.Const, spread: pk.Const
) -> None:
    def texel(*at: Any) -> Any:
        pairs = zip((condition, if_true, if_false), repeated)
        return pk.where(*[read_broadcast(operand, axes, at) for operand, axes in pairs])

    spread.fill(dst, texel)


@op
def select(device: DeviceDescription, condition: Operand, if_true: Operand, if_false: Operand) -> Plan:
    """`np.where`: all three broadcast. Two constant choices give f32, int32 or bool."""
    if isinstance(if_true, Value) or isinstance(if_false, Value):
        like = common([if_true, if_false])
    else:
        kind = np.result_type(array(if_true), array(if_false)).kind
        like = described(condition).replace(dtype={"f": "float32", "b": "bool"}.get(kind, "int32"))
    mask = (
        described(condition, BOOLS)
        if isinstance(condition, Value)
        else TensorDescriptor(like.shape, dtype=bool)
    )
    shape = broadcast_shape(condition, if_true, if_false)
    pairs = (
        broadcast(condition, mask, shape),
        broadcast(if_true, like, shape),
        broadcast(if_false, like, shape),
    )
    operands, repeated = zip(*pairs)
    dst = result(device, like, shape)
    return elementwise(device, select_texels, dst, *operands, dst, repeated)


@pk.kernel(checked="arithmetic")
def add_tensors(dst: pk.Tensor, widths: pk.Const, *sources: pk.Tensor, spread: pk.Const) -> None:
    """`widths` has an entry for each source: "one" channel, "fewer" slices than `dst`, or "all"."""

    def texel(x: Any, y: Any, s: Any, b: Any) -> Any:
        total = pk.accum4(0) if texel_type(dst).is_float else texel_type(dst)(0)
        for src, width in zip(sources, widths):
            if width == "one":
                total += src.Read(x, y, 0, b=b).xxxx
            elif width == "all" or s < src.Slices():
                total += src.Read(x, y, s, b=b)
        return total

    spread.fill(dst, texel)


@op
def add_n(device: DeviceDescription, tensors: Sequence[Value]) -> Plan:
    """The sum of tensors that differ at most in their channels. One channel broadcasts; other missing ones are zero."""
    like = common(tensors, NUMBERS)
    for shape in (described(x).shape for x in tensors):
        if shape[:-1] != like.shape[:-1]:
            raise LaunchError(f"shapes {like.shape} and {shape} differ in more than their channels")
    shape = (*like.shape[:-1], max(x.descriptor.channels for x in tensors))
    terms, plans = list(tensors), []
    while terms:
        part, terms = terms[:_TERMS], terms[_TERMS:]
        # What one launch hands to the next is a partial sum, which half might not hold.
        dst = result(device, like, shape, **{"precision": "f32"} if terms and like.precision else {})
        widths = tuple(_width(x.descriptor, dst.descriptor) for x in part)
        plans.append(elementwise(device, add_tensors, dst, dst, widths, *part, precision=like.precision))
        if terms:
            terms.insert(0, dst)
    return chained(*plans)


def _width(term: TensorDescriptor, total: TensorDescriptor) -> str:
    return "one" if term.channels == 1 < total.channels else "fewer" if term.slices < total.slices else "all"
