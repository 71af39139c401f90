"""Batched products. The group splits among the matrices, and each part multiplies its own in turn."""

from __future__ import annotations

from collections.abc import Iterator

from pykern.ir import build
from pykern.ir.tile_nodes import TileDot
from pykern.ir.tile_views import COLUMNS, ROWS, Extent, View, log2
from pykern.transforms.tiles import products
from pykern.transforms.tiles.emitter import Elements, Emitter
from pykern.transforms.tiles.layouts import Layout
from pykern.transforms.tiles.local import Stage
from pykern.transforms.tiles.placement import operand_extent


def multiply(emitter: Emitter, dot: TileDot) -> None:
    placement, extent = emitter.placement, (dot.rows // dot.batches, dot.columns)
    layout = placement.layouts[dot]
    addend = emitter.elements(dot.operands[2], layout, (dot.rows, dot.columns))
    left, right = (_staged(emitter, dot, side) for side in (0, 1))
    emitter.about_to("read")
    results: Elements = {}
    lefts, rights = (_matrices(emitter, stage, layout, extent, dot.batches) for stage in (left, right))
    for (top, first), (_, second) in zip(lefts, rights):
        own = _part(addend, top, layout, extent)
        sums = products.multiply_matrices(emitter, dot, layout.within(extent), first, second.flipped(), own)
        results |= {(top + row, column): value for (row, column), value in sums.items()}
    emitter.arena.release(left)
    emitter.arena.release(right)
    emitter.define(dot.target, results, layout)


def _staged(emitter: Emitter, dot: TileDot, side: int) -> Stage:
    """The first of an operand's matrices in local memory. The others follow it."""
    layout, whole = emitter.placement.layouts[dot, side], operand_extent(dot, side)
    extent, type = (whole[ROWS] // dot.batches, whole[COLUMNS]), dot.operands[side].type
    elements = emitter.elements(dot.operands[side], layout, whole)
    axis = ROWS if side and products.needs_depth_lines(emitter, dot) else COLUMNS
    stage = emitter.stage(type, extent, axis, dot.batches)
    emitter.about_to("write")
    for top, matrix in _matrices(emitter, stage, layout, extent, dot.batches):
        own = _part(elements, top, layout, extent)
        emitter.put(matrix, layout.within(extent), own, emitter.is_first_holder(layout))
    return stage


def _matrices(
    emitter: Emitter, stage: Stage, layout: Layout, extent: Extent, batches: int
) -> Iterator[tuple[int, Stage]]:
    """For each matrix of that `extent` that this work item has a share in: its top row, and its place in `stage`."""
    view = View({(ROWS, number): (ROWS, log2(extent[ROWS]) + number) for number in range(log2(batches))})
    layout = layout.behind(view)
    first = emitter.name("matrix", build.multiply(emitter.base(layout, ROWS), stage.length))
    for batch in layout.steps((batches, 1), ROWS):
        yield batch * extent[ROWS], stage.advanced(build.add(first, batch * stage.length))


def _part(elements: Elements, top: int, layout: Layout, extent: Extent) -> Elements:
    return {(row, column): elements[top + row, column] for row, column in layout.offsets(extent)}
