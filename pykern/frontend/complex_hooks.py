"""The ways into complex numbers. Their modules are loaded only by a kernel that takes one."""

from __future__ import annotations

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pykern.frontend import arrays, groups, maths  # noqa: F401 (their handlers are extended here)
from pykern.frontend.tracer import FUNCTIONS, Tracer
from pykern.frontend.values import IMPORTERS, Bundle, Value
from pykern.language import intrinsics
from pykern.language import maths as declared

_TYPES = (complex, np.complex64, np.complex128)
_OWN = (*_TYPES, np.conjugate, np.real, np.imag, np.angle)
_CMATH = [function for name, function in vars(cmath).items() if callable(function) and name[0] != "_"]
# These have a meaning of their own for real numbers.
_EXTENDED = (
    *(getattr(module, name) for module in (np, declared) for name in ("isnan", "isinf", "isfinite")),
    *(intrinsics.group_sum, intrinsics.simd_sum, intrinsics.simd_shuffle, intrinsics.simd_broadcast),
    *(intrinsics.local_array, intrinsics.private_array, bool),
)


def _imported(number: Any) -> Value:
    from pykern.frontend.complex_numbers import from_host

    return from_host(number)


def _own(function: Any, tracer: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    from pykern.frontend.complex_functions import HANDLERS

    return tracer.invoke(HANDLERS[function], list(arguments), keywords)


def _extended(
    function: Any, usual: Callable[..., Value], tracer: Tracer, /, *arguments: Value, **keywords: Value
) -> Value:
    for value in (*arguments, *keywords.values()):
        if isinstance(value, Bundle | np.dtype) or (isinstance(value, type) and value in _TYPES):
            return _own(function, tracer, partial(_usual, usual, tracer), *arguments, **keywords)
    return tracer.invoke(usual, list(arguments), keywords)


def _usual(handler: Callable[..., Value], tracer: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    return tracer.invoke(handler, list(arguments), keywords)


IMPORTERS.update(dict.fromkeys(_TYPES, _imported))
FUNCTIONS.update({function: partial(_own, function) for function in (*_OWN, *_CMATH)})
FUNCTIONS.update({function: partial(_extended, function, FUNCTIONS[function]) for function in _EXTENDED})
