"""The functions that make tiles and rearrange them. Most only make a view."""

from __future__ import annotations

import math

from pykern.errors import CompileError
from pykern.frontend import maths
from pykern.frontend.conversions import convert, fit
from pykern.frontend.tiles.values import (
    Sizes,
    Tile,
    broadcast_sizes,
    element_of,
    fitted,
    positions,
    require_group,
    require_sides,
    require_tile,
    scalar_type,
    shaped,
)
from pykern.frontend.tracer import Tracer, implements
from pykern.frontend.values import Value, constant_integer
from pykern.ir import build
from pykern.ir.types import int32
from pykern.language import tile as language


def _integers(given: tuple[Value, ...], what: str) -> Sizes:
    """They come one by one, or as a tuple."""
    numbers = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
    return tuple(constant_integer(number, what) for number in numbers)


@implements(language.arange)
def _arange(tracer: Tracer, start: Value, stop: Value) -> Value:
    first, last = (constant_integer(bound, "a bound of arange") for bound in (start, stop))
    require_group(tracer)
    require_sides((last - first,))
    column = positions(last - first, tracer.index).element
    return shaped(build.apply("add", column, convert(first, tracer.index)), (last - first,))


@implements(language.full)
def _full(tracer: Tracer, shape: Value, value: Value, dtype: Value) -> Value:
    sides = shape if isinstance(shape, tuple) else (shape,)
    require_group(tracer)
    require_sides(sizes := tuple(constant_integer(side, "a tile's side") for side in sides))
    value = fitted("the value", value, sizes)
    return shaped(fit(tracer, element_of(tracer, value), scalar_type(tracer, dtype)), sizes)


@implements(language.zeros)
def _zeros(tracer: Tracer, shape: Value, dtype: Value) -> Value:
    return _full(tracer, shape, 0, dtype)


@implements(language.zeros_like)
def _zeros_like(tracer: Tracer, tile: Value) -> Tile:
    sizes = require_tile(tile, "zeros_like")
    return shaped(build.constant(0, tile.element.type), sizes)


@implements(language.reshape)
def _reshape(tracer: Tracer, tile: Value, *shape: Value, can_reorder: Value = False) -> Tile:
    count, wanted = math.prod(require_tile(tile, "reshape")), _integers(shape, "a tile's side")
    rest = -math.prod(wanted) if wanted.count(-1) == 1 else 0
    sizes = tuple(count // rest if size == -1 and rest > 0 else size for size in wanted)
    if math.prod(sizes) != count:
        raise CompileError(f"{tile.description} cannot take the shape {wanted}", f"It has {count} elements.")
    require_sides(sizes)
    return tile.reshaped(sizes)


@implements(language.ravel)
def _ravel(tracer: Tracer, tile: Value, can_reorder: Value = False) -> Tile:
    return _reshape(tracer, tile, -1)


@implements(language.expand_dims)
def _expand_dims(tracer: Tracer, tile: Value, axis: Value) -> Tile:
    sizes, axes = [*require_tile(tile, "expand_dims")], _integers((axis,), "an axis")
    rank = len(sizes) + len(axes)
    places = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(places) != len(axes):
        raise CompileError(
            f"{tile.description} cannot gain the axes {axes}", f"Name each once, below {rank}."
        )
    for place in sorted(places):
        sizes.insert(place, 1)
    return tile.reshaped(tuple(sizes))


@implements(language.broadcast_to)
def _broadcast_to(tracer: Tracer, tile: Value, *shape: Value) -> Tile:
    require_tile(tile, "broadcast_to")
    require_sides(sizes := _integers(shape, "a tile's side"))
    return fitted("this", tile, sizes)


@implements(language.permute)
def _permute(tracer: Tracer, tile: Value, *dims: Value) -> Tile:
    rank, given = len(require_tile(tile, "permute")), _integers(dims, "an axis")
    order = [*map(tile.axis, given)]
    if sorted(order) != [*range(rank)]:
        raise CompileError(
            f"{given} is not an order for the axes of {tile.description}", "Name each axis once."
        )
    return tile.permuted(order)


@implements(language.trans)
def _transpose(tracer: Tracer, tile: Value, *dims: Value) -> Tile:
    rank = len(require_tile(tile, "trans"))
    return _permute(tracer, tile, *dims) if dims else tile.moved(-1, max(rank - 2, 0))


@implements(language.flip)
def _flip(tracer: Tracer, tile: Value, dim: Value = -1) -> Tile:
    sizes, axis = require_tile(tile, "flip"), tile.axis(dim)
    return tile.sliced(tracer, axis, range(sizes[axis])[::-1])


def _stacked(tracer: Tracer, first: Tile, second: Tile, axis: int) -> Tile:
    """Tiles of one shape, along a new axis."""
    before, after = first.sizes[:axis], first.sizes[axis:]
    is_first = shaped(build.apply("eq", positions(2, int32).element, 0), (2,)).reshaped(
        (2, *[1] * len(after))
    )
    return maths.where(tracer, is_first, *(part.reshaped((*before, 1, *after)) for part in (first, second)))


@implements(language.cat)
def _cat(tracer: Tracer, first: Value, second: Value, axis: Value = 0, *, can_reorder: Value = False) -> Tile:
    sizes, others = (require_tile(part, "cat") for part in (first, second))
    if sizes != others:
        raise CompileError(
            f"cat takes tiles of one shape, not {sizes} and {others}",
            "The result's sides must be powers of two.",
        )
    axis = first.axis(axis)
    require_sides(doubled := (*sizes[:axis], 2 * sizes[axis], *sizes[axis + 1 :]))
    return _stacked(tracer, first, second, axis).reshaped(doubled)


@implements(language.join)
def _join(tracer: Tracer, first: Value, second: Value) -> Tile:
    for part in (first, second):
        require_tile(part, "join")
    sizes = broadcast_sizes(first, second)
    return _stacked(tracer, first.broadcast(sizes), second.broadcast(sizes), len(sizes))


@implements(language.interleave)
def _interleave(tracer: Tracer, first: Value, second: Value) -> Tile:
    pairs = _join(tracer, first, second)
    return _reshape(tracer, pairs, *pairs.sizes[:-2], -1)


@implements(language.split)
def _split(tracer: Tracer, tile: Value) -> tuple[Value, ...]:
    if require_tile(tile, "split")[-1] != 2:
        raise CompileError(
            f"split takes a tile whose last side is 2, not {tile.description}",
            "Reshape it, or take slices such as tile[..., :8].",
        )
    return tuple(tile.get_item(tracer, (..., part)) for part in (0, 1))


@implements(language.gather)
def _gather(tracer: Tracer, source: Value, index: Value, axis: Value) -> Tile:
    if isinstance(source, tuple):
        raise CompileError(
            "gather takes a tile, and this is a constant table", "Index it, as in table[index]."
        )
    sizes, places = (require_tile(part, "gather") for part in (source, index))
    if len(sizes) != len(places):
        raise CompileError(
            f"gather takes a source and an index of one rank, not of shapes {sizes} and {places}",
            "Add axes with None, as in index[None, :].",
        )
    return source.gathered(tracer, source.axis(axis), index)
