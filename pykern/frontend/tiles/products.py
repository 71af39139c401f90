"""Matrix products of tiles."""

from __future__ import annotations

import math

from pykern.errors import CompileError
from pykern.frontend.conversions import typed
from pykern.frontend.tiles.values import (
    Tile,
    broadcast_sizes,
    element_of,
    fitted,
    require_tile,
    shaped,
    summed_type,
)
from pykern.frontend.tracer import Tracer, implements
from pykern.frontend.values import (
    Value,
    describe,
)
from pykern.ir import build
from pykern.ir.tile_nodes import (
    TileDot,
)
from pykern.ir.tile_views import folded
from pykern.ir.types import promote, uint8
from pykern.language import tile as language


@implements(language.dot)
def _dot(
    tracer: Tracer, left: Value, right: Value, acc: Value = None, input_precision: Value = "ieee"
) -> Tile:
    first, second = (require_tile(operand, "a matrix product") for operand in (left, right))
    if len(first) < 2 or len(second) < 2 or first[-1] != second[-2]:
        raise CompileError(
            f"tiles of shapes {first} and {second} cannot be multiplied",
            "They must be (..., m, k) and (..., k, n).",
        )
    batch = broadcast_sizes(*(shaped(build.TRUE, (*sizes[:-2], 1, 1)) for sizes in (first, second)))[:-2]
    left, acc = left.broadcast((*batch, *first[-2:])), fitted("acc", acc, (*batch, first[-2], second[-1]))
    # Matrices that share their right operand are one tall matrix.
    right = right.broadcast((*batch, *second[-2:])) if math.prod(second[:-2]) > 1 else right
    return _product(tracer, left, right, acc, input_precision)


def _product(tracer: Tracer, left: Tile, right: Tile, acc: Value, input_precision: Value) -> Tile:
    depth, batches = left.sizes[-1], math.prod(right.sizes[:-2])
    if not isinstance(input_precision, str) or input_precision not in ("ieee", "tf32"):
        raise CompileError(f"{describe(input_precision)} is not an input precision", "Use 'ieee' or 'tf32'.")
    sizes, type = (*left.sizes[:-1], right.sizes[-1]), promote(left.element.type, right.element.type)
    type = uint8 if type.is_bool else type
    addend = build.constant(0, type) if acc is None else typed(tracer, element_of(tracer, acc))
    total = build.variable("product", promote(summed_type(tracer, type), addend.type))
    operands = (
        build.cast(left.element, type),
        build.cast(right.element, type),
        build.cast(addend, total.type),
    )
    tracer.emit(TileDot(operands, total, *folded(sizes), depth, input_precision == "tf32", batches))
    return shaped(total, sizes)
