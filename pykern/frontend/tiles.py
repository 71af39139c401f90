"""Tile values. This checks shapes and types; `pykern.transforms.tiles` decides where the elements live."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from pykern.errors import CompileError
from pykern.frontend import maths, operators
from pykern.frontend.arrays import ArrayView, Slice, check_atomic
from pykern.frontend.conversions import convert, integer, require_number, resolve_type, typed
from pykern.frontend.tensors import Address, TensorView, coordinates_of
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements, takes_views
from pykern.frontend.values import Method, Record, Special, Value, constant_integer, describe, known
from pykern.frontend.windows import Window
from pykern.ir import build
from pykern.ir.nodes import Assign, Expression, Load, TensorRead, TensorWrite
from pykern.ir.tile_nodes import (
    Supplied,
    TileAtomic,
    TileDot,
    TileIndex,
    TileLoad,
    TileReduce,
    TileStore,
    TileWrite,
    Transposed,
)
from pykern.ir.types import Type, bool_, int32, promote
from pykern.language import tile

Sizes = tuple[int, ...]

_LONGEST_SIDE = 1 << 20
_OPERATORS = {name for name, _ in operators.BINARY.values()}
_CONVERSIONS: dict[str, Callable[..., Value]] = {
    "int": maths.to_int,
    "float": maths.to_float,
    "bitcast": maths.bitcast,
}


class _Shape(Special):
    """Opaque, so that where paths meet two shapes must agree rather than become run-time numbers."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.description = sizes, f"a tile of shape {sizes}"


_shape = cache(_Shape)


@dataclass(eq=False)
class Tile(Record):
    element: Expression
    shape: _Shape
    remedy = (
        "With tiles, choose by pk.where, & and |, index by pk.tile.load, or reduce by pk.tile.sum or max."
    )

    @property
    def description(self) -> str:  # type: ignore[override]
        return self.shape.description

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "shape":
                return self.shape.sizes
            case "dtype":
                return self.element.type
            case "T":
                return _transpose(tracer, self)
            case "astype" | "to":
                return Method(_cast, self)
            case "sum" | "max" | "min" | "trans":
                raise CompileError(f"a tile has no method {name!r}", f"Use pk.tile.{name}(tile, ...).")
        return super().attribute(tracer, name)

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        parts = index if isinstance(index, tuple) else (index,)
        is_whole = [isinstance(part, Slice) and all(end is None for end in part.bounds) for part in parts]
        if len(self.shape.sizes) == 1 and sorted(is_whole) == [False, True] and None in parts:
            row = Tile(self.element, _shape((1, *self.shape.sizes)))
            return _transpose(tracer, row) if is_whole[0] else row
        raise CompileError(
            f"{self.description} cannot be indexed like this",
            "A tile of one axis takes [:, None] and [None, :]. To pick elements, use pk.where and a sum.",
        )

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        if name == "matmul":
            return _dot(tracer, *operands)
        if name == "dot":
            raise CompileError("pk.dot takes vectors, not tiles", "Use @ or pk.tile.dot.")
        if name == "cast":
            return _cast(tracer, *operands)
        if name in _CONVERSIONS:
            return Tile(_CONVERSIONS[name](tracer, self.element, *operands[1:]), self.shape)
        sizes = _broadcast(*operands)
        if name == "add" and (product := _accumulated_product(tracer, *operands)):
            return product
        element = _elementwise(tracer, name, [_element(tracer, operand) for operand in operands])
        return Tile(typed(tracer, element), _shape(sizes)) if sizes else element


def _elementwise(tracer: Tracer, name: str, elements: list[Value]) -> Value:
    first = elements[0]
    if name == "where":
        return maths.where(tracer, *elements)
    if name in ("min", "max"):
        return maths.extreme(name, tracer, *elements)
    if name in ("neg", "not", "abs"):
        is_mask = name == "not" and first.type.is_bool
        return build.apply("not", first) if is_mask else operators.unary(tracer, name, first)
    if name in ("floor", "ceil", "trunc", "rint") and not first.type.is_float:
        return first
    if name in _OPERATORS:
        return operators.binary(tracer, name, *elements)
    return maths.float_function(name, tracer, *elements)


def _element(tracer: Tracer, value: Value) -> Value:
    """A tile's element, or a number that stands for every element."""
    if isinstance(value, Tile):
        return value.element
    if not isinstance(require_number(value), Expression):
        return value
    if value.type.lanes > 1:
        raise CompileError(f"a tile holds scalars, and this is {describe(value)}", "Pick a lane, as in v.x.")
    return tracer.loaded(value)


def _broadcast(*values: Value) -> Sizes:
    shapes = [value.shape.sizes for value in values if isinstance(value, Tile)]
    rank = max(map(len, shapes), default=0)
    sides = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if any(len(set(lengths) - {1}) > 1 for lengths in sides):
        raise CompileError(
            f"tiles of shapes {' and '.join(map(str, dict.fromkeys(shapes)))} do not broadcast together",
            "Make their sides equal or 1. tile[:, None] is a column.",
        )
    return tuple(map(max, sides))


def _require_fit(what: str, value: Value, sizes: Sizes) -> None:
    if _broadcast(value, Tile(build.TRUE, _shape(sizes))) != sizes:
        raise CompileError(f"{what} is {describe(value)}, which does not broadcast to {sizes}")


def _require_tile(value: Value, what: str) -> Sizes:
    if not isinstance(value, Tile):
        raise CompileError(f"{what} takes a tile, not {describe(value)}", "Make one with pk.tile.load.")
    return value.shape.sizes


def _new(tracer: Tracer, element: Expression, sizes: Sizes) -> Tile:
    group = tracer.require_group("a tile")
    if math.prod(group).bit_count() != 1:
        raise CompileError(
            f"tiles need a group whose size is a power of two, not {math.prod(group)}", "Use group=128, say."
        )
    if len(sizes) not in (1, 2) or not all(
        0 < size <= _LONGEST_SIDE and size.bit_count() == 1 for size in sizes
    ):
        raise CompileError(
            f"a tile has one or two sides, each a power of two up to {_LONGEST_SIDE}, not {sizes}",
            "Round them up: loads and stores skip what lies outside.",
        )
    # A tile asks about every axis of its group.
    tracer.emit(Assign((build.linear_local_id(group, tracer.index),), build.variable("item", tracer.index)))
    return Tile(element, _shape(sizes))


def _scalar_type(tracer: Tracer, dtype: Value) -> Type:
    type = resolve_type(tracer, dtype)
    if type.lanes > 1:
        raise CompileError(f"a tile holds scalars, not {type}", f"Use pk.{type.scalar}.")
    return type


@implements(tile.arange)
def _arange(tracer: Tracer, start: Value, stop: Value) -> Value:
    first, last = (constant_integer(bound, "a bound of arange") for bound in (start, stop))
    column = (
        TileIndex(tracer.index, (), last - first) if last - first > 1 else build.constant(0, tracer.index)
    )
    return _new(tracer, build.apply("add", column, convert(first, tracer.index)), (last - first,))


@implements(tile.full)
def _full(tracer: Tracer, shape: Value, value: Value, dtype: Value) -> Value:
    sides = shape if isinstance(shape, tuple) else (shape,)
    sizes = tuple(constant_integer(side, "a tile's side") for side in sides)
    _require_fit("the value", value, sizes)
    return _new(tracer, convert(_element(tracer, value), _scalar_type(tracer, dtype)), sizes)


@implements(tile.zeros)
def _zeros(tracer: Tracer, shape: Value, dtype: Value) -> Value:
    return _full(tracer, shape, 0, dtype)


def _cast(tracer: Tracer, value: Tile, dtype: Value) -> Tile:
    return Tile(convert(value.element, _scalar_type(tracer, dtype)), value.shape)


def _swapped(element: Expression) -> Expression:
    return element.operands[0] if isinstance(element, Transposed) else Transposed(element.type, (element,))


@implements(tile.trans)
def _transpose(tracer: Tracer, tile: Value) -> Tile:
    sizes = _require_tile(tile, "trans")
    return Tile(_swapped(tile.element), _shape(sizes[::-1])) if len(sizes) == 2 else tile


def _access(
    tracer: Tracer, memory: Value, indices: Value, mask: Value, takes_one: bool = False
) -> tuple[Value, Expression, Sizes]:
    """The element of `memory` at `indices` as a read, the mask, and the shape that the indices make."""
    given = indices if isinstance(indices, tuple) else (indices,)
    sizes = _broadcast(*given)
    if not (sizes or takes_one):
        raise CompileError(
            "none of these indices is a tile", "Use one such as first + pk.tile.arange(0, 64)."
        )
    _require_fit("the mask", mask, sizes)
    holds = build.TRUE if mask is None else convert(_element(tracer, mask), bool_)
    places = [integer(tracer, _element(tracer, index), "an index") for index in given]
    if isinstance(memory, TensorView):
        if len(given) not in (3, 4, 5):
            raise CompileError(f"a tensor takes the indices HWC, BHWC or BHWDC, and {len(given)} are given")
        at = dict(zip(("yxs", "byxs", "byxzs")[len(given) - 3], places))
        operands, omitted = coordinates_of(tracer, Address(*map(at.get, "xysbz")))
        type = memory.tensor.type.element.with_lanes(4)
        return (
            TensorRead(type, (*operands, build.constant(0, type)), memory.tensor, None, omitted),
            holds,
            sizes,
        )
    if (
        not isinstance(memory, ArrayView)
        or memory.buffer.space == "private"
        or memory.buffer.element.lanes > 1
    ):
        raise CompileError(
            "tiles are loaded from and stored to tensors, array arguments and local arrays of scalars"
        )
    if len(given) != len(memory.shape):
        raise CompileError(
            f"{memory.buffer.name!r} has {len(memory.shape)} axes here, and {len(given)} are indexed"
        )
    # Lowering keeps to the array's bounds, and knows nothing of a slice's. Sliced axes come first in a view.
    for window, place in zip([entry for entry in memory.leading if isinstance(entry, Window)], places):
        type = promote(place.type, window.size.type)
        position, size = build.cast(place, type), build.cast(tracer.loaded(window.size), type)
        is_inside = build.apply("and", build.apply("ge", position, 0), build.apply("lt", position, size))
        holds = is_inside if build.is_constant(holds, True) else build.apply("and", holds, is_inside)
    return Load(memory.buffer.element, memory.unchecked(tracer, places), memory.buffer), holds, sizes


@takes_views
@implements(tile.load)
def _load(tracer: Tracer, source: Value, indices: Value, mask: Value = None, other: Value = 0) -> Value:
    read, holds, sizes = _access(tracer, source, indices, mask)
    _require_fit("other", other, sizes)
    loaded = build.variable("tile", read.type.scalar)
    tracer.emit(TileLoad((read, holds, convert(_element(tracer, other), loaded.type)), loaded))
    return Tile(loaded, _shape(sizes))


@takes_views
@implements(tile.store)
def _store(tracer: Tracer, destination: Value, indices: Value, value: Value, mask: Value = None) -> None:
    read, holds, sizes = _access(tracer, destination, indices, mask)
    _require_fit("the value", value, sizes)
    element = convert(_element(tracer, value), read.type.scalar)
    if isinstance(read, Load):
        destination.element(tracer, tuple(build.variable("index", tracer.index) for _ in destination.shape))
        tracer.emit(TileStore((*read.operands, holds, element), read.buffer))
        return
    supplied = tuple(Supplied(operand.type, (), position) for position, operand in enumerate(read.operands))
    with tracer.nested() as body:
        place = [
            own if axis in read.omitted else slot for axis, own, slot in zip("xysbz", read.operands, supplied)
        ]
        tracer.emit(TensorWrite((*place, supplied[5]), read.tensor, read.omitted))
    tracer.emit(TileWrite((*read.operands[:5], holds, element), read.tensor, body))


def _atomic(
    name: str, tracer: Tracer, array: Value, indices: Value, value: Value, mask: Value = None
) -> None:
    if not isinstance(array, ArrayView):
        raise CompileError(f"an atomic needs an array argument or a local array, not {describe(array)}")
    read, holds, sizes = _access(tracer, array, indices, mask, takes_one=True)
    _require_fit("the value", value, sizes)
    _new(tracer, holds, sizes or (1,))
    array.element(tracer, tuple(build.variable("index", tracer.index) for _ in array.shape))
    element = _element(tracer, value)
    check_atomic(tracer, name, read.type, (element,))
    # Lowering sees only the axes along which something changes, and here equal elements each count.
    for axis, length in enumerate(sizes[::-1]):
        if length > 1:
            position = TileIndex(tracer.index, (), length)
            holds = build.apply("and", holds, build.apply("ge", _swapped(position) if axis else position, 0))
    tracer.emit(TileAtomic((*read.operands, holds, convert(element, read.type)), read.buffer, name=name))


for _name in ("add", "min", "max", "and", "or", "xor"):
    FUNCTIONS[getattr(tile, f"atomic_{_name}")] = takes_views(partial(_atomic, _name))


def _summed_type(tracer: Tracer, type: Type) -> Type:
    if type.is_float:
        return tracer.precision.accum if type.is_half else type
    return promote(type, int32) if type.bits < 32 else type


@implements(tile.dot)
def _dot(
    tracer: Tracer, left: Value, right: Value, acc: Value = None, input_precision: Value = "ieee"
) -> Tile:
    first, second = (_require_tile(operand, "a matrix product") for operand in (left, right))
    if len(first) != 2 or len(second) != 2 or first[1] != second[0]:
        raise CompileError(
            f"tiles of shapes {first} and {second} cannot be multiplied", "They must be (m, k) and (k, n)."
        )
    if not isinstance(input_precision, str) or input_precision not in ("ieee", "tf32"):
        raise CompileError(f"{describe(input_precision)} is not an input precision", "Use 'ieee' or 'tf32'.")
    sizes, type = (first[0], second[1]), promote(left.element.type, right.element.type)
    type = int32 if type.is_bool else type
    _require_fit("acc", acc, sizes)
    addend = build.constant(0, type) if acc is None else typed(tracer, _element(tracer, acc))
    total = build.variable("product", promote(_summed_type(tracer, type), addend.type))
    operands = (
        build.cast(left.element, type),
        build.cast(right.element, type),
        build.cast(addend, total.type),
    )
    tracer.emit(TileDot(operands, total, *sizes, first[1], input_precision == "tf32"))
    return Tile(total, _shape(sizes))


def _accumulated_product(tracer: Tracer, *terms: Value) -> Tile | None:
    """`acc + left @ right` as one product. The one that was just traced is then unused, and is dropped."""
    last = tracer.block[-1] if tracer.block else None
    if not isinstance(last, TileDot) or not build.is_constant(last.operands[2], 0):
        return None
    shape = _shape((last.rows, last.columns))
    if not all(isinstance(term, Tile) and term.shape is shape for term in terms):
        return None
    for product, acc in (terms, terms[::-1]):
        if product.element is last.target:
            total = build.variable("product", promote(last.target.type, acc.element.type))
            operands = (*last.operands[:2], build.cast(acc.element, total.type))
            tracer.emit(replace(last, operands=operands, target=total))
            return Tile(total, shape)
    return None


def _reduce(name: str, tracer: Tracer, tile: Value, axis: Value = None, keep_dims: Value = False) -> Value:
    sizes = _require_tile(tile, name)
    rank = len(sizes)
    chosen = range(rank) if axis is None else [constant_integer(axis, "an axis")]
    if not -rank <= chosen[0] < rank:
        raise CompileError(f"{tile.description} has no axis {known(axis)}")
    axes = tuple(number % rank + 2 - rank for number in chosen)
    type = tile.element.type
    total = build.variable(name, _summed_type(tracer, type) if name == "sum" or type.is_bool else type)
    extent = (1, *sizes)[-2:]
    tracer.emit(TileReduce((build.cast(tile.element, total.type),), total, name, extent, axes))  # type: ignore[arg-type]
    result = total if name == "sum" else build.cast(total, type)
    if constant_integer(keep_dims, "keep_dims"):
        return Tile(result, _shape(tuple(1 if at in axes else extent[at] for at in range(2 - rank, 2))))
    if len(axes) == rank:
        return result
    return Tile(_swapped(result), _shape(sizes[:1])) if axes == (1,) else Tile(result, _shape(sizes[1:]))


for _name in ("sum", "max", "min"):
    FUNCTIONS[getattr(tile, _name)] = partial(_reduce, _name)
