"""Sorts each row by a bitonic network.

A sort does not care where its elements start. So each work item takes its own for neighbours, and most of the
network's steps stay in registers. Each merge starts by comparing mirror images, so every step sorts upwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pykern.ir import build
from pykern.ir.nodes import Assign, Expression, For, Load, Store, Variable
from pykern.ir.tile_nodes import TileSort
from pykern.ir.tile_views import COLUMNS, ROWS, Extent, View, log2
from pykern.ir.types import Type, float32, int32
from pykern.transforms.tiles import layouts
from pykern.transforms.tiles.emitter import Elements, Emitter, integer
from pykern.transforms.tiles.layouts import Layout
from pykern.transforms.tiles.local import BANKS

# A work item's part of each of its rows.
Rows = list[list[Variable]]


def sort(emitter: Emitter, statement: TileSort) -> None:
    held, extent, type = emitter.placement.layouts[statement], statement.extent, statement.target.type
    keys = {
        offset: _key(emitter, value, statement.descending)
        for offset, value in emitter.elements(statement.operands[0], held, extent).items()
    }
    layout, positions = held, _column_positions(held)
    if positions is None:
        layout = layouts.streaming(extent, emitter.items, COLUMNS, 4)
        keys, positions = emitter.convert(keys, extent, held, layout), _column_positions(layout)
        assert positions is not None
    columns = layout.steps(extent, COLUMNS)
    rows = {
        row: [emitter.variable("key", keys[row, at]) for at in columns] for row in layout.steps(extent, ROWS)
    }
    _sort(emitter, [*rows.values()], positions)
    bits = list(layout.bits)
    for number, position in enumerate(positions, log2(len(columns))):
        bits[position] = COLUMNS, number
    keys = {(row, column): key for row, own in rows.items() for column, key in enumerate(own)}
    keys = _converted(emitter, keys, extent, Layout(tuple(bits)), held)
    values = {offset: _value(emitter, key, type, statement.descending) for offset, key in keys.items()}
    emitter.define(statement.target, values, held)


def _column_positions(layout: Layout) -> range | None:
    """The bits of the id that supply the column, if they are neighbours."""
    found = [position for position, bit in enumerate(layout.bits) if bit and bit[0] == COLUMNS]
    positions = range(found[0], found[-1] + 1) if found else range(0)
    return positions if len(positions) == len(found) else None


def _key(emitter: Emitter, value: Expression, descending: bool) -> Expression:
    """An integer in the same order. Every NaN becomes the largest."""
    if value.type.is_float:
        value = emitter.name("value", build.cast(value, float32) if value.type.bits < 32 else value)
        bits = emitter.name("bits", build.bitcast(value, value.type.signed))
        infinity = (1 << value.type.row.exponent_bits) - 1 << value.type.row.mantissa_bits
        is_nan = build.apply("gt", build.apply("and", bits, bits.type.maximum), infinity)
        value = build.choose(is_nan, bits.type.maximum, _negatives_turned(bits))
    elif value.type.bits < 32:
        value = build.cast(value, int32)
    return build.apply("not", value) if descending else value


def _value(emitter: Emitter, key: Expression, type: Type, descending: bool) -> Expression:
    key = emitter.name("key", build.apply("not", key) if descending else key)
    if type.is_float:
        key = build.bitcast(_negatives_turned(key), float32 if type.bits < 32 else type)
    return build.cast(key, type)


def _negatives_turned(bits: Expression) -> Expression:
    signs = build.apply("shr", bits, bits.type.bits - 1)
    return build.apply("xor", bits, build.apply("and", signs, bits.type.maximum))


def _sort(emitter: Emitter, rows: Rows, positions: range) -> None:
    count = len(rows[0])
    for size in (2 << level for level in range(log2(count))):
        _compare(emitter, rows, size - 1)
        _merge(emitter, rows, size // 2)
    # Below `far`, work items that differ in one bit can shuffle.
    far = min(max(log2(emitter.lanes), positions.start), positions.stop)
    for levels, is_near in ((range(positions.start, far), True), (range(far, positions.stop), False)):
        if not levels:
            continue
        with _loop(emitter, "level", levels.start, levels.stop, 1, is_near) as level:
            distance = emitter.name("distance", build.apply("shl", integer(1), level))
            mirror = build.subtract(build.add(distance, distance), 1 << positions.start)
            _exchange(emitter, rows, distance, mirror, is_near)
            if len(levels) > 1:
                _descend(emitter, rows, level, levels.start, is_near)
            if not is_near and far > positions.start:
                _descend(emitter, rows, integer(far), positions.start, True)
            _merge(emitter, rows, count)


def _descend(emitter: Emitter, rows: Rows, above: Expression, lowest: int, is_near: bool) -> None:
    with _loop(emitter, "step", build.subtract(above, 1), lowest - 1, -1, is_near) as step:
        _exchange(
            emitter, rows, emitter.name("distance", build.apply("shl", integer(1), step)), None, is_near
        )


@contextmanager
def _loop(
    emitter: Emitter, name: str, start: Expression | int, stop: int, step: int, is_near: bool
) -> Iterator[Variable]:
    """The steps among work items differ only in their distance, and unrolled would take long to compile."""
    counter, before = build.variable(name, int32), emitter.unsettled
    with emitter.nested() as body:
        emitter.unsettled = before if is_near else {"read", "write"}
        yield counter
    emitter.unsettled |= before
    first = integer(start) if isinstance(start, int) else start
    emitter.emit(For((first, integer(stop), integer(step)), counter, body))


def _merge(emitter: Emitter, rows: Rows, size: int) -> None:
    """Finishes each bitonic run of `size` registers."""
    for level in reversed(range(log2(size))):
        _compare(emitter, rows, 1 << level)


def _compare(emitter: Emitter, rows: Rows, mask: int) -> None:
    for row in rows:
        for low, high in ((row[at], row[at ^ mask]) for at in range(len(row)) if at < at ^ mask):
            least = emitter.variable("least", build.apply("min", low, high))
            emitter.emit(Assign((build.apply("max", low, high),), high))
            emitter.emit(Assign((least,), low))


def _exchange(
    emitter: Emitter, rows: Rows, distance: Expression, mirror: Expression | None, is_near: bool
) -> None:
    """Compares with the work item at that `distance`, or with the `mirror` image. The lower keeps the lesser."""
    partner = emitter.name("partner", build.apply("xor", emitter.item, mirror or distance))
    is_lower = emitter.name("is_lower", build.apply("eq", build.apply("and", emitter.item, distance), 0))
    sent = [key for row in rows for key in (row[::-1] if mirror else row)]
    received = (
        [emitter.from_lane(key, partner) for key in sent] if is_near else _from_item(emitter, sent, partner)
    )
    for own, other in zip((key for row in rows for key in row), received):
        kept = build.choose(is_lower, build.apply("min", own, other), build.apply("max", own, other))
        emitter.emit(Assign((kept,), own))


def _from_item(emitter: Emitter, sent: list[Variable], partner: Expression) -> list[Expression]:
    type, width, half = sent[0].type, min(len(sent), 4), len(sent) // 2
    if half and emitter.items * len(sent) * type.size > emitter.room:
        return [*_from_item(emitter, sent[:half], partner), *_from_item(emitter, sent[half:], partner)]
    stage = emitter.arena.claim(type, (1, emitter.items * len(sent)), COLUMNS, "", emitter.span)
    starts = range(0, len(sent), width)

    def index(item: Expression, start: int) -> Expression:
        return build.add(build.multiply(item, width), build.add(stage.start, start * emitter.items))

    emitter.about_to("write")
    for start in starts:
        emitter.emit(
            Store((index(emitter.item, start), build.vector(sent[start : start + width])), stage.buffer)
        )
    emitter.about_to("read")
    emitter.arena.release(stage)
    loads = (Load(type.with_lanes(width), (index(partner, start),), stage.buffer) for start in starts)
    return [lane for load in loads for lane in build.lanes_of(emitter.variable("received", load))]


def _converted(emitter: Emitter, keys: Elements, extent: Extent, old: Layout, new: Layout) -> Elements:
    """`Emitter.convert` by way of short lines, over which the long runs of neighbouring work items miss each other."""
    size = extent[ROWS] * extent[COLUMNS]
    line = min(size, BANKS // keys[0, 0].type.size)
    lines = size // line, line
    view = View.between(lines, extent)
    keys = {view.inner_offset(offset): key for offset, key in keys.items()}
    keys = emitter.convert(keys, lines, old.behind(view), new.behind(view))
    return {offset: keys[view.inner_offset(offset)] for offset in new.offsets(extent)}
