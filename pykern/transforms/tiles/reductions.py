"""Reductions: within a work item first, then by shuffles, then through local memory."""

from __future__ import annotations

from collections import defaultdict

from pykern.ir import build
from pykern.ir.nodes import Assign, Collective, Expression, For
from pykern.ir.tile_nodes import TileReduce
from pykern.ir.tile_views import COLUMNS, ROWS, Extent
from pykern.ir.types import int32
from pykern.transforms.tiles.analysis import SCALAR
from pykern.transforms.tiles.emitter import Elements, Emitter, integer
from pykern.transforms.tiles.layouts import Layout, Offset, moved

# More partial results than this are read in a loop.
_UNROLLED = 8


def reduce_tile(emitter: Emitter, statement: TileReduce) -> None:
    layout, extent, target = emitter.placement.layouts[statement], statement.result_extent, statement.target
    name = "add" if statement.name == "sum" else "f" * target.type.is_float + statement.name
    terms: dict[Offset, list[Expression]] = defaultdict(list)
    for (row, _), value in emitter.elements(statement.operands[0], layout, statement.extent).items():
        terms[row, 0].append(value)
    totals = {offset: _combined(emitter, name, values) for offset, values in terms.items()}
    if extent == SCALAR:
        own = (
            build.choose(emitter.is_first_holder(layout), totals[0, 0], 0) if name == "add" else totals[0, 0]
        )
        emitter.emit(Collective((own,), target, "group", statement.name))
        return
    parts, bits = 0, list(layout.bits)
    for position, bit in enumerate(layout.bits):
        if bit and bit[0] == COLUMNS and 1 << position < emitter.lanes:
            bits[position] = None
            totals = {
                offset: emitter.name(target.name, build.apply(name, total, emitter.shuffle(total, position)))
                for offset, total in totals.items()
            }
        elif bit and bit[0] == COLUMNS:
            bits[position] = COLUMNS, parts
            parts += 1
    if parts:
        totals = _through_memory(emitter, name, totals, Layout(tuple(bits)), (extent[0], 1 << parts))
    emitter.define(target, totals, layout.within(extent))


def _combined(emitter: Emitter, name: str, values: list[Expression]) -> Expression:
    """Combines by pairs, which rounds less than a chain does and leaves the operations independent."""
    while len(values) > 1:
        values = [build.apply(name, left, right) for left, right in zip(values[::2], values[1::2])]
        values = [emitter.name("part", value) for value in values] if len(values) % 4 == 0 else values
    return emitter.name("total", values[0])


def _through_memory(
    emitter: Emitter, name: str, totals: Elements, layout: Layout, extent: Extent
) -> Elements:
    """`extent` gives the number of totals, and of partial results for each."""
    stage = emitter.arena.claim(totals[0, 0].type, extent, ROWS, "", emitter.span)
    emitter.write(stage, layout, totals)
    emitter.about_to("read")
    emitter.arena.release(stage)
    layout = layout.within((extent[0], 1))
    if extent[1] <= _UNROLLED:
        places = {offset: [moved(offset, COLUMNS, part) for part in range(extent[1])] for offset in totals}
        parts = emitter.read(stage, layout, [place for row in places.values() for place in row])
        return {
            offset: _combined(emitter, name, [parts[place] for place in row])
            for offset, row in places.items()
        }
    sums = {
        offset: emitter.variable("total", value)
        for offset, value in emitter.read(stage, layout, list(totals)).items()
    }
    line = build.variable("line", int32)
    with emitter.nested() as body:
        for offset, value in emitter.read(stage.advanced(line), layout, list(totals)).items():
            emitter.emit(Assign((build.apply(name, sums[offset], value),), sums[offset]))
    emitter.emit(For((integer(stage.pitch), integer(stage.panel_length), integer(stage.pitch)), line, body))
    return dict(sums)
