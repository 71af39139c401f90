"""A kernel that is defined by a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from pykern.compiler.arguments import ArrayArgument, Group, TensorArgument
from pykern.compiler.definition import MISSING, Declared, Definition
from pykern.errors import CompileError
from pykern.frontend import source
from pykern.frontend.dependencies import Dependencies
from pykern.ir import nodes
from pykern.ir.precision import Precision
from pykern.ir.signature import Checked, Signature
from pykern.ir.types import BY_DTYPE, Type
from pykern.language.types import Const, PrecisionType
from pykern.locks import cached_property


class FunctionDefinition(Definition):
    def __init__(
        self, function: FunctionType, group: Group = None, simd: int = 32, checked: Checked = True
    ) -> None:
        if not isinstance(function, FunctionType):
            raise CompileError(f"@pk.kernel takes a Python function, not {type(function).__name__}")
        super().__init__(function.__name__, group, simd, checked)
        source.remember_source(function)
        self.function = function

    @cached_property
    def parameters(self) -> list[Declared]:
        return _declared_parameters(self.function)

    @property
    def roots(self) -> list[Any]:
        return [self.function]

    def trace(
        self, signature: Signature, constants: Sequence[Any], dependencies: Dependencies
    ) -> nodes.Kernel:
        from pykern.frontend.trace import trace

        return trace(self.function, signature, constants, dependencies)


def plain_kind(kind: Any) -> Any:
    """A parameter's kind, with `pk.Tensor` and `pk.Array` as the compiler knows them."""
    if isinstance(kind, type(Const)) and kind == Const:  # a pickle makes another
        return Const
    bases = (
        base for base in (TensorArgument, ArrayArgument) if isinstance(kind, type) and issubclass(kind, base)
    )
    return next(bases, kind)


def _declared_parameters(function: FunctionType) -> list[Declared]:
    declared = []
    for position, parameter in enumerate(
        inspect.signature(function, follow_wrapped=False).parameters.values()
    ):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise CompileError(f"the kernel {function.__name__!r} takes {parameter}", "Name each parameter.")
        kind = Const if position == 0 and parameter.name == "self" else _kind(function, parameter)
        declared.append(
            Declared(parameter.name, kind, parameter.default, parameter.kind is parameter.KEYWORD_ONLY)
        )
    return declared


def _kind(function: FunctionType, parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    where = f"the annotation of {parameter.name!r} in {function.__name__!r}"
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, function.__globals__)
        except Exception as error:
            raise CompileError(
                f"{where} cannot be evaluated: {error}", "Import its names in the module."
            ) from None
    if annotation is MISSING or annotation is Any:
        return None
    if annotation is np.ndarray or getattr(annotation, "__origin__", None) is np.ndarray:
        return ArrayArgument
    annotation = plain_kind(annotation)
    if any(annotation is kind for kind in (TensorArgument, ArrayArgument, Const, int, float, bool)):
        return annotation
    if isinstance(annotation, np.dtype) or (
        isinstance(annotation, type) and issubclass(annotation, np.generic)
    ):
        annotation = BY_DTYPE.get(np.dtype(annotation))
    resolved = annotation.resolve(Precision.F32) if isinstance(annotation, PrecisionType) else annotation
    if not isinstance(resolved, Type) or resolved.lanes > 1:
        raise CompileError(
            f"{where} is not one that a kernel takes",
            "Use pk.Tensor, pk.Array, pk.Const, int, float, bool or a scalar dtype.",
        )
    return annotation
