"""The types that a kernel can name."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from pykern.errors import CompileError
from pykern.ir.precision import Precision
from pykern.ir.types import Type, float16, float32, int32

half2, half4 = float16.with_lanes(2), float16.with_lanes(4)
float2, float3, float4 = (float32.with_lanes(lanes) for lanes in (2, 3, 4))
int2, int4 = int32.with_lanes(2), int32.with_lanes(4)
# In a kernel each is a pair of floats, so NumPy's own classes serve to name them.
complex64, complex128 = np.complex64, np.complex128

# Annotates a parameter whose value is known at compile time.
Const = Annotated[Any, "pykern.Const"]


class PrecisionType:
    """A float type that the launch's precision decides."""

    def __init__(self, role: str, lanes: int) -> None:
        self._role, self._lanes = role, lanes

    def resolve(self, precision: Precision) -> Type:
        scalar = precision.flt if self._role == "flt" else precision.accum
        return scalar.with_lanes(self._lanes)

    def __call__(self, *values: Any) -> Any:
        raise CompileError(f"pk.{self} has a meaning only inside a kernel")

    def __repr__(self) -> str:
        return self._role if self._lanes == 1 else f"{self._role}{self._lanes}"

    def __reduce__(self) -> str:
        return repr(self)


flt, flt4 = PrecisionType("flt", 1), PrecisionType("flt", 4)
accum, accum4 = PrecisionType("accum", 1), PrecisionType("accum", 4)
