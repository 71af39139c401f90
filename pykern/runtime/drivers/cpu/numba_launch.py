"""`kernel[grid](...)` inside `@numba.njit` code. Numba imports this when it first meets a kernel.

The kernel is compiled with its caller, which then fills in a job and hands it to the pool. Arguments that
fail a quick test take the ordinary launch instead, which either serves them or says what is wrong.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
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
from pykern.ir.interface import Slot
from pykern.ir.signature import NARROW_SIZE_LIMIT
from pykern.ir.types import int32
from pykern.language.types import Const
from pykern.runtime import generated
from pykern.runtime.drivers.cpu.program import CHUNK_COST, CpuProgram
from pykern.runtime.kernel import Kernel
from pykern.runtime.launch import Launch
from pykern.runtime.launcher import prepare

# Well below where a launch starts to compute in 64 bits.
_SMALL = NARROW_SIZE_LIMIT - (1 << 20)
# Numba never unloads a caller, so what callers refer to is kept here, by number.
_launches: list[tuple[Kernel, Launch]] = []
_callers: dict[tuple[Kernel, tuple[Any, ...]], tuple[Launch, Callable[..., None]]] = {}


class KernelType(types.Dummy):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        super().__init__(f"pykern.Kernel({kernel.__name__} at {id(kernel):#x})")


class LauncherType(types.Callable):
    """`kernel[grid]`. Its value is the grid."""

    def __init__(self, kernel: KernelType) -> None:
        self.kernel = kernel.kernel
        super().__init__(f"{kernel}[grid]")

    def get_call_type(self, context: Any, arguments: Sequence[Any], keywords: Any) -> Any:
        if keywords:
            raise LaunchError(
                "a launch inside @njit code takes its arguments by position, and no options",
                "Fix the group with @pk.kernel(group=...).",
            )
        _caller(self.kernel, tuple(arguments))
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
    caller = _caller(launcher.kernel, tuple(arguments))
    return context.compile_internal(builder, caller, types.none(_GRID, *arguments), values)


@intrinsic
def _run(typing: Any, function: Any, words: Any) -> Any:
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
def _span(array):  # type: ignore[no-untyped-def]
    """The addresses of an array's first byte, and of the one after its last."""
    low = np.int64(array.ctypes.data)
    high = low + array.itemsize * (array.size > 0)
    for axis in range(array.ndim * (array.size > 0)):
        reach = array.strides[axis] * (array.shape[axis] - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


@register_jitable
def _is_plain(array, is_written):  # type: ignore[no-untyped-def]
    """Whether a strided array steps by whole elements and, if it is written, holds each only once."""
    for axis in range(array.ndim):
        stride, covered = abs(array.strides[axis]), array.itemsize
        for other in range(array.ndim):
            if other != axis and abs(array.strides[other]) <= stride:
                covered += abs(array.strides[other]) * (array.shape[other] - 1)
        if stride % array.itemsize or (is_written and array.shape[axis] > 1 and stride < covered):
            return False
    return True


def _sample(kernel: Kernel, position: int, type: Any) -> Any:
    """A Python value that a launch treats as it should treat values of a Numba type."""
    parameters = kernel.parameters
    name = repr(parameters[position].name) if position < len(parameters) else "an extra argument"
    if position < len(parameters) and parameters[position].kind is Const:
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


def _launch_from_python(number: int, grid: tuple[int, ...], given: tuple[Any, ...]) -> None:
    kernel, launch = _launches[number]
    if not launch.compiled.is_current():
        # The caller's other launches keep the old values, and this one could only have the new.
        raise LaunchError(
            f"a global of {kernel.__name__} has changed since its @njit caller was compiled",
            "Call .recompile() on the caller, or pass the value as an argument.",
        )
    values = [
        type(sample)(value) if isinstance(sample, np.generic) else value
        for sample, value in zip(launch.values, given)
    ]
    kernel[grid](*values, device="cpu")


@numba.njit
def _launch_slowly(number, grid, given):  # type: ignore[no-untyped-def]
    with numba.objmode():
        _launch_from_python(number, grid, given)


def _word(slot: Slot) -> str:
    argument, field, axis = slot.source
    name = f"a{argument}"
    text = {
        "grid": f"grid[{axis}]",
        "data": f"{name}.ctypes.data",
        "value": name,
        "shape": f"{name}.shape[{axis}]",
        "stride": f"{name}.strides[{axis}] // {name}.itemsize",
        "size": f"{name}.size",
    }[field]
    return (
        f"np.{slot.type.dtype.type.__name__}({text})".replace("np.bool(", "bool(")
        if slot.kind == "scalar"
        else text
    )


def _conditions(launch: Launch, arguments: tuple[Any, ...], kernel: Kernel) -> list[str]:
    """What must hold for the compiled kernel to do what a launch from Python would."""
    interface = launch.interface
    conditions = ["float(grid[0]) * grid[1] * grid[2] < 1e12"]
    for axis in range(3):
        conditions.append(f"0 <= grid[{axis}] <= {_SMALL if axis in interface.usage.axes else 1}")
        conditions += [f"grid[{axis}] % {interface.group[axis]} == 0"] if interface.group else []
    for at, (type, value) in enumerate(zip(arguments, launch.values)):
        kind = kernel.parameters[at].kind
        if at in launch.memories and value.ndim:
            conditions.append(f"max(a{at}.shape) < {_SMALL} and a{at}.size < {_SMALL}")
            if type.layout != "C":
                conditions.append(f"span{at}[1] - span{at}[0] < {_SMALL * value.itemsize}")
                conditions.append(f"is_plain(a{at}, {at in interface.usage.written})")
        elif isinstance(type, types.Integer) and (kind is int or (kind is None and isinstance(value, int))):
            conditions.append(f"{int32.minimum} <= a{at} <= {int32.maximum}")
    for slot in interface.slots:
        if slot.source.field == "value" and not slot.type.is_float:
            # Numba compares mixed 64-bit integers as floats, which is safe this far from their ends.
            low, high = max(slot.type.minimum, -(1 << 62)), min(slot.type.maximum, 1 << 62)
            conditions.append(f"{low} <= a{slot.source.argument} <= {high}")
    return conditions + [
        f"(span{a}[1] <= span{b}[0] or span{b}[1] <= span{a}[0])" for a, b in launch.rivals()
    ]


def _caller(kernel: Kernel, arguments: tuple[Any, ...]) -> Callable[..., None]:
    """A function of the grid and the arguments, for Numba to compile. It has the globals' present values."""
    known = _callers.get((kernel, arguments))
    if not (known and known[0].compiled.is_current()):
        known = _callers[kernel, arguments] = _new_caller(kernel, arguments)
    return known[1]


def _new_caller(kernel: Kernel, arguments: tuple[Any, ...]) -> tuple[Launch, Callable[..., None]]:
    samples = [_sample(kernel, position, type) for position, type in enumerate(arguments)]
    launch = prepare(kernel.definition, 0, kernel.definition.match(samples, {}), device="cpu")
    program, group = launch.program, launch.interface.group or (1, 1, 1)
    assert isinstance(program, CpuProgram)
    if any(isinstance(value, np.ndarray) for value in launch.values[len(arguments) :]):
        raise LaunchError("an array cannot be left to its default inside @njit code", "Pass it.")
    program.pool.start()
    _launches.append((kernel, launch))
    names, width = [f"a{at}" for at in range(len(arguments))], program.unit_width
    given = "".join(f"{name}, " for name in names)
    lines = [
        *(
            f"span{at} = span(a{at})" if launch.values[at].ndim else f"span{at} = span(a{at}.reshape(1))"
            for at in launch.memories
        ),
        f"if {' and '.join(_conditions(launch, arguments, kernel))}:",
        f"    x, y, z = grid[0] // {group[0]}, grid[1] // {group[1]}, grid[2] // {group[2]}",
        f"    units = (x + {width - 1}) // {width} * y * z",
        f"    shares = min(grid[0] * grid[1] * grid[2] * {program.cost} // {CHUNK_COST}, units)",
        f"    words = ({program.entry}, units, shares, x, y, z, {', '.join(map(_word, launch.interface.slots))})",
        f"    if run({program.pool.symbols['run']}, words):",
        '        raise MemoryError("there was no memory for the kernel\'s local and private arrays")',
        "else:",
        f"    launch_slowly({len(_launches) - 1}, grid, ({given}))",
    ]
    scope: dict[str, Any] = {
        f"a{at}": value for at, value in enumerate(launch.values) if at >= len(arguments)
    }
    scope |= {
        "np": np,
        "launch_slowly": _launch_slowly,
        "__name__": __name__,
    }
    return launch, generated.function(
        ["grid", *names], lines, scope | {"span": _span, "is_plain": _is_plain, "run": _run}
    )


# This module is imported in the middle of a compilation, after Numba has looked for extensions.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()
