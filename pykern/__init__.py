"""Write a GPU kernel once, in Python. Run it on any GPU or CPU. Ship it as readable OpenCL C or MSL."""

import importlib
from typing import TYPE_CHECKING, Any

from pykern.errors import CheckError, CompileError, Error, LaunchError, ModelError
from pykern.ir.precision import Precision
from pykern.ir.tensor import TensorDescriptor
from pykern.ir.types import bool_, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from pykern.language.intrinsics import global_id, local_id, group_id, group_size, grid_size, batch_id, simd_lane, local_array, private_array, barrier, group_sum, group_max, group_min, simd_sum, simd_max, simd_min, simd_broadcast, simd_shuffle, atomic_add, atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor, atomic_exchange, atomic_cas, unroll
from pykern.language.maths import sqrt, exp, exp2, expm1, log, log2, log10, log1p, cbrt, sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, floor, ceil, trunc, round, abs, isnan, isinf, isfinite, rsqrt, erf, erfc, pow, atan2, hypot, fmod, copysign, fma, min, max, clamp, dot, where, bitcast
from pykern.language.types import Const, accum, accum4, float2, float4, flt, flt4, half2, half4, int2, int4
from pykern.runtime.devices import device, devices
from pykern.runtime.kernel import Kernel, from_source, kernel
from pykern.runtime.memory import Array, Tensor, array, empty, empty_like, tensor
from pykern.version import __version__

if TYPE_CHECKING:
    from pykern import ops, testing

# Loaded on first use, to keep `import pykern` quick: each name's module, or None if it is one itself.
_LAZY: dict[str, str | None] = {
    "ops": None,
    "testing": None,
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pykern' has no attribute {name!r}")
    module = importlib.import_module(_LAZY[name] or f"pykern.{name}")
    value = globals()[name] = getattr(module, name) if _LAZY[name] else module
    return value


def __dir__() -> list[str]:
    return sorted(__all__)


__all__ = [
    "Array",
    "CheckError",
    "CompileError",
    "Const",
    "Error",
    "Kernel",
    "LaunchError",
    "ModelError",
    "Precision",
    "Tensor",
    "TensorDescriptor",
    "__version__",
    "abs",
    "accum",
    "accum4",
    "acos",
    "acosh",
    "array",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_xor",
    "barrier",
    "batch_id",
    "bitcast",
    "bool_",
    "cbrt",
    "ceil",
    "clamp",
    "copysign",
    "cos",
    "cosh",
    "device",
    "devices",
    "dot",
    "empty",
    "empty_like",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "float16",
    "float2",
    "float32",
    "float4",
    "float64",
    "floor",
    "flt",
    "flt4",
    "fma",
    "fmod",
    "from_source",
    "global_id",
    "grid_size",
    "group_id",
    "group_max",
    "group_min",
    "group_size",
    "group_sum",
    "half2",
    "half4",
    "hypot",
    "int16",
    "int2",
    "int32",
    "int4",
    "int64",
    "int8",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "local_array",
    "local_id",
    "log",
    "log10",
    "log1p",
    "log2",
    "max",
    "min",
    "ops",
    "pow",
    "private_array",
    "round",
    "rsqrt",
    "simd_broadcast",
    "simd_lane",
    "simd_max",
    "simd_min",
    "simd_shuffle",
    "simd_sum",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "tensor",
    "testing",
    "trunc",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "unroll",
    "where",
]
