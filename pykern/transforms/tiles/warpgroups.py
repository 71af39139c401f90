"""Matrix products on Hopper, where four warps read their operands straight from local memory, in the background."""

from __future__ import annotations

from collections.abc import Callable

from pykern.ir import build
from pykern.ir.matrix_nodes import (
    AwaitProducts,
    CommitProducts,
    OpenProducts,
    Panels,
    SetSums,
    StartProduct,
    TakeSums,
    WarpgroupSums,
)
from pykern.ir.nodes import Expression
from pykern.ir.tile_nodes import TileDot
from pykern.transforms.tiles.emitter import Elements, Emitter, integer
from pykern.transforms.tiles.layouts import COLUMNS, Layout, sum_lanes
from pykern.transforms.tiles.local import Stage
from pykern.transforms.tiles.operands import STEP_BYTES, operand_types, packed_sums, starts_from_zero

# A warpgroup's blocks of 64 rows, by the offset of each.
Sums = dict[int, WarpgroupSums]

# The bits of the id that tell apart the work items of one warpgroup.
_OWN_BITS = 7


def multiply(
    emitter: Emitter,
    dot: TileDot,
    left: Stage | Callable[[int, int], Expression],
    right: Stage,
    addend: Elements,
    kept: Sums | None,
) -> Elements:
    """Both operands have the axis that they share as their columns. A product into `kept` is left running."""
    layout, types = emitter.placement.layouts[dot], operand_types(dot)
    steps = range(0, dot.depth, STEP_BYTES // types[0].size)
    has_addend = not all(build.is_constant(value, 0) for value in addend.values())
    adds = bool(kept) or (has_addend and not starts_from_zero(dot))
    sums = kept or set_sums(emitter, dot, addend if adds else {})
    blocks = Layout((None,) * _OWN_BITS + layout.bits[_OWN_BITS:])
    lefts = {
        (row, k): emitter.place(left, blocks, (row, k)) if isinstance(left, Stage) else left(row, k)
        for row in sums
        for k in steps
    }
    rights = {k: emitter.place(right, Layout(()), (0, k)) for k in steps}
    panels = _panels(left) if isinstance(left, Stage) else None, _panels(right)
    emitter.emit(OpenProducts((), tuple(sums.values()) if adds else ()))
    for k in steps:
        for row, block in sums.items():
            emitter.emit(StartProduct((lefts[row, k], rights[k]), block, types, panels, adds or k > 0))
    emitter.emit(CommitProducts(()))
    if not kept:
        results = take_sums(emitter, dot, sums)
        if has_addend and not adds:
            return {at: build.apply("add", addend[at], value) for at, value in results.items()}
        return results
    emitter.emit(AwaitProducts((), 1))
    return {}


def _panels(stage: Stage) -> Panels:
    return Panels(stage.pitch, stage.panel_length, stage.axis == COLUMNS)


def set_sums(emitter: Emitter, dot: TileDot, values: Elements) -> Sums:
    type = packed_sums(dot)
    assert type
    sums = {row: WarpgroupSums(dot.columns, type) for row in range(0, dot.rows, emitter.items // 2)}
    for row, block in sums.items():
        parts = [
            build.vector([build.cast(values[at], type) for at in sum_lanes(row, column)])
            for column in (range(0, dot.columns, 8) if values else ())
        ]
        emitter.emit(SetSums(tuple(parts), block))
    return sums


def take_sums(emitter: Emitter, dot: TileDot, sums: Sums) -> Elements:
    emitter.emit(AwaitProducts((), 0))
    results: Elements = {}
    for row, block in sums.items():
        for position in range(dot.columns // 8):
            part = build.variable("sum", block.type.with_lanes(4))
            emitter.emit(TakeSums((integer(position),), part, block))
            for at, lane in zip(sum_lanes(row, 8 * position), build.lanes_of(part)):
                results[at] = build.cast(lane, dot.target.type)
    return results
