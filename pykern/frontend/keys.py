"""The one way to turn a value into a key: for compiled variants, the disk cache, ops' plans and tuning.

Plain data counts by type and value, so 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals itself.
The caches differ only in what stands for an object that is not plain data.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pykern.ir.types import Type
from pykern.language.types import PrecisionType

ATOMS = (bool, int, float, complex, str, bytes, range, type(None), Type, PrecisionType, np.dtype, np.generic)
# Python refuses to write far longer integers in decimal.
_LONG = 1 << 64


def by_identity(value: Any) -> Any:
    """Within one process: a record by its fields, and any other object as itself."""
    if isinstance(value, (enum.Enum, FunctionType)):
        return type(value), value
    if isinstance(value, tuple) or is_record(value):
        return type(value), *map(key_of, _state(value))
    return _Identity(value)


def key_of(value: Any, identify: Callable[[Any], Hashable] = by_identity) -> Hashable:
    """Equal only for values that compile alike. Its `repr` is the same in every process, if that of what
    `identify` gives for arrays and other objects is.
    """
    kind: Any = type(value)
    if kind is str or value is None or (kind is int and -_LONG < value < _LONG):
        return value
    if kind is tuple or kind is list:
        return kind, *[key_of(part, identify) for part in value]
    if kind is bool or kind is Type:
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind is dict:
        return kind, *[(key_of(name, identify), key_of(part, identify)) for name, part in value.items()]
    if _may_be_data(kind):
        if kind is slice or _is_method(value):
            return kind, *[key_of(part, identify) for part in contents(value)]
        if kind is set or kind is frozenset:
            return kind, *sorted([key_of(part, identify) for part in value], key=repr)
        if _is_atom(value):
            return kind, hex(value) if kind is int else repr(value)
    return identify(value)


@lru_cache(1024)
def _may_be_data(kind: type) -> bool:
    """Spares a launch the slower tests, for its tensors, enums and other objects."""
    data = (*ATOMS, slice, set, frozenset, MethodType, BuiltinFunctionType)
    return issubclass(kind, data) and not issubclass(kind, enum.Enum)


def _state(value: Any) -> Sequence[Any]:
    """The fields of a record or a tuple, and any further attributes, which its equality does not see."""
    parts, attributes = contents(value), getattr(value, "__dict__", {})
    fields = getattr(value, "__dataclass_fields__", {})
    if attributes.keys() <= fields.keys():
        return parts
    return [*parts] + [
        (name, attribute)
        for name, attribute in attributes.items()
        if name not in fields and not isinstance(getattr(type(value), name, None), cached_property)
    ]


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __repr__(self) -> str:
        return f"<{id(self.value):#x}>"


def _is_atom(value: Any) -> bool:
    """An enum, or a subclass of a number or a string, also has attributes that can change."""
    return isinstance(value, ATOMS) and (
        not hasattr(value, "__dict__") or isinstance(value, (Type, PrecisionType))
    )


def _is_method(value: Any) -> bool:
    """Python makes a new one at each access, so only its parts identify it."""
    if type(value) is BuiltinFunctionType:
        return not isinstance(value.__self__, ModuleType | None)
    return type(value) is MethodType


def is_record(value: Any) -> bool:
    parameters = getattr(type(value), "__dataclass_params__", None)
    return bool(parameters and parameters.frozen and parameters.eq)


def contents(value: Any) -> Sequence[Any]:
    """The values that `value` is made of."""
    if type(value) in (int, str, FunctionType):
        return ()
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if _is_method(value):
        return getattr(value, "__func__", None) or value.__name__, value.__self__
    if isinstance(value, ATOMS):
        return () if _is_atom(value) else (repr(value), *getattr(value, "__getnewargs__", tuple)())
    if isinstance(value, dict):
        return list(value.items())
    if type(value) is slice:
        return value.start, value.stop, value.step
    if is_record(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple | list | set | frozenset) else ()
