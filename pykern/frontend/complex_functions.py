"""`complex`, `cmath`, and what the language's other functions do with complex numbers."""

from __future__ import annotations

import cmath
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from pykern.errors import CompileError
from pykern.frontend import maths, operators
from pykern.frontend.complex_arrays import ComplexView
from pykern.frontend.complex_numbers import (
    ELEMENTARY,
    Complex,
    as_type,
    by_formula,
    conjugate,
    elementary,
    lifted,
    part_of,
    parts_of,
)
from pykern.frontend.conversions import truth
from pykern.frontend.tracer import FUNCTIONS, Tracer
from pykern.frontend.values import Special, Value, constant_integer, imported, is_number
from pykern.language import intrinsics
from pykern.language import maths as declared

# What a function does with real numbers.
Handler = Callable[..., Value]


def _complex(tracer: Tracer, real: Value = 0.0, imag: Value = None) -> Value:
    if isinstance(real, str) and imag is None:
        try:
            return imported(complex(real))
        except ValueError:
            raise CompileError(
                f"{real!r} is not a complex number", "Write it as a literal, such as 1 + 2j."
            ) from None
    first, second = (_as_python(tracer, lifted(part)) for part in (real, 0.0 if imag is None else imag))
    if imag is None:
        return first
    apply = partial(operators.binary, tracer)
    return Complex(
        apply("sub", first.real, second.imag) if isinstance(imag, Complex) else first.real,
        apply("add", second.real, first.imag) if isinstance(real, Complex) else second.real,
    )


def _as_python(tracer: Tracer, number: Complex) -> Complex:
    return Complex(maths.to_float(tracer, number.real), maths.to_float(tracer, number.imag))


def _construct(dtype: type, tracer: Tracer, real: Value = 0.0, imag: Value = None, /) -> Value:
    return as_type(tracer, real if imag is None else _complex(tracer, real, imag), dtype)


def _part(name: str, tracer: Tracer, value: Value, /) -> Value:
    if is_number(value) and name == "real":
        return value
    return (value if isinstance(value, Special) else lifted(value)).attribute(tracer, name)


def _phase(tracer: Tracer, value: Value, /) -> Value:
    return maths.float_function(
        "atan2", tracer, *(_part(name, tracer, lifted(value)) for name in ("imag", "real"))
    )


def _polar(tracer: Tracer, value: Value, /) -> Value:
    number = operators.reusable(tracer, lifted(value))
    return operators.unary(tracer, "abs", number), _phase(tracer, number)


def _rectangular(tracer: Tracer, length: Value, angle: Value, /) -> Value:
    if isinstance(length, Complex) or isinstance(angle, Complex):
        raise CompileError("cmath.rect takes real numbers", Complex.remedy)
    return by_formula("rect", tracer, *parts_of(tracer, lifted(length), lifted(angle))[::2])


def _is_close(tracer: Tracer, *values: Value, **keywords: Value) -> Value:
    from pykern.language import complex_maths

    return FUNCTIONS[operator.call](tracer, complex_maths.isclose, *values, **keywords)


def _classify(joiner: str, tracer: Tracer, usual: Handler, value: Value, /) -> Value:
    if not isinstance(value, Complex):
        return usual(value)
    return operators.binary(tracer, joiner, usual(value.real), usual(value.imag))


def _to_bool(tracer: Tracer, usual: Handler, value: Value = False, /) -> Value:
    return truth(value.operate(tracer, "ne", (value, 0))) if isinstance(value, Complex) else usual(value)


def _exchange(tracer: Tracer, usual: Handler, value: Value, *others: Value, **keywords: Value) -> Value:
    if not isinstance(value, Complex):
        return usual(value, *others, **keywords)
    parts = [tracer.temporary("part", part) for part in parts_of(tracer, value)]
    return Complex(*(usual(part, *others, **keywords) for part in parts))


def _logarithm(tracer: Tracer, value: Value, base: Value = None, /) -> Value:
    natural = elementary("log", tracer, value)
    return (
        natural if base is None else operators.binary(tracer, "div", natural, elementary("log", tracer, base))
    )


def _classify_any(name: str, tracer: Tracer, value: Value, /) -> Value:
    return FUNCTIONS[getattr(np, name)](tracer, value)


def _allocate(tracer: Tracer, usual: Handler, shape: Value, dtype: Value) -> Value:
    part: Value
    if part := part_of(dtype):
        part = float if dtype is complex else part
        sizes = shape if isinstance(shape, tuple) else (shape,)
        return ComplexView(usual((*(constant_integer(size, "an array's size") for size in sizes), 2), part))
    if getattr(dtype, "names", None) is not None:
        raise CompileError("a local or private array cannot hold records", "Make an array for each field.")
    return usual(shape, dtype)


_JOINERS = {"isnan": "or", "isinf": "or", "isfinite": "and"}
_EXCHANGES = (intrinsics.group_sum, intrinsics.simd_sum, intrinsics.simd_shuffle, intrinsics.simd_broadcast)

# One for each function in `complex_hooks.py`.
HANDLERS: dict[object, Callable[..., Value]] = {
    **{getattr(cmath, name): partial(elementary, name) for name in ELEMENTARY},
    **{getattr(cmath, name): partial(_classify_any, name) for name in _JOINERS},
    **{
        getattr(module, name): partial(_classify, joiner)
        for module in (np, declared)
        for name, joiner in _JOINERS.items()
    },
    **{dtype: partial(_construct, dtype) for dtype in (np.complex64, np.complex128)},
    **dict.fromkeys(_EXCHANGES, _exchange),
    **dict.fromkeys((intrinsics.local_array, intrinsics.private_array), _allocate),
    **dict.fromkeys((cmath.phase, np.angle), _phase),
    complex: _complex,
    bool: _to_bool,
    cmath.log: _logarithm,
    cmath.polar: _polar,
    cmath.rect: _rectangular,
    cmath.isclose: _is_close,
    np.conjugate: conjugate,
    np.real: partial(_part, "real"),
    np.imag: partial(_part, "imag"),
}
