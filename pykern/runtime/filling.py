"""Giving arrays their values from the host: `a[...] = values`, and `pk.zeros`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pykern.errors import LaunchError, entry_point
from pykern.interop.dlpack import Layout
from pykern.language.intrinsics import global_id, unroll
from pykern.runtime import borrowed, devices, layouts, memory, storage
from pykern.runtime.driver import Device
from pykern.runtime.kernel import Kernel
from pykern.runtime.memory import Array, Placeholder, RecordArray, Tensor

# Past this many bytes, a kernel repeats a small value sooner than the host could send the copies.
_MOST_REPEATED_BYTES = 1 << 18


def _copy_elements(target: Any, source: Any) -> None:
    rest, index = global_id(0), ()  # type: tuple[Any, tuple[Any, ...]]
    for axis in unroll(range(target.ndim - 1, 0, -1)):
        rest, position = divmod(rest, target.shape[axis])
        index = (position, *index)
    target[rest, *index] = source[rest, *index]


@functools.cache
def _copier() -> Kernel:
    return Kernel(_copy_elements)  # type: ignore[arg-type]


def assign(target: Array, values: Any) -> None:
    """`target[...] = values`. No other element is written, so other work on the same memory is safe."""
    device = target.device
    if isinstance(target, RecordArray):
        if not (isinstance(values, RecordArray) and values.dtype == target.dtype):
            values = _converted(values, target.dtype)
        layouts.broadcast(Layout.contiguous(values.shape, values.dtype), target.shape)
        for name, field in target.fields.items():
            assign(field, values[name])
        return
    if isinstance(values, Array) and values.device is device and values.dtype == target.dtype:
        source = layouts.broadcast(values.layout, target.shape)
        if device.shares_host_memory:
            target.in_host_memory()[...] = values.in_host_memory()
        elif borrowed.overlap(target, values):
            assign(target, values.copy())
        else:
            _copy(target, values.viewed(source))
        return
    data = _converted(values, target.dtype)
    source = layouts.broadcast(Layout.contiguous(data.shape, data.dtype), target.shape)
    if device.shares_host_memory:
        target.in_host_memory()[...] = data
    elif not target.size:
        return
    elif (
        target.layout.is_contiguous
        and target.offset % device.description.view_alignment == 0
        and target.nbytes <= max(data.nbytes, _MOST_REPEATED_BYTES)
    ):
        if data.size != target.size:
            data, given = np.empty(target.shape, target.dtype), data
            data[...] = given
        device.upload(memory.part_of(device, target.memory, target.offset, target.nbytes), data)
    else:
        _copy(target, memory.array(data, device).viewed(source))


def _converted(values: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """In C order, and converted as an assignment in NumPy converts."""
    if isinstance(values, np.ndarray) or (
        hasattr(values, "__array__") and not isinstance(values, np.generic)
    ):
        values = memory.host_array(values, "what is assigned", is_real=False)
        if values.dtype.kind == "c" and dtype.kind != "c":
            raise LaunchError(
                f"complex numbers cannot be assigned to an array of {dtype}", "Take their .real."
            )
    elif values is None or isinstance(values, str | bytes):
        raise LaunchError(f"{values!r} cannot be assigned to an array", "Assign a number or an array.")
    try:
        return np.asarray(values.item() if isinstance(values, np.number) else values, dtype, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise layouts.BadShape(f"these values cannot be assigned to an array of {dtype}: {error}") from None


def _copy(target: Array, source: Array) -> None:
    """Moves words, so that it keeps every bit, and needs no arithmetic in the array's own type."""
    if not target.size:
        return
    word = np.dtype(f"u{math.gcd(target.itemsize, 4)}")
    strides = [(*side.strides, word.itemsize) for side in (target, source)]
    axes = layouts.runs((*target.shape, target.itemsize // word.itemsize), *strides)
    shape, *steps = zip(*axes or [(1, word.itemsize, word.itemsize)])
    words = [
        side.viewed(Layout(shape, step, word), space="global") for side, step in zip((target, source), steps)
    ]
    _copier()[math.prod(shape)](*words)


# Arrays cannot import this module, which launches kernels on them.
Array.assigner = staticmethod(assign)


@entry_point
def zeros(shape: int | tuple[int, ...], dtype: Any, device: Device | str | None = None) -> Array:
    """An array of zeros on a device."""
    lengths = tuple(layouts.integers([shape], "a shape"))
    if min(lengths, default=0) < 0:
        raise layouts.BadShape(f"{lengths} is not a shape: no length can be negative")
    return _zeroed(memory.allocated(lengths, memory.element_dtype(dtype), devices.device(device)))


def _zeroed(array: Array) -> Array:
    assign(array, np.zeros((), array.dtype))
    return array


@entry_point
def zeros_like(like: Any, /) -> Any:
    """As `empty_like`, but filled with zeros."""
    if isinstance(like, Placeholder):
        raise LaunchError("zeros_like cannot take a graph's value", "Use graph.constant(np.zeros(shape)).")
    result = memory.empty_like(like)
    if not isinstance(result, Tensor):
        return _zeroed(result)
    storage.upload(result.descriptor, result.device, result.memory, np.zeros(result.shape, result.dtype))
    return result
