"""The IR of tiles, before they are lowered.

A tile is an ordinary scalar expression that gives its element at any position. It depends on the position
through `TileIndex`, and through variables that were assigned tiles. So elementwise arithmetic, branches and
loops need no nodes of their own. A tile of one axis is a single row.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from pykern.ir import walk
from pykern.ir.nodes import Block, Definition, Expression, Statement, Store, Tensor

# Rows and columns. A value that does not change along an axis has the extent 1 there.
Extent = tuple[int, int]


@dataclass(eq=False, slots=True)
class TileIndex(Expression):
    """The column, of `length`."""

    length: int


@dataclass(eq=False, slots=True)
class Transposed(Expression):
    """The one operand, with row and column swapped."""


@dataclass(eq=False, slots=True)
class TileLoad(Definition):
    """Operands (read, mask, other).

    The read is a `Load`, or a `TensorRead` that has a channel in place of its slice. It is made only where
    the mask holds and every index is in range.
    """


@dataclass(eq=False, slots=True)
class TileStore(Store):
    """Operands (*indices, mask, value)."""


@dataclass(eq=False, slots=True)
class TileAtomic(TileStore):
    """The `Atomic` of that `name`, once for each element of the tile."""

    name: str = field(kw_only=True)


@dataclass(eq=False, slots=True)
class Supplied(Expression):
    """In the body of a `TileWrite`: the texel's x, y, s, b, z or value, by `position`."""

    position: int


@dataclass(eq=False, slots=True)
class TileWrite(Statement):
    """Operands (x, y, channel, b, z, mask, value).

    `body` runs once for each texel. It starts as a plain `TensorWrite`, which fusion treats like any other.
    """

    tensor: Tensor
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class TileDot(Definition):
    """Operands (left, right, addend), the first two of one type."""

    rows: int
    columns: int
    depth: int
    allows_tf32: bool


@dataclass(eq=False, slots=True)
class TileReduce(Definition):
    """The "sum", "max" or "min" along `axes` of the one operand, of `extent`."""

    name: str
    extent: Extent
    axes: tuple[int, ...]


TILE_STATEMENTS = (TileLoad, TileStore, TileWrite, TileDot, TileReduce)


def has_tiles(body: Block) -> bool:
    return bool(walk.only(walk.everything(body), TileIndex, Transposed, *TILE_STATEMENTS))
