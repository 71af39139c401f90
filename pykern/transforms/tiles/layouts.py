"""Layouts: which work item holds which element of a tile.

A layout is a linear map of bits: it says which bit of the position each bit of the linear local id supplies. A work
item holds every combination of the remaining bits in its registers. It composes with a view, so one kind of layout
serves every rank, and to transpose or reshape moves no data.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from pykern.ir.tile_views import COLUMNS, ROWS, Extent, View, log2

# (axis, bit). None where work items that differ in that bit of their id hold the same elements.
Bit = tuple[int, int] | None
# An element's row and column, less those of the first element that its work item holds.
Offset = tuple[int, int]

# How a warp holds an 8x8 block of a matrix unit's sums: two neighbours of a row to each lane.
SUM_LANES: tuple[Bit, ...] = ((COLUMNS, 1), (COLUMNS, 2), (ROWS, 0), (ROWS, 1), (ROWS, 2))


def moved(offset: Offset, axis: int, distance: int) -> Offset:
    return (offset[0], offset[1] + distance) if axis else (offset[0] + distance, offset[1])


def sum_lanes(row: int, column: int) -> list[Offset]:
    """The four sums that a lane holds of the 16x8 block at that corner, in the order of NVIDIA's registers."""
    return [(row + down, column + across) for down in (0, 8) for across in (0, 1)]


@dataclass(frozen=True)
class Layout:
    bits: tuple[Bit, ...]

    def seen_through(self, view: View) -> Layout:
        """Of a tile in this layout, as the viewer sees it."""
        return Layout(tuple(bit and view.get(bit) for bit in self.bits))

    def behind(self, view: View) -> Layout:
        """The layout in which a tile must be, for the viewer to see this one."""
        return self.seen_through(view.inverse())

    def position(self, column_bit: int) -> int | None:
        """Which bit of the id supplies that bit of the column, if any does."""
        return self.bits.index((COLUMNS, column_bit)) if (COLUMNS, column_bit) in self.bits else None

    def within(self, extent: Extent) -> Layout:
        """The layout of a smaller tile that broadcasts against this one with no exchange."""
        return Layout(tuple(bit if bit and 1 << bit[1] < extent[bit[0]] else None for bit in self.bits))

    def mask(self, axis: int) -> int:
        """The bits of the position along `axis` that come from the id."""
        return sum(1 << bit[1] for bit in self.bits if bit and bit[0] == axis)

    def steps(self, extent: Extent, axis: int) -> list[int]:
        mask = self.mask(axis)
        return [step for step in range(extent[axis]) if not step & mask]

    def offsets(self, extent: Extent) -> list[Offset]:
        return list(itertools.product(self.steps(extent, ROWS), self.steps(extent, COLUMNS)))

    def count(self, extent: Extent) -> int:
        """How many elements a work item holds."""
        return extent[0] * extent[1] >> sum(map(bool, self.within(extent).bits))

    def width(self, extent: Extent, axis: int) -> int:
        """How many neighbours along `axis` a work item holds."""
        mask = self.mask(axis) | extent[axis]
        return mask & -mask


def _of(bits: Iterable[Bit], items: int) -> Layout:
    return Layout(tuple(itertools.islice(itertools.chain(bits, itertools.repeat(None)), log2(items))))


def _along(axis: int, first: int, stop: int) -> list[Bit]:
    return [(axis, bit) for bit in range(first, stop)]


def streaming(extent: Extent, items: int, axis: int, width: int, is_sliced: bool = False) -> Layout:
    """Neighbouring work items hold neighbouring runs of `width` elements along `axis`.

    In sliced storage the next texel in memory belongs to the next position, so the other axis comes early.
    Pairs of slices stay together, as they fill one 16-byte unit of local memory.
    """
    along, across = _along(axis, log2(width), log2(extent[axis])), _along(1 - axis, 0, log2(extent[1 - axis]))
    return _of(along[:1] + across + along[1:] if is_sliced else along + across, items)


def _splits(extent: Extent, parts: int, least: Extent) -> list[int]:
    """How often to halve each axis for `parts` blocks that are as square as they can be."""
    splits = [0, 0]
    for _ in range(log2(parts)):
        open_axes = [axis for axis in (ROWS, COLUMNS) if extent[axis] >> splits[axis] > least[axis]]
        if open_axes:
            splits[max(open_axes, key=lambda axis: extent[axis] >> splits[axis])] += 1
    return splits


def register_blocks(extent: Extent, items: int) -> Layout:
    """For multiply-adds. Eight neighbours read 128 bytes of the right operand, and share the left."""
    down, across = _splits(extent, items, (1, 4))
    columns = _along(COLUMNS, 2, 2 + across)
    return _of(columns[:3] + _along(ROWS, 0, down) + columns[3:], items)


def warp_blocks(extent: Extent, items: int, least: Extent) -> Layout:
    """For a matrix unit. Each warp has one block of the sums, no smaller than `least`."""
    splits = _splits(extent, items // 32, least)
    rows, columns = (_along(axis, log2(extent[axis]) - splits[axis], log2(extent[axis])) for axis in (0, 1))
    return _of([*SUM_LANES, *rows, *columns], items)


def batched(extent: Extent, batches: int, items: int, by_warps: bool) -> Layout:
    """For products of matrices that lie one below another. As few work items as may be share each."""
    matrix, sharing = (extent[ROWS] // batches, extent[COLUMNS]), max(items // batches, 32 if by_warps else 1)
    own = warp_blocks(matrix, sharing, (16, 16)) if by_warps else register_blocks(matrix, sharing)
    return _of([*own.bits, *_along(ROWS, log2(matrix[ROWS]), log2(extent[ROWS]))], items)


def warpgroup_rows(items: int) -> Layout:
    """For Hopper's matrix unit. Each warp has 16 whole rows in turn, so a warpgroup has 64."""
    return _of([*SUM_LANES, *_along(ROWS, 4, log2(items) - 1)], items)


def widened(layout: Layout, extent: Extent, axis: int, lanes: int, prefer: int) -> Layout | None:
    """A layout with 4 neighbours along `axis` in each work item, which shuffles among `lanes` can reach.

    It pays for them with bits that were in registers, those of the axis `prefer` first.
    """
    spare = [
        bit
        for side in (prefer, 1 - prefer)
        for bit in _along(side, 2 * (side == axis), log2(extent[side]))
        if bit not in layout.bits
    ]
    bits = list(layout.bits)
    for position, bit in enumerate(bits):
        if bit in ((axis, 0), (axis, 1)):
            if not spare or 1 << position >= lanes:
                return None
            bits[position] = spare.pop(0)
    return Layout(tuple(bits))
