"""The builtins that only move elements, whose axes must be carried from any rank to BHWC."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pykern import ops
from pykern.errors import ModelError
from pykern.formats.tflite.operand import Operand


def _reshape(x: Operand, shape: Operand | None = None, *, new_shape: tuple[int, ...] = ()) -> Operand:
    if shape is not None and shape.rank == 1:
        return x.reshaped(shape.integers("shape"))
    # Old converters wrote a scalar's shape as [0].
    return x.reshaped(() if new_shape == (0,) else new_shape)


def _squeeze(x: Operand, *, squeeze_dims: tuple[int, ...] = ()) -> Operand:
    chosen = {x.axis(axis) for axis in squeeze_dims}
    sizes = enumerate(x.shape, -x.rank)
    return x.reshaped([size for axis, size in sizes if (axis not in chosen if chosen else size != 1)])


def _with_axis(x: Operand, axis: int) -> Operand:
    place = x.axis(axis, x.rank + 1) + x.rank + 1
    return x.reshaped((*x.shape[:place], 1, *x.shape[place:]))


def _expand_dims(x: Operand, axis: Operand) -> Operand:
    return _with_axis(x, axis.number("axis"))


def _shape(x: Operand) -> Operand:
    return x.result(np.array(x.shape, np.int32), 1)


def _transposed(x: Operand, order: Sequence[int]) -> Operand:
    axes = x.per_axis("axes", [x.axis(axis) for axis in order], None)
    return x.result(
        ops.transpose(x.value, [place if axis is None else axis for place, axis in enumerate(axes)])
    )


def _transpose(x: Operand, order: Operand) -> Operand:
    return _transposed(x, order.integers("permutation"))


def _concatenation(first: Operand, *others: Operand, axis: int = 0) -> Operand:
    if any(other.rank != first.rank for other in others):
        raise ModelError(f"shapes {[part.shape for part in (first, *others)]} differ in their number of axes")
    return first.result(ops.concat([part.value for part in (first, *others)], first.axis(axis)))


def _pack(first: Operand, *others: Operand, axis: int = 0) -> Operand:
    return _concatenation(*(_with_axis(part, axis) for part in (first, *others)), axis=axis)


def _pieces(x: Operand, sizes: int | list[int], axis: int) -> list[Operand]:
    return [x.result(piece) for piece in ops.split(x.value, sizes, x.axis(axis))]


def _split(axis: Operand, x: Operand, *, output_count: int) -> list[Operand]:
    return _pieces(x, output_count, axis.number("axis"))


def _split_v(x: Operand, sizes: Operand, axis: Operand, *, output_count: int) -> list[Operand]:
    if sizes.shape != (output_count,):
        raise ModelError(f"it has {output_count} outputs, and sizes of shape {sizes.shape}")
    return _pieces(x, sizes.integers("sizes"), axis.number("axis"))


def _unpack(x: Operand, *, axis: int = 0, output_count: int) -> list[Operand]:
    return [_squeeze(piece, squeeze_dims=(axis,)) for piece in _pieces(x, output_count, axis)]


def _sliced(x: Operand, slices: Sequence[slice]) -> Operand:
    parts = x.per_axis("ranges", slices, slice(None, None, 1))
    return x.result(ops.strided_slice(x.value, *zip(*((part.start, part.stop, part.step) for part in parts))))


def _slice(x: Operand, begin: Operand, size: Operand) -> Operand:
    starts, sizes = begin.integers("begin"), size.integers("size")
    ends = [length if count == -1 else start + count for start, count, length in zip(starts, sizes, x.shape)]
    if not all(0 <= start <= end <= length for start, end, length in zip(starts, ends, x.shape)):
        raise ModelError(f"{sizes} elements from {starts} do not lie within the shape {x.shape}")
    return _sliced(x, [slice(start, end, 1) for start, end in zip(starts, ends)])


def _strided_slice(
    x: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Operand:
    """The masks spell a NumPy index, so NumPy works out the result's shape."""
    index: list[Any] = []
    entries = zip(begin.integers("begin"), end.integers("end"), strides.integers("strides"))
    for bit, (start, stop, step) in enumerate(entries):
        if ellipsis_mask >> bit & 1:
            index.append(...)
        elif new_axis_mask >> bit & 1:
            index.append(None)
        elif shrink_axis_mask >> bit & 1:
            index.append(0 if begin_mask >> bit & 1 else start)
        else:
            index.append(
                slice(None if begin_mask >> bit & 1 else start, None if end_mask >> bit & 1 else stop, step)
            )
    try:
        shape = np.broadcast_to(False, x.shape)[tuple(index)].shape
        if offset:
            index = list(_from_offsets(index, x.shape))
            shape = np.broadcast_to(False, x.shape)[tuple(index)].shape
    except (IndexError, ValueError) as error:
        raise ModelError(f"its ranges do not suit the shape {x.shape}: {error}") from None
    if isinstance(x.content, np.ndarray):
        return x.result(np.asarray(x.content[tuple(index)]), len(shape))
    parts = [
        slice(item, item + 1 or None, 1) if isinstance(item, int) else item
        for item in index
        if item is not None
    ]
    gap = parts.index(...) if ... in parts else len(parts)
    before, after = parts[:gap], parts[gap + 1 :]
    whole = [slice(None, None, 1)] * (x.rank - len(before) - len(after))
    return _sliced(x, before + whole + after).reshaped(shape)


def _from_offsets(index: list[Any], shape: tuple[int, ...]) -> Iterator[Any]:
    """`index`, whose slices each count their end from where they really start."""
    named, axis = sum(isinstance(item, int | slice) for item in index), 0
    for item in index:
        if isinstance(item, slice) and item.stop is not None:
            yield slice(item.start, item.indices(shape[axis])[0] + item.stop, item.step)
        else:
            yield item
        axis += len(shape) - named if item is ... else item is not None


def _padded(x: Operand, paddings: Operand, **how: Any) -> Operand:
    ends = paddings.integers("paddings")
    return x.result(ops.pad(x.value, x.per_axis("paddings", list(zip(ends[::2], ends[1::2])), (0, 0)), **how))


def _pad(x: Operand, paddings: Operand, value: Operand | None = None) -> Operand:
    return _padded(x, paddings, value=0 if value is None else value.number("value"))


def _mirror_pad(x: Operand, paddings: Operand, *, mode: int = 0) -> Operand:
    return _padded(x, paddings, mode="symmetric" if mode else "reflect")


def _tile(x: Operand, multiples: Operand) -> Operand:
    return x.result(ops.tile(x.value, x.per_axis("multiples", multiples.integers("multiples"), 1)))


def _gather(x: Operand, indices: Operand, *, axis: int = 0, batch_dims: int = 0) -> Operand:
    if batch_dims:
        raise ModelError(f"batch_dims must be 0, not {batch_dims}")
    along = x.axis(axis)
    taken = x.result(ops.gather(x.value, indices.reshaped((math.prod(indices.shape),)).content, along))
    return taken.reshaped(x.shape[:along] + indices.shape + x.shape[x.rank + along + 1 :])


def _one_hot(indices: Operand, depth: Operand, on: Operand, off: Operand, *, axis: int = 0) -> Operand:
    column = _with_axis(indices, -1)
    values = depth.number("depth"), on.number("on value"), off.number("off value")
    marked = column.result(ops.one_hot(column.value, *values, dtype=on.dtype))
    order = list(range(indices.rank))
    order.insert(column.axis(axis) + column.rank, indices.rank)
    return _transposed(marked, order)


BUILTINS: dict[str, Callable[..., Operand | list[Operand]]] = {
    "CONCATENATION": _concatenation,
    "EXPAND_DIMS": _expand_dims,
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "ONE_HOT": _one_hot,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "SHAPE": _shape,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
}
