"""Rounds each `Literal` for good, once no pass can widen it."""

from __future__ import annotations

import math

from pykern.ir import build, walk
from pykern.ir.nodes import Expression, Kernel, Literal, Operation
from pykern.ir.types import float32
from pykern.targets.description import Target


def round_literals(kernel: Kernel, target: Target) -> None:
    if walk.found_in(kernel.body, Literal):
        _Rounder(target.checked).run(kernel.body)


class _Rounder(walk.Rewriter):
    kinds = (Literal,)

    def __init__(self, checked: bool) -> None:
        super().__init__()
        self.checked = checked

    def expression(self, expression: Expression) -> Expression:
        assert isinstance(expression, Literal)
        type, written = expression.type, expression.written
        if self.checked and math.isfinite(written) and not math.isfinite(expression.value):
            # The interpreter reports an overflow where it runs into one.
            large = math.copysign(min(abs(written), float32.largest), written)
            return Operation(type, (build.constant(large, type.with_scalar(float32)),), "cast")
        return build.constant(expression.value, type)
