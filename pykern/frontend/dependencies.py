"""Everything outside its arguments that a compilation looked at.

The front end reaches Python objects only through `Dependencies.read`, so the record is complete by
construction. It serves twice: as a quick check before each launch, and, replayed in another process,
as a cache key that needs no front end.
"""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from pykern.frontend.keys import ATOMS, contents, is_record, key_of

# ("name" or "attribute", the owner's number, what was asked of it)
Step = tuple[str, int, str]

_NAMED = (type, BuiltinFunctionType, ModuleType, np.ufunc, type(np.where))
_MUTABLE = (list, dict, set, np.ndarray)
# Their attributes are not checked again at each launch.
_SETTLED_MODULES = ("pykern", "math", "cmath", "numpy", "itertools", "functools", "operator")


class Dependencies:
    def __init__(self, roots: Sequence[Any]) -> None:
        """`roots` are the kernel's function and its constant arguments."""
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._seen: dict[Step, tuple[Any, Hashable]] = {}
        self._roots = [(root, self._fingerprint(root)) for root in roots]

    @property
    def root_key(self) -> list[Hashable]:
        return [fingerprint for _, fingerprint in self._roots]

    @property
    def steps(self) -> list[Step]:
        return list(self._seen)

    @property
    def key(self) -> list[tuple[Step, Hashable]]:
        return [(step, fingerprint) for step, (_, fingerprint) in self._seen.items()]

    @property
    def has_lists(self) -> bool:
        return any(isinstance(value, list) for value, _ in self._seen.values())

    @property
    def functions(self) -> list[CodeType]:
        """The code of each function that was met, in an order that the key decides."""
        return [item.__code__ for item in self._objects if isinstance(item, FunctionType)]

    def arrays(self) -> list[np.ndarray]:
        """The NumPy arrays whose values are compiled in."""
        found = [value for value, _ in (*self._roots, *self._seen.values())]
        for value in found:
            found += () if isinstance(value, np.ndarray) else contents(value)
        return [value for value in found if isinstance(value, np.ndarray)]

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
        condition, scope = self.guard_text()
        text = f"def guard():\n try: return {condition}\n except Exception: return False"
        exec(_compile(text, "<pykern guard>", "exec"), scope)
        return scope["guard"]

    def guard_text(self) -> tuple[str, dict[str, Any]]:
        """The same as an expression, and the names in it. If it raises, something has changed."""
        scope: dict[str, Any] = {"fingerprint": self._fingerprint}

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
        return " and ".join(tests) or "True", scope

    def _fingerprint(self, value: Any) -> Hashable:
        return key_of(value, self._identify)

    def _identify(self, value: Any) -> Hashable:
        """Arrays and code by value. Anything else gets a number, and matters through what is read from it."""
        kind: Any = type(value)
        if isinstance(value, np.ndarray):
            return kind, str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, CodeType):
            return kind, _code_fingerprint(value)
        if not self.knows(value):
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        label = self._numbers[id(value)], kind.__qualname__
        # The language's own functions are known by name: many share one wrapper, and so its code.
        if isinstance(value, FunctionType):
            return *label, value.__module__, value.__qualname__, _code_fingerprint(value.__code__)
        if isinstance(value, _NAMED):
            return (
                *label,
                f"{getattr(value, '__module__', '')}.{value.__name__}{getattr(value, '_fields', '')}",
            )
        has_truth = hasattr(kind, "__bool__") or hasattr(kind, "__len__")
        return *label, has_truth, *map(self._fingerprint, contents(value))


@lru_cache(1024)
def _code_fingerprint(code: CodeType) -> str:
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_name
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    text = repr((code.co_code, names, counts, Dependencies([code.co_consts]).root_key))
    return hashlib.sha256(text.encode()).hexdigest()


# The variants of one kernel mostly read the same things, so they share their guard's text.
_compile = lru_cache(256)(compile)


def is_plain(value: Any) -> bool:
    """Whether its key says all about `value`, so that Python may compare it or compute with it."""
    if isinstance(value, (*ATOMS, enum.Enum, type, FunctionType, BuiltinFunctionType)):
        return True
    is_container = isinstance(value, tuple | list | dict | set | frozenset) or is_record(value)
    return is_container and all(map(is_plain, contents(value)))


def _can_change(value: Any) -> bool:
    return isinstance(value, _MUTABLE) or any(map(_can_change, contents(value)))


def _is_settled(owner: Any, name: str) -> bool:
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] in _SETTLED_MODULES
    if isinstance(owner, FunctionType):
        return (owner.__module__ or "").startswith("pykern.")
    fields = owner.__dataclass_fields__ if is_record(owner) else getattr(type(owner), "_fields", ())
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
