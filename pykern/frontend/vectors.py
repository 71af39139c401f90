"""The products and the length of vectors."""

from __future__ import annotations

from functools import partial

import numpy as np

from pykern.errors import CompileError
from pykern.frontend import maths, operators
from pykern.frontend.arrays import ArrayView
from pykern.frontend.conversions import convert, float_type
from pykern.frontend.tracer import Tracer, implements
from pykern.frontend.values import Value, as_vector, describe
from pykern.ir import build
from pykern.ir.nodes import Expression
from pykern.ir.types import int32
from pykern.language import maths as declared


def _vector(tracer: Tracer, value: Value, what: str, lanes: int | None = None) -> Expression:
    """`value` at the width at which it is summed. Where the `lanes` are known, a row of that length serves."""
    value = (
        value.read_as_vector(tracer, lanes) if lanes and isinstance(value, ArrayView) else as_vector(value)
    )
    if not isinstance(value, Expression) or value.type.lanes == 1 or lanes not in (None, value.type.lanes):
        raise CompileError(
            f"{what} takes {f'vectors of {lanes} lanes' if lanes else 'a vector'}, not {describe(value)}",
            "Make one as in pk.float3(x, y, z) or pk.float3(a[i]).",
        )
    return tracer.cheap("vector", build.cast(value, tracer.precision.summed(value.type)))


@implements(declared.cross, np.cross)
def _cross(tracer: Tracer, left: Value, right: Value) -> Value:
    left, right = (_vector(tracer, value, "cross", 3) for value in (left, right))
    ahead, behind = (
        operators.binary(tracer, "mul", build.swizzle(left, *first), build.swizzle(right, *second))
        for first, second in (((1, 2, 0), (2, 0, 1)), ((2, 0, 1), (1, 2, 0)))
    )
    return operators.binary(tracer, "sub", ahead, behind)


@implements(declared.norm)
def _norm(tracer: Tracer, vector: Value, /) -> Value:
    vector = _vector(tracer, vector, "norm")
    vector = tracer.cheap("vector", convert(vector, float_type(tracer, [vector])))
    return maths.float_function("sqrt", tracer, build.apply("dot", vector, vector))


@implements(declared.dot)
def _dot(tracer: Tracer, left: Value, right: Value) -> Value:
    lanes = next((each.type.lanes for each in (left, right) if isinstance(each, Expression)), 1)
    if lanes > 1:
        read = partial(ArrayView.read_as_vector, tracer=tracer, lanes=lanes)
        left, right = (read(each) if isinstance(each, ArrayView) else each for each in (left, right))
    if not all(_is_bytes(each, lanes) for each in (left, right)):
        return maths.dot(tracer, left, right)
    left, right = tracer.cheap("left", left), tracer.cheap("right", right)
    total: Expression = build.constant(0, int32)
    for first in range(0, lanes, 4):
        words = (build.swizzle(each, *range(first, first + 4)) for each in (left, right))
        total = build.apply("dot_bytes", *words, total)
    return total


def _is_bytes(value: Value, lanes: int) -> bool:
    return isinstance(value, Expression) and value.type.is_byte and value.type.lanes == lanes in (4, 8)
