"""A kernel that is defined by a Python function."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from pykern.compiler.annotations import UNKNOWN, kind_of
from pykern.compiler.arguments import Group, TupleKind, has_leaves
from pykern.compiler.definition import Declared, Definition
from pykern.errors import CompileError
from pykern.frontend import source
from pykern.frontend.dependencies import Dependencies
from pykern.ir import nodes
from pykern.ir.signature import Checked, Signature
from pykern.language.types import Const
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

    def flattening(self, values: Sequence[Any]) -> Any:
        if not any(has_leaves(parameter.kind, value) for parameter, value in zip(self.parameters, values)):
            return None
        from pykern.compiler.flattening import Flattening

        return Flattening(self, self.function, values)


def _declared_parameters(function: FunctionType) -> list[Declared]:
    declared = []
    for position, parameter in enumerate(
        inspect.signature(function, follow_wrapped=False).parameters.values()
    ):
        if parameter.kind is parameter.VAR_KEYWORD:
            raise CompileError(f"the kernel {function.__name__!r} takes {parameter}", "Name each parameter.")
        kind = Const if position == 0 and parameter.name == "self" else _kind(function, parameter)
        if parameter.kind is parameter.VAR_POSITIONAL:
            kind = Const if kind is Const else TupleKind((kind,), True)
            declared.append(Declared(parameter.name, kind, (), variadic=True))
        else:
            is_named = parameter.kind is parameter.KEYWORD_ONLY
            declared.append(Declared(parameter.name, kind, parameter.default, is_named))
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
    if (kind := kind_of(annotation)) is UNKNOWN:
        raise CompileError(
            f"{where} is not one that a kernel takes",
            "Use pk.Tensor, pk.Array, pk.Const, int, float, complex, bool, a scalar dtype, a tuple of those, "
            "a named tuple or a dataclass.",
        )
    return kind
