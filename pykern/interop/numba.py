"""Teaches Numba `kernel[grid](...)`, and gives the function that does such a launch what it needs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing import signature
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_jitable,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype

from pykern.errors import LaunchError


class KernelType(types.Dummy):
    """`caller(argument types)` gives a function of the grid and such arguments, for Numba to compile."""

    def __init__(self, name: str, caller: Callable[[tuple[Any, ...]], Callable[..., None]]) -> None:
        self.caller = caller
        super().__init__(f"pykern.Kernel({name} at {id(caller):#x})")


class LauncherType(types.Callable):
    """`kernel[grid]`. Its value is the grid."""

    def __init__(self, kernel: KernelType) -> None:
        self.caller = kernel.caller
        super().__init__(f"{kernel}[grid]")

    def get_call_type(self, context: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        if keywords:
            raise LaunchError(
                "a launch inside @njit code takes its arguments by position, and no options",
                "Fix the group with @pk.kernel(group=...).",
            )
        self.caller(tuple(arguments))
        return signature(types.none, *arguments, recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, call: Any) -> Any:
        return LauncherType


_GRID = types.UniTuple(types.int64, 3)
register_model(KernelType)(models.OpaqueModel)
register_model(LauncherType)(lambda manager, _: models.UniTupleModel(manager, _GRID))
unbox(KernelType)(lambda type, value, unboxer: NativeValue(unboxer.context.get_dummy_value()))


@intrinsic
def _launcher(typing: Any, kernel: KernelType, grid: Any) -> Any:
    return LauncherType(kernel)(kernel, _GRID), lambda context, builder, call, values: values[1]


@overload(operator.getitem)
def _with_grid(kernel, grid):  # type: ignore[no-untyped-def]
    if not isinstance(kernel, KernelType):
        return None
    if isinstance(grid, types.Integer):
        return lambda kernel, grid: _launcher(kernel, (np.int64(grid), 1, 1))
    sizes = list(grid) if isinstance(grid, types.BaseTuple) else []
    if not 1 <= len(sizes) <= 3 or not all(isinstance(size, types.Integer) for size in sizes):
        raise LaunchError(f"a grid is one to three integers, not {grid}")
    return lambda kernel, grid: _launcher(kernel, (grid + (1, 1))[:3])


@lower_builtin(LauncherType, LauncherType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, call: Any, values: Sequence[Any]) -> Any:
    launcher, *arguments = call.args
    caller = launcher.caller(tuple(arguments))
    return context.compile_internal(builder, caller, types.none(_GRID, *arguments), values)


@intrinsic
def run_job(typing: Any, function: Any, words: Any) -> Any:
    """Lays `words` out as a job, and calls the pool."""

    def write(context: Any, builder: Any, call: Any, values: Sequence[Any]) -> Any:
        job = cgutils.alloca_once(builder, ir.IntType(64), size=len(words))
        for place, (type, word) in enumerate(zip(words, cgutils.unpack_tuple(builder, values[1]))):
            pointer = builder.bitcast(
                cgutils.gep(builder, job, place), context.get_data_type(type).as_pointer()
            )
            context.pack_value(builder, type, word, pointer)
        # A dynamic address also tells Numba that cache=True cannot apply.
        address = context.add_dynamic_addr(builder, function.literal_value, "pykern's pool")
        run = builder.bitcast(address, ir.FunctionType(ir.IntType(32), [job.type]).as_pointer())
        return builder.call(run, [job])

    return (types.int32(function, words), write) if isinstance(function, types.IntegerLiteral) else None


@register_jitable
def span(array):  # type: ignore[no-untyped-def]
    """The addresses of an array's first byte, and of the one after its last."""
    low = np.int64(array.ctypes.data)
    high = low + array.itemsize * (array.size > 0)
    for axis in range(array.ndim * (array.size > 0)):
        reach = array.strides[axis] * (array.shape[axis] - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


@register_jitable
def is_plain(array, is_written):  # type: ignore[no-untyped-def]
    """Whether a strided array steps by whole elements and, if it is written, holds each only once."""
    for axis in range(array.ndim):
        stride, covered = abs(array.strides[axis]), array.itemsize
        for other in range(array.ndim):
            if other != axis and abs(array.strides[other]) <= stride:
                covered += abs(array.strides[other]) * (array.shape[other] - 1)
        if stride % array.itemsize or (is_written and array.shape[axis] > 1 and stride < covered):
            return False
    return True


def sample(type: Any, name: str, is_constant: bool) -> Any:
    """A Python value that a launch treats as it should treat values of a Numba type."""
    if is_constant:
        if type is not types.none and not isinstance(type, types.Literal):
            raise LaunchError(
                f"{name} is a pk.Const", "Inside @njit code, pass a literal int, bool or string."
            )
        return getattr(type, "literal_value", None)
    type = types.unliteral(type)
    if isinstance(type, types.Array) and type.aligned:
        block = np.zeros((2,) * (type.ndim + 1), as_dtype(type.dtype))
        block.flags.writeable = type.mutable
        return block[0, ...] if type.layout == "C" else block[..., 0]
    if not isinstance(type, types.Number | types.Boolean):
        raise LaunchError(f"{name} is a {type}", "Inside @njit code, pass aligned arrays and numbers.")
    # Numba's spellings of Python's own int and float. A prange counts in uint64.
    natives: dict[Any, float] = {types.int64: 0, types.uint64: 0, types.float64: 0.0}
    return natives.get(type, as_dtype(type).type(0))


# This module is imported in the middle of a compilation, after Numba has looked for extensions.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
