"""Checks a launch's arguments, and works out what a compilation must know of them."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import CompileError, LaunchError
from pykern.frontend.dependencies import constant_key
from pykern.ir.precision import Precision
from pykern.ir.signature import (
    NARROW_SIZE_LIMIT,
    Alias,
    ArgumentType,
    ArrayType,
    ConstType,
    Signature,
    TensorType,
)
from pykern.ir.tensor import TensorDescriptor
from pykern.ir.types import BY_DTYPE, Type, bool_, float16, float32, int32, int64, uint64
from pykern.language.types import Const, PrecisionType
from pykern.runtime.borrowed import Borrowed, BorrowedArray, is_foreign
from pykern.runtime.driver import Triple
from pykern.runtime.memory import Array, Tensor

MISSING: Any = inspect.Parameter.empty
# The largest group that any device has, by which a grid may be rounded up.
_GRID_SLACK = 1 << 14


class Declared(NamedTuple):
    """A parameter of a kernel's function."""

    name: str
    # Tensor, Array, Const, int, float, bool, a scalar type, or None for whatever is passed.
    kind: Any
    default: Any
    keyword_only: bool


def declared_parameters(function: FunctionType) -> list[Declared]:
    declared = []
    for position, parameter in enumerate(
        inspect.signature(function, follow_wrapped=False).parameters.values()
    ):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise CompileError(f"the kernel {function.__name__!r} takes {parameter}", "Name each parameter.")
        kind = Const if position == 0 and parameter.name == "self" else _kind(function, parameter)
        declared.append(
            Declared(parameter.name, kind, parameter.default, parameter.kind is parameter.KEYWORD_ONLY)
        )
    return declared


def _kind(function: FunctionType, parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    where = f"the annotation of {parameter.name!r} in {function.__name__!r}"
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, function.__globals__)
        except Exception as error:
            raise CompileError(
                f"{where} cannot be evaluated: {error}", "Import its names in the module."
            ) from None
    if annotation is MISSING or annotation is Any:
        return None
    if annotation is np.ndarray or getattr(annotation, "__origin__", None) is np.ndarray:
        return Array
    if any(annotation is kind for kind in (Tensor, Array, Const, int, float, bool)):
        return annotation
    if isinstance(annotation, np.dtype) or (
        isinstance(annotation, type) and issubclass(annotation, np.generic)
    ):
        annotation = BY_DTYPE.get(np.dtype(annotation))
    resolved = annotation.resolve(Precision.F32) if isinstance(annotation, PrecisionType) else annotation
    if not isinstance(resolved, Type) or resolved.lanes > 1:
        raise CompileError(
            f"{where} is not one that a kernel takes",
            "Use pk.Tensor, pk.Array, pk.Const, int, float, bool or a scalar dtype.",
        )
    return annotation


def argument_key(value: Any) -> object:
    """Equal for run-time arguments that one prepared launch can serve."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return type(value), value.shape, value.strides, value.dtype, flags.writeable, flags.aligned
    if isinstance(value, int | np.integer):
        return type(value), _integer_type(int(value))
    return value._key if isinstance(value, Tensor | Array) else type(value)


def _integer_type(value: int) -> Type | None:
    return next((type for type in (int32, int64, uint64) if type.minimum <= value <= type.maximum), None)


def is_usable_in_place(array: np.ndarray) -> bool:
    return (
        array.flags.aligned
        and array.dtype.isnative
        and not any(stride % array.itemsize for stride in array.strides)
    )


def is_same_memory(first: Any, second: Any) -> bool:
    """Whether two arguments are one tensor or array."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first is second or _view(first) == _view(second)
    if isinstance(first, Borrowed) and isinstance(second, Borrowed):
        return first.memory.address == second.memory.address and first._key == second._key
    if isinstance(first, Tensor | Array) and isinstance(second, Tensor | Array):
        return first.memory is second.memory and first._key == second._key
    return False


def _view(array: np.ndarray) -> Any:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def signature_of(
    parameters: Sequence[Declared],
    values: Sequence[Any],
    *,
    grid: Triple,
    group: Triple | None,
    simd: int,
    precision: Precision | str | None,
    in_place: bool,
    static_shapes: bool = False,
) -> Signature:
    """`in_place` says that the device works on NumPy arrays where they lie."""
    operands = [
        (parameter, value) for parameter, value in zip(parameters, values) if parameter.kind is not Const
    ]
    for parameter, value in zip(parameters, values):
        _check(parameter, value)
    resolved = _precision(operands) if precision is None else Precision(precision)
    index = int64 if _needs_64_bits(operands, grid) else int32
    types: list[ArgumentType] = []
    for position, (parameter, value) in enumerate(zip(parameters, values)):
        earlier = (
            at
            for at in range(position)
            if parameters[at].kind is not Const and is_same_memory(values[at], value)
        )
        if parameter.kind is Const:
            types.append(ConstType(constant_key(value)))
        elif (original := next(earlier, None)) is not None:
            types.append(Alias(original))
        elif isinstance(value, Tensor | TensorDescriptor):
            types.append(tensor_type(_descriptor(value), static_shapes))
        elif isinstance(value, BorrowedArray):
            types.append(value.array_type(static_shapes))
        elif isinstance(value, Array | np.ndarray):
            types.append(_array_type(value, in_place, static_shapes))
        else:
            types.append(_scalar_type(parameter, value, resolved, index))
    return Signature(tuple(types), resolved, index, group, simd)


def _check(parameter: Declared, value: Any) -> None:
    name, kind, given = repr(parameter.name), parameter.kind, type(value).__name__
    if value is MISSING:
        raise LaunchError(f"the argument {name} is missing", "Pass one for each of the kernel's parameters.")
    if kind is Const:
        if (
            isinstance(value, Tensor | Array | np.ndarray)
            or is_foreign(value)
            or (not isinstance(value, Hashable) and name != "'self'")
        ):
            raise LaunchError(
                f"{name} is a pk.Const, so it cannot be a {given}", "Pass a hashable value, such as a tuple."
            )
        return
    is_tensor, is_array = isinstance(value, Tensor | TensorDescriptor), isinstance(value, Array | np.ndarray)
    is_scalar = isinstance(value, int | float) or (isinstance(value, np.generic) and value.dtype in BY_DTYPE)
    if kind is Tensor and not is_tensor:
        raise LaunchError(f"{name} takes a pk.Tensor, not {given}", "Make one with pk.tensor(array).")
    if kind is Array and not is_array:
        raise LaunchError(
            f"{name} takes a NumPy array or a pk.Array, not {given}", "Make one with np.asarray or pk.array."
        )
    if kind not in (None, Tensor, Array) and not is_scalar:
        raise LaunchError(
            f"{name} takes a number, not {given}", "Annotate it as pk.Tensor, pk.Array or pk.Const."
        )
    if not (is_tensor or is_array or is_scalar):
        raise LaunchError(
            f"{name} is a {given}, which a kernel cannot take at run time",
            "Pass a tensor, an array or a number, or annotate it as pk.Const.",
        )
    # Naming np.ma imports it, which takes as long as compiling a kernel.
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise LaunchError(
            f"{name} is a masked array, and a kernel would ignore its mask", "Pass .filled(...)."
        )
    if isinstance(value, np.ndarray) and value.dtype.newbyteorder("=") not in BY_DTYPE:
        raise LaunchError(
            f"{name} has the dtype {value.dtype}", "Use bools, integers, or floats of up to 64 bits."
        )
    if isinstance(value, int) and _integer_type(value) is None:
        raise LaunchError(f"{name} needs more than 64 bits", "Pass it as a float.")


def _precision(operands: list[tuple[Declared, Any]]) -> Precision:
    named = {
        value.precision: parameter.name
        for parameter, value in operands
        if isinstance(value, Tensor | TensorDescriptor) and value.precision
    }
    if len(named) > 1:
        listed = " and ".join(f"{name!r} is {precision}" for precision, name in named.items())
        raise LaunchError(
            f"the tensors' precisions differ: {listed}", "Say which to compute in with precision=."
        )
    has_halves = any(
        isinstance(value, Array | np.ndarray) and value.dtype.char == float16.dtype.char
        for _, value in operands
    )
    return next(iter(named), Precision.F32_F16 if has_halves else Precision.F32)


def _needs_64_bits(operands: list[tuple[Declared, Any]], grid: Triple) -> bool:
    sizes, batch = [0], 1
    for parameter, value in operands:
        if isinstance(value, Tensor | TensorDescriptor):
            descriptor = _descriptor(value)
            sizes.append(descriptor.nbytes // descriptor.dtype.itemsize)
            batch = max(batch, descriptor.batch)
        elif isinstance(value, Array | np.ndarray):
            steps = zip(getattr(value, "strides", ()), value.shape)
            reach = sum(abs(stride) * (size - 1) for stride, size in steps) // value.dtype.itemsize
            sizes += [value.size, *value.shape, reach]
        elif _is_wide_int(parameter, value):
            return True
    return max(*sizes, grid[0] * batch + _GRID_SLACK, max(grid) + _GRID_SLACK) >= NARROW_SIZE_LIMIT


def _is_wide_int(parameter: Declared, value: Any) -> bool:
    is_int = (
        isinstance(value, int | np.integer)
        if parameter.kind is int
        else parameter.kind is None and isinstance(value, int)
    )
    return is_int and _integer_type(int(value)) is not int32


def _descriptor(value: Tensor | TensorDescriptor) -> TensorDescriptor:
    return value.descriptor if isinstance(value, Tensor) else value


def tensor_type(descriptor: TensorDescriptor, static_shape: bool = False) -> TensorType:
    shape = descriptor.bhwdc if static_shape else None
    batched, deep, whole = descriptor.batch != 1, descriptor.depth != 1, descriptor.channels % 4 == 0
    return TensorType(descriptor.element, descriptor.storage, batched, deep, whole, shape)


def _array_type(array: Array | np.ndarray, in_place: bool, static_shape: bool) -> ArrayType:
    element, shape = BY_DTYPE[array.dtype.newbyteorder("=")], array.shape if static_shape else None
    if isinstance(array, np.ndarray) and in_place:
        is_strided = not array.flags.c_contiguous and is_usable_in_place(array)
        layout = (
            "contiguous" if not is_strided else "rows" if array.strides[-1] == array.itemsize else "strided"
        )
        return ArrayType(element, array.ndim, layout, shape=shape)
    aligned = array.ndim < 2 or array.shape[-1] % 4 == 0
    wide = element.is_half and array.ndim > 1 and array.shape[-1] % 8 == 0
    return ArrayType(
        element, array.ndim, "contiguous", aligned, getattr(array, "space", "global"), shape, wide
    )


def _scalar_type(parameter: Declared, value: Any, precision: Precision, index: Type) -> Type:
    kind = parameter.kind
    if kind is None:
        if isinstance(value, np.generic):
            return BY_DTYPE[value.dtype]
        kind = bool if isinstance(value, bool) else int if isinstance(value, int) else float
    if isinstance(kind, PrecisionType):
        return kind.resolve(precision)
    type = {bool: bool_, int: index, float: float32}.get(kind, kind)
    if not type.is_float and isinstance(value, float | np.floating):
        raise LaunchError(
            f"{parameter.name!r} takes {'a bool' if type.is_bool else 'an integer'}, not {value}",
            "Convert it, or annotate the parameter as float.",
        )
    return uint64 if kind is int and value > int64.maximum else type


def scalar_value(name: str, type: Type, value: Any) -> Any:
    """`value` as a Python number that `type` can hold."""
    if type.is_float:
        with np.errstate(over="ignore"):
            return float(type.dtype.type(value))
    if not type.minimum <= int(value) <= type.maximum:
        raise LaunchError(
            f"{name!r} is {value}, which does not fit in {type}", "Annotate it with a wider type."
        )
    return bool(value) if type.is_bool else int(value)


def triple(sizes: Any, what: str, least: int) -> Triple:
    """A grid or a group, padded to three axes."""
    listed = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    is_whole = all(isinstance(size, int | np.integer) and not isinstance(size, bool) for size in listed)
    if not (
        1 <= len(listed) <= 3 and is_whole and least <= min(listed) and math.prod(map(int, listed)) < 1 << 62
    ):
        raise LaunchError(
            f"a {what} is one to three integers of at least {least}, not {sizes!r}",
            "The grid counts work items, as in kernel[width, height](..., group=(16, 16)).",
        )
    x, y, z = (*map(int, listed), 1, 1)[:3]
    return x, y, z
