"""Positions in a tile as strings of bits, and the maps between them.

Every side is a power of two, so a position in a tile of any rank is a string of bits. Those of the last axis are
its column, and the others, in C order, its row. To transpose, permute, reshape or broadcast is then only to say
where each bit goes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

ROWS, COLUMNS = 0, 1
# ROWS or COLUMNS, and which bit of it.
Bit = tuple[int, int]
# Rows and columns. A value does not depend on the bits of the position that lie beyond its extent.
Extent = tuple[int, int]


def log2(size: int) -> int:
    return size.bit_length() - 1


def folded(shape: tuple[int, ...]) -> Extent:
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def bits_of(extent: Extent) -> list[Bit]:
    """In the order of their weight in a flat position."""
    return [(axis, number) for axis in (COLUMNS, ROWS) for number in range(log2(extent[axis]))]


def axes_of(shape: tuple[int, ...]) -> list[list[Bit]]:
    """The bits of each axis, from the lowest."""
    bits = iter(bits_of(folded(shape)))
    return [[next(bits) for _ in range(log2(size))] for size in shape[::-1]][::-1]


def extent_of(bits: Iterable[Bit]) -> Extent:
    sizes = [1, 1]
    for axis, number in bits:
        sizes[axis] = max(sizes[axis], 2 << number)
    return sizes[0], sizes[1]


class View(dict[Bit, Bit]):
    """For each bit of a position in a tile, the bit of the viewer's position that supplies it."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    @classmethod
    def between(cls, inner: Extent, outer: Extent) -> View:
        """A reshape, which keeps each element's flat position."""
        return cls(zip(bits_of(inner), bits_of(outer)))

    @classmethod
    def of_columns(cls, inner: Extent, step: int) -> View:
        """The viewer finds the columns `step` apart."""
        return cls({(axis, at): (axis, at + log2(step) * (axis == COLUMNS)) for axis, at in bits_of(inner)})

    def then(self, outer: View) -> View:
        return View({own: outer[seen] for own, seen in self.items() if seen in outer})

    def inverse(self) -> View:
        return View({seen: own for own, seen in self.items()})

    def extent(self, inner: Extent) -> Extent:
        """Of a value of the extent `inner`, as the viewer sees it."""
        return extent_of(seen for (axis, number), seen in self.items() if 1 << number < inner[axis])

    def inner_offset(self, offset: tuple[int, int]) -> tuple[int, int]:
        """The position that the viewer finds at `offset`."""
        inner = [0, 0]
        for (axis, number), (side, place) in self.items():
            inner[axis] |= (offset[side] >> place & 1) << number
        return inner[0], inner[1]

    @property
    def is_identity(self) -> bool:
        return all(own == seen for own, seen in self.items())

    @property
    def is_transposition(self) -> bool:
        return all(seen == (1 - axis, number) for (axis, number), seen in self.items())
