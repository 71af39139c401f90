"""Everything outside its arguments that a compilation looked at.

The front end reaches Python objects only through `Dependencies.read`, so the record is complete by
construction. It serves twice: as a quick check before each launch, and, replayed in another process,
as a cache key that needs no front end.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from pykern.ir.types import Type
from pykern.language.types import PrecisionType

# ("name" or "attribute", the owner's number, what was asked of it)
Step = tuple[str, int, str]

_ATOMS = (bool, int, float, complex, str, bytes, range, type(None), Type, PrecisionType, np.dtype, np.generic)
_NAMED = (type, BuiltinFunctionType, ModuleType, np.ufunc, type(np.where))
_MUTABLE = (list, dict, set, np.ndarray)
# Their attributes are not checked again at each launch.
_SETTLED_MODULES = ("pykern", "math", "numpy", "itertools", "functools", "operator")


class Dependencies:
    def __init__(self, roots: Sequence[Any]) -> None:
        """`roots` are the kernel's function and its constant arguments."""
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._seen: dict[Step, tuple[Any, str]] = {}
        self._roots = [(root, self._fingerprint(root)) for root in roots]

    @property
    def root_key(self) -> list[str]:
        return [fingerprint for _, fingerprint in self._roots]

    @property
    def steps(self) -> list[Step]:
        return list(self._seen)

    @property
    def key(self) -> list[tuple[Step, str]]:
        return [(step, fingerprint) for step, (_, fingerprint) in self._seen.items()]

    def knows(self, owner: Any) -> bool:
        return id(owner) in self._numbers

    def read(self, kind: str, owner: Any, name: str) -> Any:
        """A function's closure, global or builtin "name", or an "attribute". Raises as Python would."""
        number = self._numbers.get(id(owner))
        if number is None:
            return _look_up(kind, owner, name)  # plain data, already covered by value
        step = kind, number, name
        if step not in self._seen:
            value = _look_up(kind, owner, name)
            self._seen[step] = value, self._fingerprint(value)
        return self._seen[step][0]

    def replay(self, steps: Sequence[Sequence[Any]]) -> bool:
        """Repeats the reads of an earlier compilation. False if one no longer works."""
        try:
            for kind, number, name in steps:
                self.read(kind, self._objects[number], name)
        except Exception:  # a property may raise anything; the front end will meet it again and report it
            return False
        return True

    def guard(self) -> Callable[[], bool]:
        """A function that says whether everything is still as it was. It is generated, for speed."""
        scope: dict[str, Any] = {"fingerprint": self._fingerprint, "look_up": _look_up}

        def hold(value: Any) -> str:
            scope[f"held{len(scope)}"] = value
            return f"held{len(scope) - 1}"

        tests = [
            f"fingerprint({hold(root)}) == {hold(was)}" for root, was in self._roots if _can_change(root)
        ]
        for (kind, number, name), (value, was) in self._seen.items():
            owner = self._objects[number]
            if kind == "attribute":
                if _is_settled(owner, name):
                    continue
                now = f"{hold(owner)}.{name}"
            elif name in owner.__code__.co_freevars:
                now = f"{hold(owner.__closure__[owner.__code__.co_freevars.index(name)])}.cell_contents"
            elif name in owner.__globals__:
                now = f"{hold(owner.__globals__)}[{name!r}]"
            else:
                tests.append(f"{name!r} not in {hold(owner.__globals__)}")
                continue
            slow = f"fingerprint({now}) == {hold(was)}"
            tests.append(slow if _can_change(value) else f"({now} is {hold(value)} or {slow})")
        condition = " and ".join(tests) or "True"
        text = f"def guard():\n try: return {condition}\n except Exception: return False"
        exec(_compile(text, "<pykern guard>", "exec"), scope)
        return scope["guard"]

    def _fingerprint(self, value: Any) -> str:
        """Plain data by value. Anything else gets a number, and matters only through what is read from it."""
        kind = type(value)
        if kind is int or kind is str or _is_atom(value):
            return f"{kind.__name__}:{hex(value) if kind is int else repr(value)}"  # type: ignore[arg-type]
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{value.shape}:{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, CodeType):
            return _code_fingerprint(value)
        if isinstance(value, set | frozenset):
            return f"set({','.join(sorted(map(self._fingerprint, value)))})"
        if kind in (tuple, list, dict) or _is_method(value):
            return f"{kind.__name__}({','.join(map(self._fingerprint, _contents(value)))})"
        if not self.knows(value):
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        label = f"#{self._numbers[id(value)]}:{kind.__qualname__}"
        # The language's own functions are known by name: many share one wrapper, and so its code.
        if isinstance(value, FunctionType):
            return f"{label}:{value.__module__}.{value.__qualname__}:{self._fingerprint(value.__code__)}"
        if isinstance(value, _NAMED):
            owner = getattr(value, "__module__", "")
            return f"{label}:{owner}.{value.__name__}{getattr(value, '_fields', '')}"
        label += f":{hasattr(kind, '__bool__') or hasattr(kind, '__len__')}"
        return f"{label}({','.join(map(self._fingerprint, _contents(value)))})"


@lru_cache(1024)
def _code_fingerprint(code: CodeType) -> str:
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_name
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    text = repr((code.co_code, names, counts, Dependencies([code.co_consts]).root_key))
    return hashlib.sha256(text.encode()).hexdigest()


# The variants of one kernel mostly read the same things, so they share their guard's text.
_compile = lru_cache(256)(compile)


def constant_key(value: Any) -> Any:
    """A hashable key that is equal only for constants that compile alike: 1, 1.0 and True differ."""
    kind = type(value)
    if kind is int or kind is str or kind is bool or value is None:
        return kind, value
    if isinstance(value, enum.Enum | Type | FunctionType):
        return kind, value
    if _is_atom(value):
        return kind, repr(value)
    if isinstance(value, frozenset):
        return kind, frozenset(map(constant_key, value))
    if kind is tuple or _is_method(value):
        return kind, *map(constant_key, _contents(value))
    if isinstance(value, tuple) or _is_record(value):
        return kind, *map(constant_key, _state(value))
    return _Identity(value)


def _state(value: Any) -> Sequence[Any]:
    """The fields of a record or a tuple, and any further attributes, which its equality does not see."""
    contents, attributes = _contents(value), getattr(value, "__dict__", {})
    fields = getattr(value, "__dataclass_fields__", {})
    if attributes.keys() <= fields.keys():
        return contents
    return [*contents] + [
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


def is_plain(value: Any) -> bool:
    """Whether its fingerprint says all about `value`, so that Python may compare it or compute with it."""
    if isinstance(value, (*_ATOMS, enum.Enum, type, FunctionType, BuiltinFunctionType)):
        return True
    is_container = isinstance(value, tuple | list | dict | set | frozenset) or _is_record(value)
    return is_container and all(map(is_plain, _contents(value)))


def _is_atom(value: Any) -> bool:
    """An enum, or a subclass of a number or a string, also has attributes that can change."""
    return isinstance(value, _ATOMS) and (
        not hasattr(value, "__dict__") or isinstance(value, (Type, PrecisionType))
    )


def _is_method(value: Any) -> bool:
    """Python makes a new one at each access, so only its parts identify it."""
    if type(value) is BuiltinFunctionType:
        return not isinstance(value.__self__, ModuleType | None)
    return type(value) is MethodType


def _is_record(value: Any) -> bool:
    parameters = getattr(type(value), "__dataclass_params__", None)
    return bool(parameters and parameters.frozen and parameters.eq)


def _contents(value: Any) -> Sequence[Any]:
    if type(value) in (int, str, FunctionType):
        return ()
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if _is_method(value):
        return getattr(value, "__func__", None) or value.__name__, value.__self__
    if isinstance(value, _ATOMS):
        return () if _is_atom(value) else (repr(value), *getattr(value, "__getnewargs__", tuple)())
    if isinstance(value, dict):
        return list(value.items())
    if _is_record(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple | list | set | frozenset) else ()


def _can_change(value: Any) -> bool:
    return isinstance(value, _MUTABLE) or any(map(_can_change, _contents(value)))


def _is_settled(owner: Any, name: str) -> bool:
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] in _SETTLED_MODULES
    if isinstance(owner, FunctionType):
        return (owner.__module__ or "").startswith("pykern.")
    fields = owner.__dataclass_fields__ if _is_record(owner) else getattr(type(owner), "_fields", ())
    return name in fields


def _look_up(kind: str, owner: Any, name: str) -> Any:
    if kind == "attribute":
        return getattr(owner, name)
    try:
        if name in owner.__code__.co_freevars:
            return owner.__closure__[owner.__code__.co_freevars.index(name)].cell_contents
        return owner.__globals__[name] if name in owner.__globals__ else owner.__builtins__[name]
    except (KeyError, ValueError):
        raise NameError(name) from None
