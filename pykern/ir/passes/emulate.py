"""Replaces the operations that the back end lacks by calls to `pykern.ir.functions`."""

from __future__ import annotations

from pykern.ir import build, functions, walk
from pykern.ir.device import Target
from pykern.ir.nodes import Expression, Kernel, Operation
from pykern.ir.types import float32, float64

# No hardware has Python's rules for these.
_ALWAYS = ("floordiv", "mod", "lshift", "rshift", "from_end")


def emulate_operations(kernel: Kernel, target: Target) -> None:
    _Emulator(target.missing).run(kernel.body)


class _Emulator(walk.Rewriter):
    def __init__(self, missing: frozenset[str]) -> None:
        super().__init__()
        self.missing = missing

    def expression(self, expression: Expression) -> Expression:
        if not isinstance(expression, Operation):
            return expression
        name, type = expression.name, expression.type
        if name in _ALWAYS or (name in self.missing and type.scalar is not float64):
            working = type.with_scalar(float32) if type.is_half else type
            return build.cast(
                functions.call(name, *(build.cast(item, working) for item in expression.operands)), type
            )
        return (
            functions.call(name, *expression.operands)
            if name in ("min", "max") and type.is_float
            else expression
        )
