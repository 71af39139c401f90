"""Scalar and vector types, and how they combine."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from pykern.errors import CompileError

_VECTOR_NAMES = {"float16": "half", "float32": "float", "int32": "int", "uint32": "uint", "bool": "bool"}


class Type:
    """A scalar, or a vector of 2 or 4 lanes. There is one object per type, so `is` compares them.

    Calling a type converts to it: `pk.float32(n)`, `pk.float4(0)`, `pk.int2(x, y)`.
    """

    def __init__(self, name: str, lanes: int) -> None:
        self.dtype: np.dtype[Any] = np.dtype(name)
        self.lanes = lanes
        self.bits = 8 * self.dtype.itemsize
        self.size = self.dtype.itemsize * lanes
        self.is_bool = self.dtype.kind == "b"
        self.is_float = self.dtype.kind == "f"
        self.is_integer = self.dtype.kind in "iu"
        self.is_signed = self.dtype.kind == "i"
        self.is_half = name == "float16"
        self.name = name if lanes == 1 else f"{_VECTOR_NAMES.get(name, name + 'x')}{lanes}"
        self.scalar: Type = self if lanes == 1 else _intern(name, 1)
        self._scalar_name = name
        # Meaningful for integers and bool only.
        self.minimum = -(1 << self.bits - 1) if self.is_signed else 0
        self.maximum = 1 if self.is_bool else self.minimum + (1 << self.bits) - 1

    def with_lanes(self, lanes: int) -> Type:
        return _intern(self._scalar_name, lanes)

    def with_scalar(self, scalar: Type) -> Type:
        return _intern(scalar._scalar_name, self.lanes)

    @property
    def unsigned(self) -> Type:
        return _intern(f"uint{self.bits}", self.lanes)

    @property
    def signed(self) -> Type:
        return _intern(f"int{self.bits}", self.lanes)

    def __call__(self, *values: Any) -> Any:
        if self.lanes == 1:
            return self.dtype.type(*values)
        return np.broadcast_to(np.hstack(values or (0,)), self.lanes).astype(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self._scalar_name, self.lanes)


@cache
def _intern(name: str, lanes: int) -> Type:
    return Type(name, lanes)


bool_ = _intern("bool", 1)
int8, int16, int32, int64 = (_intern(f"int{bits}", 1) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_intern(f"uint{bits}", 1) for bits in (8, 16, 32, 64))
float16, float32, float64 = (_intern(f"float{bits}", 1) for bits in (16, 32, 64))

SCALARS = (bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, float32, float64)
BY_DTYPE = {scalar.dtype: scalar for scalar in SCALARS}
BY_NAME = {
    scalar.with_lanes(lanes).name: scalar.with_lanes(lanes) for scalar in SCALARS for lanes in (1, 2, 4)
}


@cache
def promote(left: Type, right: Type) -> Type:
    """The type of mixed arithmetic: NumPy's, except that an integer never makes a float64."""
    if left.lanes != right.lanes and 1 not in (left.lanes, right.lanes):
        raise CompileError(f"{left} and {right} have different numbers of lanes", "Pick lanes, as in v.xy.")
    scalar = BY_DTYPE[np.promote_types(left.dtype, right.dtype)]
    if scalar is float64 and float64 not in (left.scalar, right.scalar):
        if not (left.is_float or right.is_float):
            raise CompileError(
                f"no integer type holds both {left} and {right}", "Convert one, as in pk.uint64(value)."
            )
        scalar = float32
    return scalar.with_lanes(max(left.lanes, right.lanes))
