"""Scalar, vector and aggregate types, and how they combine."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np

from pykern.errors import CompileError
from pykern.ir.scalars import ABSTRACT, TABLE, Scalar
from pykern.locks import cached_property

# Those that a back end sees.
LANES = (1, 2, 4)
_VECTOR_NAMES = {"float16": "half", "float32": "float", "int32": "int", "uint32": "uint", "bool": "bool"}


class Type:
    """A scalar, or a vector of 2, 3, 4 or 8 lanes. There is one object per type, so `is` compares them.

    Calling a type converts to it: `pk.float32(n)`, `pk.float4(0)`, `pk.int2(x, y)`.
    """

    # The members of an `Aggregate`.
    fields: Mapping[str, Type] = {}

    def __init__(self, name: str, lanes: int, row: Scalar) -> None:
        self.row, self.lanes, self.kind, self.bits = row, lanes, row.kind, row.bits
        self.size = row.bits // 8 * lanes
        self.is_bool = row.kind == "b"
        self.is_float = row.kind == "f"
        self.is_integer = row.kind in ("i", "u")
        self.is_signed = row.kind == "i"
        self.is_byte = self.is_integer and row.bits == 8
        self.is_half = name == "float16"
        self.is_narrow_float = self.is_float and row.bits < 32
        # No language that we emit has these, so memory holds their bits.
        self.is_encoded = self.is_narrow_float and not self.is_half
        self.is_abstract = name in ABSTRACT
        # Short names stop at four lanes, as eight would make an "int8".
        stem = _VECTOR_NAMES[name] if name in _VECTOR_NAMES and lanes <= 4 else f"{name}x"
        self.name = name if lanes == 1 else f"{stem}{lanes}"
        self.scalar: Type = self if lanes == 1 else _intern(name, 1)
        self._scalar_name = name
        # Meaningful for integers and bool only.
        self.minimum = -(1 << self.bits - 1) if self.is_signed else 0
        self.maximum = 1 if self.is_bool else self.minimum + (1 << self.bits) - 1
        if self.is_float:
            self.bias: int = (1 << row.exponent_bits - 1) - 1
            # The least and the greatest positive numbers.
            self.smallest = math.ldexp(1, 1 - self.bias - row.mantissa_bits)
            top = 0 if row.infinities else 1
            self.largest = math.ldexp(2 - math.ldexp(1, top - row.mantissa_bits), self.bias + top)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """What holds a lane on the host."""
        name = ABSTRACT.get(self._scalar_name, self._scalar_name)
        importlib.import_module(self.row.host)  # which tells NumPy the name
        return np.dtype(name)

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


# Pickles name this function.
@cache
def _intern(name: str, lanes: int) -> Type:
    return Type(name, lanes, TABLE[ABSTRACT.get(name, name)])


class Aggregate(Type):
    """Named fields of any types. Its kind is "a", which no operation takes."""

    def __init__(self, fields: tuple[tuple[str, Type], ...]) -> None:
        name = f"({', '.join(f'{label}: {type}' for label, type in fields)})"
        super().__init__(name, 1, Scalar("a", 8 * sum(type.size for _, type in fields)))
        self.fields = dict(fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return aggregate, tuple(self.fields.items())


@cache
def aggregate(*fields: tuple[str, Type]) -> Aggregate:
    assert fields and len(dict(fields)) == len(fields), "an aggregate needs fields with distinct names"
    return Aggregate(fields)


def scalar_named(name: str) -> Type | None:
    return _intern(name, 1) if name in TABLE else None


class _ByDtype(Mapping[Any, Type]):
    """Finds a dtype's row by its name, so that no other row's host is imported."""

    def __getitem__(self, dtype: Any) -> Type:
        name = _name_of(dtype)
        if name not in TABLE:
            raise KeyError(dtype)
        return _intern(name, 1)

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (_intern(name, 1).dtype for name in TABLE)

    def __len__(self) -> int:
        return len(TABLE)


# NumPy builds a dtype's name in Python, each time.
@lru_cache(256)
def _name_of(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) and dtype.isnative else ""


bool_ = _intern("bool", 1)
int8, int16, int32, int64 = (_intern(f"int{bits}", 1) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_intern(f"uint{bits}", 1) for bits in (8, 16, 32, 64))
float16, float32, float64 = (_intern(f"float{bits}", 1) for bits in (16, 32, 64))
bfloat16, float8_e4m3fn, float8_e5m2 = (
    _intern(name, 1) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
)
# The types of Python's numbers, until their context fixes them. No back end sees one.
abstract_int, abstract_float = _intern("int", 1), _intern("float", 1)

SCALARS = tuple(_intern(name, 1) for name in TABLE)
BY_DTYPE: Mapping[Any, Type] = _ByDtype()
BY_NAME = {type.name: type for type in (_intern(name, lanes) for name in TABLE for lanes in LANES)}

# What two types may widen to, narrowest first.
_WIDER = (int16, int32, int64, float16, float32, float64)


def holds(wide: Type, narrow: Type) -> bool:
    """Whether every value of a lane of `narrow` is one of `wide` too."""
    if not wide.is_float:
        return not narrow.is_float and wide.minimum <= narrow.minimum and narrow.maximum <= wide.maximum
    if not narrow.is_float:
        return narrow.maximum <= min(2 << wide.row.mantissa_bits, wide.largest)
    return (
        wide.row.mantissa_bits >= narrow.row.mantissa_bits
        and wide.row.infinities >= narrow.row.infinities
        and wide.smallest <= narrow.smallest
        and wide.largest >= narrow.largest
    )


def wraps(type: Type) -> bool:
    """Whether a kernel's arithmetic in `type` wraps. In any other integer it is exact."""
    return type.kind == "u" and type.bits >= 32


@cache
def promote(left: Type, right: Type) -> Type:
    """The type of mixed arithmetic: NumPy's, except that an integer never makes a float64.

    An abstract type gives way to one of its own kind, and an abstract int to a float too.
    """
    if left.lanes != right.lanes and 1 not in (left.lanes, right.lanes):
        raise CompileError(f"{left} and {right} have different numbers of lanes", "Pick lanes, as in v.xy.")
    return _promote_scalars(left.scalar, right.scalar).with_lanes(max(left.lanes, right.lanes))


def _promote_scalars(left: Type, right: Type) -> Type:
    if left.is_abstract or right.is_abstract:
        return max(left, right, key=lambda type: (type.is_float, not type.is_bool, not type.is_abstract))
    for type in (left, right, *_WIDER):
        if type is float64 and float64 not in (left, right):
            break
        if holds(type, left) and holds(type, right):
            return type
    if not (left.is_float or right.is_float):
        raise CompileError(
            f"no integer type holds both {left} and {right}", "Convert one, as in pk.uint64(value)."
        )
    return float64 if float64 in (left, right) else float32


def fixed(type: Type, index: Type) -> Type:
    """What `type` becomes where nothing else fixes it. `index` is the launch's `int`."""
    return type.with_scalar(float32 if type.is_float else index) if type.is_abstract else type
