"""Picks elements out of each row: at places that are constants, or that another tile gives."""

from __future__ import annotations

from pykern.ir import build
from pykern.ir.nodes import Expression, Load
from pykern.ir.tile_nodes import TileGather, TileIndex, TileSlice
from pykern.ir.tile_views import COLUMNS, ROWS, Extent
from pykern.ir.types import int32
from pykern.transforms.tiles.analysis import may_fault
from pykern.transforms.tiles.emitter import Elements, Emitter
from pykern.transforms.tiles.placement import sliced_view


def take_slice(emitter: Emitter, statement: TileSlice) -> None:
    """Bits of the column that lie in registers cost nothing to fix or to invert, and those of the lane a shuffle."""
    layout, columns, view = emitter.placement.layouts[statement, 0], statement.columns, sliced_view(statement)
    kept = abs(columns.step) * (len(columns) - 1)
    # The element comes from the work item whose id is this one's, less `cleared`, with `inverted` inverted.
    cleared = inverted = 0
    for position, bit in enumerate(layout.bits):
        if bit and bit[0] == COLUMNS:
            cleared |= (~kept >> bit[1] & 1) << position
            inverted |= (columns[0] >> bit[1] & 1) << position
    if view is None or cleared | inverted >= emitter.lanes:
        index = build.multiply(TileIndex(int32, (), len(columns)), columns.step if kept else 0)
        _gather(emitter, statement, statement.extent, build.add(index, columns[0]))
        return
    source = emitter.elements(statement.operands[0], layout, statement.extent)
    if may_fault(statement.operands[0]):  # in the elements that are left out too
        source = {offset: emitter.name("element", value) for offset, value in source.items()}
    own, in_registers = layout.behind(view), ~layout.mask(COLUMNS)
    elements: Elements = {
        (row, column): source[row, columns[column] & in_registers]
        for row, column in own.offsets(statement.result_extent)
    }
    if cleared | inverted:
        lane = emitter.name("lane", build.apply("xor", build.apply("and", emitter.item, ~cleared), inverted))
        elements = {offset: emitter.from_lane(value, lane) for offset, value in elements.items()}
    emitter.define(statement.target, elements, own)


def gather(emitter: Emitter, statement: TileGather) -> None:
    source, index = statement.operands
    _gather(emitter, statement, emitter.tiles.extent(source), index)


def _gather(emitter: Emitter, statement: TileGather | TileSlice, extent: Extent, index: Expression) -> None:
    layouts = emitter.placement.layouts
    layout = layouts[statement]
    columns = emitter.elements(index, layout, statement.result_extent)
    columns = {offset: emitter.name("picked", column) for offset, column in columns.items()}
    stage = emitter.plainly_staged(statement.operands[0], layouts[statement, 0], extent)
    emitter.about_to("read")
    first = build.add(
        build.multiply(emitter.base(layout.within((extent[ROWS], 1)), ROWS), stage.pitch), stage.start
    )
    first = emitter.name("first", first)
    elements: Elements = {}
    for offset, column in columns.items():
        column = build.cast(build.apply("and", column, extent[COLUMNS] - 1), int32)
        at = build.add(build.add(first, offset[ROWS] % extent[ROWS] * stage.pitch), column)
        elements[offset] = emitter.variable("gathered", Load(stage.buffer.element, (at,), stage.buffer))
    emitter.arena.release(stage)
    emitter.define(statement.target, elements, layout)
