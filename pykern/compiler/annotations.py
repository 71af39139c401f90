"""What the annotation of a parameter, or of an argument's field, asks for."""

from __future__ import annotations

import dataclasses
import typing
from types import NoneType, UnionType
from typing import Any

import numpy as np

from pykern.compiler.arguments import COMPLEX_KINDS, ArrayArgument, TensorArgument, TupleKind
from pykern.compiler.definition import MISSING
from pykern.ir.precision import Precision
from pykern.ir.types import BY_DTYPE, Type
from pykern.language.types import Const, PrecisionType

# The kind of an annotation that means nothing to a kernel.
UNKNOWN: Any = object()


def plain_kind(kind: Any) -> Any:
    """A parameter's kind, with `pk.Tensor` and `pk.Array` as the compiler knows them."""
    if isinstance(kind, type(Const)) and kind == Const:  # a pickle makes another
        return Const
    if isinstance(kind, TupleKind):
        return TupleKind(tuple(map(plain_kind, kind.kinds)), kind.repeats)
    bases = (
        base for base in (TensorArgument, ArrayArgument) if isinstance(kind, type) and issubclass(kind, base)
    )
    return next(bases, kind)


def kind_of(annotation: Any) -> Any:
    """A kind as on `Declared`, or `UNKNOWN`."""
    if annotation is MISSING or annotation is Any or annotation is None:
        return None
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is np.ndarray:
        return ArrayArgument
    if origin is typing.Union or origin is UnionType:
        # Any parameter may be None.
        first, *others = (argument for argument in arguments if argument is not NoneType)
        return UNKNOWN if others else kind_of(first)
    if origin is tuple:
        repeats = not arguments or arguments[-1] is ...
        kinds = tuple(map(kind_of, (arguments[:1] or (Any,)) if repeats else arguments))
        return UNKNOWN if any(kind is UNKNOWN for kind in kinds) else TupleKind(kinds, repeats)
    if isinstance(origin, type) and (issubclass(origin, tuple) or dataclasses.is_dataclass(origin)):
        return None  # its fields have annotations of their own
    annotation = plain_kind(annotation)
    annotation = annotation.type if isinstance(annotation, np.dtype) and annotation.isnative else annotation
    if any(annotation is kind for kind in (TensorArgument, ArrayArgument, Const, int, float, bool)):
        return annotation
    if any(annotation is kind for kind in COMPLEX_KINDS):
        return annotation
    if isinstance(annotation, type) and issubclass(annotation, np.generic):
        annotation = BY_DTYPE.get(np.dtype(annotation))
    resolved = annotation.resolve(Precision.F32) if isinstance(annotation, PrecisionType) else annotation
    return annotation if isinstance(resolved, Type) and resolved.lanes == 1 else UNKNOWN
