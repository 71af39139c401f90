"""The functions that work along an axis of a tile: reductions, scans and sorts."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from pykern.errors import CompileError
from pykern.frontend import calls, integers
from pykern.frontend.conversions import common_type, convert
from pykern.frontend.tiles.values import (
    Tile,
    broadcast_sizes,
    positions,
    require_sides,
    require_tile,
    shaped,
    summed_type,
)
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements
from pykern.frontend.values import Value, constant_integer, describe, is_number, with_parts
from pykern.ir import build, nodes, walk
from pykern.ir.nodes import Expression
from pykern.ir.tile_nodes import Combined, Supplied, TileCombine, TileFunction, TileReduce, TileSort
from pykern.ir.tile_views import folded
from pykern.ir.types import Type, int32, int64
from pykern.language import intrinsics
from pykern.language import tile as language

# What the user's function may do. It runs as often as the layout needs, so it can have no effects.
_COMPUTING = (nodes.Assign, nodes.If, nodes.For, nodes.While, nodes.Region, nodes.Jump, nodes.Assert)


class _Operation(NamedTuple):
    """Stands in for the user's function."""

    name: str


def _rows_along(tile: Tile, axis: Value) -> Tile:
    """`tile` with that axis last. None stands for all its elements in C order."""
    return tile.reshaped((math.prod(tile.sizes),)) if axis is None else tile.moved(tile.axis(axis), -1)


def _reduced_like(tile: Tile, axis: Value, keep_dims: Value, result: Expression) -> Value:
    """`result` has an element for each of `_rows_along(tile, axis)`."""
    axes = range(len(tile.sizes)) if axis is None else [tile.axis(axis)]
    others = tuple(size for at, size in enumerate(tile.sizes) if at not in axes)
    kept = tuple(1 if at in axes else size for at, size in enumerate(tile.sizes))
    sizes = kept if constant_integer(keep_dims, "keep_dims") else others
    return shaped(result, (*others, 1)).reshaped(sizes) if sizes else result


def _reduce_plainly(
    name: str, tracer: Tracer, tile: Value, axis: Value = None, keep_dims: Value = False
) -> Value:
    require_tile(tile, name)
    rows = _rows_along(tile, axis)
    type = tile.element.type

    def reduced(element: Expression) -> Expression:
        total = build.variable(name, element.type)
        tracer.emit(TileReduce((element,), total, folded(rows.sizes), name))
        return total

    if name != "sum":
        result = build.cast(reduced(build.cast(rows.element, int32 if type.is_bool else type)), type)
    elif type.is_float:
        result = reduced(build.cast(rows.element, summed_type(tracer, type)))
    else:
        result = integers.total(tracer, rows.element, rows.sizes[-1], reduced)
    return _reduced_like(tile, axis, keep_dims, result)


FUNCTIONS[language.sum] = partial(_reduce_plainly, "sum")


def _extreme(
    name: str,
    tracer: Tracer,
    tile: Value,
    axis: Value = None,
    keep_dims: Value = False,
    *,
    return_indices: Value = False,
) -> Value:
    if constant_integer(return_indices, "return_indices"):
        return _extreme_and_place(name, tracer, tile, axis, True, keep_dims)
    return _reduce_plainly(name, tracer, tile, axis, keep_dims)


def _extreme_and_place(
    name: str, tracer: Tracer, tile: Value, axis: Value, is_first: bool, keep_dims: Value
) -> tuple[Value, Value]:
    """Two plain reductions cost each element less than one of pairs."""
    require_tile(tile, f"arg{name}")
    rows = _rows_along(tile, axis)
    rows = Tile(tracer.temporary("candidate", rows.element), rows.shape)
    best, length = _reduce_plainly(name, tracer, rows, -1, True), rows.sizes[-1]
    is_best = build.apply("eq", rows.element, best.element)
    places = build.choose(is_best, positions(length, int32).element, length if is_first else 0)
    place = _reduce_plainly("min" if is_first else "max", tracer, Tile(places, rows.shape), -1, True)
    # A row of nothing but NaN gives 0.
    index = build.cast(build.apply("and", place.element, length - 1), tracer.index)
    return _reduced_like(tile, axis, keep_dims, best.element), _reduced_like(tile, axis, keep_dims, index)


def _place_of_extreme(
    name: str,
    tracer: Tracer,
    tile: Value,
    axis: Value = None,
    tie_break_left: Value = True,
    keep_dims: Value = False,
) -> Value:
    is_first = bool(constant_integer(tie_break_left, "tie_break_left"))
    return _extreme_and_place(name, tracer, tile, axis, is_first, keep_dims)[1]


for _name in ("max", "min"):
    FUNCTIONS[getattr(language, _name)] = partial(_extreme, _name)
    FUNCTIONS[getattr(language, f"arg{_name}")] = partial(_place_of_extreme, _name)


def _combined(
    tracer: Tracer, rows: list[Tile], function: Value, scans: bool = False, reverse: bool = False
) -> list[Expression]:
    """Combines along the last axis, by the user's function or by the operation of that name."""
    key, types = object(), [each.element.type for each in rows]
    name = function.name if isinstance(function, _Operation) else ""
    if not name:
        types = _define(tracer, function, types, key)
    operands = tuple(build.cast(each.element, type) for each, type in zip(rows, types))
    results = [build.variable("scanned" if scans else "reduced", type) for type in types]
    for position, result in enumerate(results):
        tracer.emit(TileCombine(operands, result, folded(rows[0].sizes), name, key, position, scans, reverse))
    return [*results]


def _define(tracer: Tracer, function: Value, types: list[Type], key: object) -> list[Type]:
    """Emits the user's function. It takes its own results, so it is traced again until their types stop widening."""
    while True:
        if any(type.is_abstract for type in types):
            raise CompileError(
                "this would combine Python floats, which have no width of their own",
                "Convert the tile first, with .to(pk.float32) or .to(pk.float64).",
            )
        with tracer.nested() as body:
            arguments = [
                tracer.temporary("term", Supplied(type, (), at)) for at, type in enumerate(types * 2)
            ]
            results = _results(calls.call(tracer, function, [*arguments], {}), len(types))
            wider = [common_type(tracer, pair) for pair in zip(arguments, results)]
            if not all(isinstance(statement, _COMPUTING) for statement in walk.statements(body)):
                raise CompileError(
                    "a function that combines elements can only compute",
                    "Keep stores, print, and group and tile operations outside it.",
                )
            if wider == types:
                tracer.emit(Combined(tuple(map(convert, results, types))))
                break
        types = wider
    tracer.emit(TileFunction((), key, body))
    return types


def _results(returned: Value, count: int) -> tuple[Value, ...]:
    results = returned if isinstance(returned, tuple) else (returned,)
    wrong = [item for item in results if not is_number(item) or getattr(item, "type", int32).lanes > 1]
    if wrong or len(results) != count:
        raise CompileError(
            f"this function must return {'a number' if count == 1 else f'{count} numbers'}, "
            f"not {describe(wrong[0] if wrong else returned)}",
            "It takes an element of each tile, then another of each, and returns one for each.",
        )
    return results


def _tiles(given: Value, what: str) -> list[Tile]:
    """A tile or a tuple of tiles, in one shape."""
    tiles = given if isinstance(given, tuple) and given else (given,)
    for tile in tiles:
        require_tile(tile, what)
    return [tile.broadcast(broadcast_sizes(*tiles)) for tile in tiles]


def _like(given: Value, results: list[Value]) -> Value:
    return with_parts(given, results) if isinstance(given, tuple) else results[0]


@implements(language.reduce)
def _reduce(tracer: Tracer, tiles: Value, axis: Value, combine_fn: Value, keep_dims: Value = False) -> Value:
    whole = _tiles(tiles, "reduce")
    results = _combined(tracer, [_rows_along(tile, axis) for tile in whole], combine_fn)
    return _like(tiles, [_reduced_like(whole[0], axis, keep_dims, result) for result in results])


def _reduce_bits(
    name: str, what: str, tracer: Tracer, tile: Value, axis: Value = None, keep_dims: Value = False
) -> Value:
    require_tile(tile, what)
    if tile.element.type.is_float:
        raise CompileError(f"{what} takes integers or bools, not {tile.element.type}", "Convert with int().")
    return _reduce(tracer, tile, axis, _Operation(name), keep_dims)


FUNCTIONS[language.xor_sum] = partial(_reduce_bits, "xor", "xor_sum")
FUNCTIONS[language.reduce_or] = partial(_reduce_bits, "or", "reduce_or")


@implements(language.associative_scan)
def _scan(tracer: Tracer, tiles: Value, axis: Value, combine_fn: Value, reverse: Value = False) -> Value:
    whole = _tiles(tiles, "associative_scan")
    axis, is_reversed = whole[0].axis(axis), bool(constant_integer(reverse, "reverse"))
    rows = [_rows_along(tile, axis) for tile in whole]
    results = _combined(tracer, rows, combine_fn, True, is_reversed)
    return _like(tiles, [Tile(result, rows[0].shape).moved(-1, axis) for result in results])


def _accumulate(
    name: str, what: str, tracer: Tracer, tile: Value, axis: Value = 0, reverse: Value = False
) -> Value:
    require_tile(tile, what)
    terms = Tile(build.cast(tile.element, summed_type(tracer, tile.element.type)), tile.shape)
    if name == "mul" and terms.element.type is int64:
        # Runs are multiplied apart, and one that comes after a zero must not overflow.
        terms = Tile(tracer.temporary("factor", terms.element), tile.shape)
        zeros = Tile(build.cast(build.apply("eq", terms.element, 0), int32), tile.shape)
        is_past = build.apply("ne", _scan(tracer, zeros, axis, _Operation("or"), reverse).element, 0)
        terms = Tile(build.choose(is_past, 0, terms.element), tile.shape)
    return _scan(tracer, terms, axis, _Operation(name), reverse)


FUNCTIONS[language.cumsum] = partial(_accumulate, "add", "cumsum")
FUNCTIONS[language.cumprod] = partial(_accumulate, "mul", "cumprod")


@implements(language.sort)
def _sort(tracer: Tracer, tile: Value, dim: Value = -1, descending: Value = False) -> Tile:
    require_tile(tile, "sort")
    rows, result = _rows_along(tile, axis := tile.axis(dim)), build.variable("sorted", tile.element.type)
    tracer.emit(
        TileSort(
            (rows.element,), result, folded(rows.sizes), bool(constant_integer(descending, "descending"))
        )
    )
    return Tile(result, rows.shape).moved(-1, axis)


@implements(language.topk)
def _top(tracer: Tracer, tile: Value, k: Value, dim: Value = -1) -> Tile:
    length, count = require_tile(tile, "topk")[tile.axis(dim)], constant_integer(k, "k")
    if not 0 < count <= length:
        raise CompileError(
            f"k must be from 1 to {length} here, not {count}", "Use a longer tile, or a smaller k."
        )
    return _sort(tracer, tile, dim, True).sliced(tracer, tile.axis(dim), range(count))


@implements(language.histogram)
def _histogram(tracer: Tracer, tile: Value, num_bins: Value, mask: Value = None) -> Tile:
    require_tile(tile, "histogram")
    require_sides((bins := constant_integer(num_bins, "num_bins"),))
    counts = calls.call(tracer, intrinsics.local_array, [bins, int32], {})
    calls.call(tracer, language.atomic_add, [counts, tile, 1, mask], {})
    return calls.call(tracer, language.load, [counts, positions(bins, tracer.index)], {})
