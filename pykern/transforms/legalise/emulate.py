"""Replaces the operations that the back end lacks by calls to `pykern.ir.functions`."""

from __future__ import annotations

from pykern.ir import build, functions, walk
from pykern.ir.nodes import Expression, Kernel, Operation
from pykern.ir.operations import RANDOM
from pykern.ir.types import float32, float64
from pykern.targets.description import Target

# No hardware has Python's rules for these.
ALWAYS_EMULATED = ("floordiv", "mod", "lshift", "rshift", "from_end")


def emulate_operations(kernel: Kernel, target: Target) -> None:
    doubtful = {*ALWAYS_EMULATED, *RANDOM, *target.missing, "min", "max"}

    def emulated(expression: Expression) -> Expression:
        if not isinstance(expression, Operation):
            return expression
        name, type = expression.name, expression.type
        if name in RANDOM:
            from pykern.transforms.legalise import random

            return random.lowered(expression, "mul_wide" not in target.missing)
        if name in ALWAYS_EMULATED or (name in target.missing and type.scalar is not float64):
            working = type.with_scalar(float32) if type.is_half else type
            return build.cast(
                functions.call(name, *(build.cast(item, working) for item in expression.operands)), type
            )
        is_extreme = name in ("min", "max") and type.is_float
        return functions.call(name, *expression.operands) if is_extreme else expression

    for statement in walk.statements(kernel.body):
        parts = walk.parts(statement)
        if doubtful.intersection([part.name for part in parts if type(part) is Operation]):
            statement.operands = tuple([walk.transform(operand, emulated) for operand in statement.operands])
