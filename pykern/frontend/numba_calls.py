"""Calls to Numba's functions and types. They are known by their attributes, so Numba is not imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.conversions import typed
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Value, is_number
from pykern.ir.types import BY_NAME, Type, float64, holds

Call = Callable[[Tracer, Value, list[Value], dict[str, Value]], Value]

# Numba's spellings of Python's own types, which have the kernel's widths.
_NATIVES = {"float64": float, "int64": int}


def is_numbas(callee: Value) -> bool:
    return callable(callee) and (type(callee).__module__.startswith("numba.") or callee is _prange())


def _prange() -> Any:
    return getattr(sys.modules.get("numba"), "prange", None)


def call_numba(
    tracer: Tracer, call: Call, callee: Value, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    read = tracer.dependencies.read
    if callee is _prange():
        return call(tracer, range, arguments, keywords)
    if type(callee).__module__.startswith("numba.core.types") and callee.name in BY_NAME:
        return call(tracer, BY_NAME[read("attribute", callee, "name")], arguments, keywords)
    if not hasattr(callee, "py_func"):
        raise CompileError(
            f"Numba's {type(callee).__name__} cannot be called in a kernel",
            "Call a plain function, or one marked with @numba.njit.",
        )
    function = read("attribute", callee, "py_func")
    if read("attribute", callee, "locals"):
        raise CompileError(
            f"{function.__name__!r} has Numba's locals=, which a kernel cannot apply",
            "Convert where each variable is assigned, as in np.int8(value).",
        )
    if read("attribute", callee, "_can_compile"):
        return call(tracer, function, arguments, keywords)

    # It was given signatures, and Numba converts the arguments and the result to one of them.
    def converted(value: Value, declared: Any) -> Value:
        if isinstance(value, tuple) and hasattr(declared, "types"):
            parts = map(converted, value, read("attribute", declared, "types"))
            return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
        name = read("attribute", declared, "name")
        if not (is_number(value) and name in BY_NAME):
            return value
        lanes = typed(tracer, value).type.lanes
        return call(tracer, _NATIVES.get(name) or BY_NAME[name].with_lanes(lanes), [value], {})

    def parameters(signature: Any) -> list[tuple[Value, Any]]:
        names, types = function.__code__.co_varnames, read("attribute", signature, "args")
        given = dict(zip(names, arguments)) | keywords
        return [(given.get(name), declared) for name, declared in zip(names, types)]

    def distance(signature: Any) -> tuple[int, int]:
        """How many arguments would lose something, and how many would change at all."""
        pairs = [
            (_dtype(tracer, value), _declared_dtype(tracer, kind)) for value, kind in parameters(signature)
        ]
        changed = [(have, want) for have, want in pairs if have and want and have != want]
        return sum(not _is_safe(have, want) for have, want in changed), len(changed)

    signature = min(read("attribute", callee, "nopython_signatures"), key=distance)
    types = dict(zip(function.__code__.co_varnames, read("attribute", signature, "args")))
    arguments = [*map(converted, arguments, types.values()), *arguments[len(types) :]]
    keywords = {
        name: converted(item, types[name]) if name in types else item for name, item in keywords.items()
    }
    return converted(call(tracer, function, arguments, keywords), read("attribute", signature, "return_type"))


def _is_safe(have: Type, want: Type) -> bool:
    """Numba, like NumPy, takes any integer to fit a float64."""
    return want is float64 or holds(want, have)


def _dtype(tracer: Tracer, value: Value) -> Type | None:
    if hasattr(value, "buffer"):
        return value.buffer.element.scalar
    return typed(tracer, value).type.scalar if is_number(value) else None


def _declared_dtype(tracer: Tracer, declared: Any) -> Type | None:
    read = tracer.dependencies.read
    name = read(
        "attribute", read("attribute", declared, "dtype") if hasattr(declared, "ndim") else declared, "name"
    )
    return BY_NAME.get(name)
