"""What a function returns for given types, which must be known before there is an array to hold it."""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.errors import CompileError
from pykern.frontend.complex_numbers import Complex, part_type
from pykern.frontend.conversions import typed
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Special, Value, describe, is_number


class Probe(Special):
    """A constant argument that a kernel calls with the result. Among the `dtypes`, `float` and `complex` are Python's."""

    dtypes: tuple[Any, ...]
    is_tuple: bool

    def __init__(self, name: str) -> None:
        self._name = name

    def call(self, tracer: Tracer, arguments: list[Value], keywords: dict[str, Value]) -> None:
        # The kernel may be traced again with every Python float as a float32.
        if tracer.real.is_abstract:
            self.is_tuple = isinstance(arguments[0], tuple) and len(arguments[0]) > 0
            results = arguments[0] if self.is_tuple else arguments
            self.dtypes = tuple(self._dtype(tracer, result) for result in results)

    def _dtype(self, tracer: Tracer, result: Value) -> Any:
        if isinstance(result, Complex):
            part = part_type(tracer, result)
            return complex if part.is_abstract else np.result_type(part.dtype, np.complex64)
        if not is_number(result) or (type := typed(tracer, result).type).lanes > 1:
            raise CompileError(
                f"{self._name!r} returns {describe(result)}", "Return a number, or a tuple of numbers."
            )
        return float if type.is_abstract else type.dtype
