"""The IR of tiles, before they are lowered.

A tile is an ordinary scalar expression that gives its element at any position. It depends on the position
through `TileIndex`, and through variables that were assigned tiles. So elementwise arithmetic, branches and
loops need no nodes of their own. Whatever its rank, a tile here has rows and columns, as `tile_views.py` says.
What works along an axis is given a view in which that axis is the columns.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from pykern.ir.nodes import Block, Definition, Expression, OfTiles, Print, Statement, Store, Tensor
from pykern.ir.tile_views import Extent, View, folded


@dataclass(eq=False, slots=True)
class TileIndex(Expression, OfTiles):
    """The column, of `length`."""

    length: int


@dataclass(eq=False, slots=True)
class Viewed(Expression, OfTiles):
    """The one operand, with its elements at other positions."""

    view: View


@dataclass(eq=False, slots=True)
class TileLoad(Definition, OfTiles):
    """Operands (read, mask, other).

    The read is a `Load`, or a `TensorRead` that has a channel in place of its slice. It is made only where
    the mask holds and every index is in range.
    """


@dataclass(eq=False, slots=True)
class TileStore(Store, OfTiles):
    """Operands (*indices, mask, value)."""


@dataclass(eq=False, slots=True)
class TileAtomic(TileStore):
    """The `Atomic` of that `name`, once for each element of the tile."""

    name: str = field(kw_only=True)


@dataclass(eq=False, slots=True)
class Supplied(Expression):
    """In the body of a `TileWrite`: the texel's x, y, s, b, z or value, by `position`.

    In that of a `TileFunction`: an argument.
    """

    position: int


@dataclass(eq=False, slots=True)
class TileWrite(Statement, OfTiles):
    """Operands (x, y, channel, b, z, mask, value).

    `body` runs once for each texel. It starts as a plain `TensorWrite`, which fusion treats like any other.
    """

    tensor: Tensor
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class TileDot(Definition, OfTiles):
    """Operands (left, right, addend), the first two of one type.

    Each holds `batches` matrices, one below another. `rows` counts those of them all.
    """

    rows: int
    columns: int
    depth: int
    allows_tf32: bool
    batches: int = 1
    # A later one does the same with an addend, and meets any fault of this one.
    is_repeated: bool = False


@dataclass(eq=False, slots=True)
class AlongRows(Definition, OfTiles):
    """Works on each row of its first operand, which has that `extent`."""

    extent: Extent

    @property
    def result_extent(self) -> Extent:
        return self.extent


@dataclass(eq=False, slots=True)
class TileReduce(AlongRows):
    """The "sum", "max" or "min" of each row, in any order."""

    name: str

    @property
    def result_extent(self) -> Extent:
        return self.extent[0], 1


@dataclass(eq=False, slots=True)
class TileFunction(Statement, OfTiles):
    """Defines the user's function for the `TileCombine` statements that follow with the same `key`.

    `body` takes two sets of `Supplied` elements, has no effects, and ends in a `Combined`.
    """

    key: object
    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Combined(Statement):
    """The results of a `TileFunction`."""


@dataclass(eq=False, slots=True)
class TileCombine(AlongRows):
    """Combines the elements of each row in order, by an associative function: all of them, or each prefix.

    The function is the operation `name`, or else a `TileFunction`. It takes an element of each operand. There is one
    statement for each result, which `position` picks, and they share their operands and their `key`.
    """

    name: str
    key: object
    position: int
    scans: bool
    reverse: bool

    @property
    def result_extent(self) -> Extent:
        return self.extent if self.scans else (self.extent[0], 1)


@dataclass(eq=False, slots=True)
class TileSort(AlongRows):
    """A NaN counts as the largest value."""

    descending: bool


@dataclass(eq=False, slots=True)
class TileSlice(AlongRows):
    """Those `columns`, whose number is a power of two."""

    columns: range

    @property
    def result_extent(self) -> Extent:
        return self.extent[0], len(self.columns)


@dataclass(eq=False, slots=True)
class TileGather(AlongRows):
    """Operands (source, index). The index has `count` columns, and is taken modulo the source's."""

    count: int

    @property
    def result_extent(self) -> Extent:
        return self.extent[0], self.count


@dataclass(eq=False, slots=True)
class TilePrint(Print, OfTiles):
    """Prints once for each position in a tile of that `shape`, in order, and starts with the position."""

    shape: tuple[int, ...]

    @property
    def extent(self) -> Extent:
        return folded(self.shape)
