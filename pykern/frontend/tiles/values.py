"""A tile as a value: its shape, its views, its indices and its arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from pykern.errors import CompileError
from pykern.frontend import integers, maths, operators, sequences
from pykern.frontend.arrays import ArrayView, Slice
from pykern.frontend.conversions import convert, integer, require_number, resolve_type, typed
from pykern.frontend.elementwise import Elementwise, elementwise_in
from pykern.frontend.tracer import FUNCTIONS, Tracer
from pykern.frontend.values import (
    Method,
    Special,
    Table,
    Value,
    constant_integer,
    describe,
    is_literal,
    known,
    parts,
    with_parts,
)
from pykern.ir import build
from pykern.ir.nodes import Assign, Constant, Expression, Print
from pykern.ir.tile_nodes import (
    TileDot,
    TileGather,
    TileIndex,
    TilePrint,
    TileSlice,
    Viewed,
)
from pykern.ir.tile_views import View, axes_of, extent_of, folded
from pykern.ir.types import Type, int64, promote, uint64
from pykern.language import tile as language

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
class Tile(Elementwise):
    shape: _Shape
    remedy = (
        "With tiles, choose by pk.where, & and |, index by pk.tile.load, or reduce by pk.tile.sum or max."
    )

    @property
    def description(self) -> str:  # type: ignore[override]
        return self.shape.description

    @property
    def sizes(self) -> Sizes:
        return self.shape.sizes

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "shape":
                return self.shape.sizes
            case "ndim":
                return len(self.sizes)
            case "size":
                return math.prod(self.sizes)
            case "dtype":
                return self.element.type
            case "T":
                return self.permuted(range(len(self.sizes))[::-1])
            case "astype" | "to":
                return Method(_cast, self)
        if name in language.METHODS:
            return Method(FUNCTIONS[getattr(language, name)], self)
        return super().attribute(tracer, name)

    def length(self, tracer: Tracer) -> Value:
        return self.sizes[0]

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        raise CompileError(f"{self.description} cannot be unpacked or looped over", self.remedy)

    def axis(self, axis: Value) -> int:
        number, rank = constant_integer(axis, "an axis"), len(self.sizes)
        if not -rank <= number < rank:
            raise CompileError(
                f"{self.description} has no axis {number}", "Count axes from 0, or from -1 for the last."
            )
        return number % rank

    def _viewed(self, view: View, sizes: Sizes) -> Tile:
        element = self.element
        if isinstance(element, Viewed):
            view, element = element.view.then(view), element.operands[0]
        is_whole = all(own in (1, side) for own, side in zip(extent_of(view), folded(sizes)))
        is_plain = (view.is_identity and is_whole) or isinstance(element, Constant)
        return Tile(element if is_plain else Viewed(element.type, (element,), view), _shape(sizes))

    def reshaped(self, sizes: Sizes) -> Tile:
        return self._viewed(View.between(folded(self.sizes), folded(sizes)), sizes)

    def permuted(self, order: Sequence[int]) -> Tile:
        sizes, own = tuple(self.sizes[axis] for axis in order), axes_of(self.sizes)
        pairs = (zip(own[axis], bits) for axis, bits in zip(order, axes_of(sizes)))
        return self._viewed(View(chain.from_iterable(pairs)), sizes)

    def broadcast(self, sizes: Sizes) -> Tile:
        if sizes == self.sizes:
            return self
        pairs = map(zip, axes_of(self.sizes)[::-1], axes_of(sizes)[::-1])
        return self._viewed(View(chain.from_iterable(pairs)), sizes)

    def moved(self, source: int, destination: int) -> Tile:
        """As `np.moveaxis`."""
        order = [*range(len(self.sizes))]
        order.insert(destination % len(order), order.pop(source))
        return self.permuted(order)

    def sliced(self, tracer: Tracer, axis: int, places: range) -> Tile:
        if len(places).bit_count() != 1:
            raise CompileError(
                f"this takes {len(places)} elements along an axis of {self.description}",
                "A tile's sides are powers of two. Mask what you do not need with pk.where.",
            )
        if places == range(self.sizes[axis]):
            return self
        rows, part = self.moved(axis, -1), build.variable("part", self.element.type)
        tracer.emit(TileSlice((rows.element,), part, folded(rows.sizes), places))
        return shaped(part, (*rows.sizes[:-1], len(places))).moved(-1, axis)

    def gathered(self, tracer: Tracer, axis: int, index: Tile) -> Tile:
        """`index` has this tile's rank."""
        rows, index = self.moved(axis, -1), index.moved(axis, -1)
        others = broadcast_sizes(*(shaped(build.TRUE, (*each.sizes[:-1], 1)) for each in (rows, index)))[:-1]
        rows, index = (each.broadcast((*others, each.sizes[-1])) for each in (rows, index))
        place = integer(tracer, index.element, "an index")
        place = sequences.run_time_position(tracer, place, self.sizes[axis], f"axis {axis} of a tile")
        taken = build.variable("gathered", self.element.type)
        tracer.emit(TileGather((rows.element, place), taken, folded(rows.sizes), index.sizes[-1]))
        return Tile(taken, index.shape).moved(-1, axis)

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        keys = [*map(known, index if isinstance(index, tuple) else (index,))]
        if len(keys) == len(self.sizes) == 1 and isinstance(index := keys[0], Tile):
            return self.gathered(tracer, 0, index.reshaped((math.prod(index.sizes),))).reshaped(index.sizes)
        spare = len(self.sizes) - sum(key is not None and key is not ... for key in keys)
        if spare < 0 or sum(key is ... for key in keys) > 1:
            raise CompileError(
                f"{self.description} has too few axes for these indices",
                "Give at most one index for each axis.",
            )
        at = next((at for at, key in enumerate(keys) if key is ...), len(keys))
        keys[at : at + 1] = [Slice(None, None, None)] * spare
        result, sizes, axes = self, [], iter(range(len(self.sizes)))
        for key in keys:
            if key is None:
                sizes.append(1)
                continue
            result = result._indexed(tracer, axis := next(axes), key)
            sizes += [result.sizes[axis]] * isinstance(key, Slice)
        return result.reshaped(tuple(sizes)) if sizes else result.element

    def _indexed(self, tracer: Tracer, axis: int, key: Value) -> Tile:
        length = self.sizes[axis]
        if isinstance(key, Slice):
            bounds = [end if end is None else constant_integer(end, "a slice bound") for end in key.bounds]
            if bounds[2] == 0:
                raise CompileError(
                    "the step of a slice cannot be zero", "Leave the step out, or use one that is not 0."
                )
            return self.sliced(tracer, axis, range(length)[slice(*bounds)])
        if isinstance(key, Tile):
            raise CompileError("only a tile of one axis takes a tile as its index", "Use pk.tile.gather.")
        place = integer(tracer, element_of(tracer, key), "an index")
        if not isinstance(place, Constant):
            return self.gathered(tracer, axis, shaped(place, (1,) * len(self.sizes)))
        if not -length <= place.value < length:
            raise CompileError(
                f"index {place.value} is out of range for a length of {length}",
                "Check the index against the shape.",
            )
        return self.sliced(tracer, axis, range(length)[place.value :][:1])

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        raise CompileError(
            "a tile is a value, and cannot be assigned by index", "Make a new one with pk.where."
        )

    def map(self, tracer: Tracer, function: Callable[[Value], Value], value: Value) -> Value:
        sizes = broadcast_sizes(*elementwise_in(value))

        def as_tiles(result: Value) -> Value:
            if isinstance(result, tuple):
                return with_parts(result, [*map(as_tiles, result)])
            if isinstance(result, ArrayView):
                raise CompileError(
                    "with a tile as an index, every axis of a constant array needs one",
                    "Give an index for each axis.",
                )
            return shaped(typed(tracer, element_of(tracer, result)), sizes)

        return as_tiles(function(_elements_in(tracer, value, sizes)))

    def print(self, tracer: Tracer, function: Callable[[Value], None], value: Value) -> None:
        sizes = broadcast_sizes(*elementwise_in(value))
        function(_elements_in(tracer, value, sizes))
        line = tracer.block.pop()
        assert isinstance(line, Print)
        tracer.emit(TilePrint(line.operands, line.texts, line.formats, sizes))

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        if name == "matmul":
            return FUNCTIONS[language.dot](tracer, *operands)
        if name == "dot":
            raise CompileError("pk.dot takes vectors, not tiles", "Use @ or pk.tile.dot.")
        if name == "cast":
            return _cast(tracer, *operands)
        if name in _CONVERSIONS:
            return Tile(_CONVERSIONS[name](tracer, self.element, *operands[1:]), self.shape)
        sizes = broadcast_sizes(*operands)
        if name == "add" and (product := _accumulated_product(tracer, *operands)):
            return product
        element = _elementwise(
            tracer, name, [element_of(tracer, spread(operand, sizes)) for operand in operands]
        )
        return shaped(typed(tracer, element), sizes) if sizes else element


def shaped(element: Expression, sizes: Sizes) -> Tile:
    return Tile(element, _shape(sizes))


def spread(value: Value, sizes: Sizes) -> Value:
    return value.broadcast(sizes) if isinstance(value, Tile) else value


def _elements_in(tracer: Tracer, value: Value, sizes: Sizes) -> Value:
    if isinstance(value, Tile):
        return value.broadcast(sizes).element
    if isinstance(value, Expression):
        return tracer.loaded(value)
    fields = None if isinstance(value, Table) else parts(value)
    return with_parts(value, [_elements_in(tracer, field, sizes) for field in fields]) if fields else value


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
    if name in ("div", "pow") and integers.are_integers(*elements) and not is_literal(known(elements[1])):
        if name == "pow":
            raise CompileError(
                "a tile of integers takes only a constant power", "Convert the base with float()."
            )
        # This remainder is 0, or the fault that a zero divisor is.
        divisor = operators.binary(
            tracer, "add", elements[1], operators.binary(tracer, "mod", 0, elements[1])
        )
        return operators.on_floats(tracer, name, first, divisor)
    if name in _OPERATORS:
        return operators.binary(tracer, name, *elements)
    return maths.float_function(name, tracer, *elements)


def element_of(tracer: Tracer, value: Value) -> Value:
    """A tile's element, or a number that stands for every element."""
    if isinstance(value, Tile):
        return value.element
    if not isinstance(require_number(value), Expression):
        return value
    if value.type.lanes > 1:
        raise CompileError(f"a tile holds scalars, and this is {describe(value)}", "Pick a lane, as in v.x.")
    return tracer.loaded(value)


def broadcast_sizes(*values: Value) -> Sizes:
    shapes = [value.shape.sizes for value in values if isinstance(value, Tile)]
    rank = max(map(len, shapes), default=0)
    sides = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if any(len(set(lengths) - {1}) > 1 for lengths in sides):
        raise CompileError(
            f"tiles of shapes {' and '.join(map(str, dict.fromkeys(shapes)))} do not broadcast together",
            "Make their sides equal or 1. tile[:, None] is a column.",
        )
    return tuple(map(max, sides))


def fitted(what: str, value: Value, sizes: Sizes) -> Value:
    if broadcast_sizes(value, shaped(build.TRUE, sizes)) != sizes:
        raise CompileError(
            f"{what} is {describe(value)}, which does not broadcast to {sizes}",
            "Make its sides equal to those, or 1. tile[:, None] is a column.",
        )
    return spread(value, sizes)


def require_tile(value: Value, what: str) -> Sizes:
    if not isinstance(value, Tile):
        raise CompileError(f"{what} takes a tile, not {describe(value)}", "Make one with pk.tile.load.")
    return value.shape.sizes


def require_sides(sizes: Sizes) -> None:
    if not sizes or not all(0 < size <= _LONGEST_SIDE and size.bit_count() == 1 for size in sizes):
        raise CompileError(
            f"a tile has one or more sides, each a power of two up to {_LONGEST_SIDE}, not {sizes}",
            "Round them up: loads and stores skip what lies outside.",
        )


def positions(length: int, type: Type) -> Tile:
    return shaped(TileIndex(type, (), length) if length > 1 else build.constant(0, type), (length,))


def require_group(tracer: Tracer) -> None:
    group = tracer.require_group("a tile")
    if math.prod(group).bit_count() != 1:
        raise CompileError(
            f"tiles need a group whose size is a power of two, not {math.prod(group)}", "Use group=128, say."
        )
    # A tile asks about every axis of its group.
    tracer.emit(Assign((build.linear_local_id(group, tracer.index),), build.variable("item", tracer.index)))


def scalar_type(tracer: Tracer, dtype: Value) -> Type:
    type = resolve_type(tracer, dtype)
    if type.lanes > 1:
        raise CompileError(f"a tile holds scalars, not {type}", f"Use pk.{type.scalar}.")
    return type


def _cast(tracer: Tracer, value: Tile, dtype: Value) -> Tile:
    return Tile(integers.unmarked(tracer, convert(value.element, scalar_type(tracer, dtype))), value.shape)


def summed_type(tracer: Tracer, type: Type) -> Type:
    if type.is_float:
        return tracer.precision.summed(type)
    return type if type is uint64 else int64


def _accumulated_product(tracer: Tracer, *terms: Value) -> Tile | None:
    """`acc + left @ right` as one product. The one that was just traced is then unused, and is dropped."""
    last = tracer.block[-1] if tracer.block else None
    if not isinstance(last, TileDot) or not build.is_constant(last.operands[2], 0):
        return None
    if not all(isinstance(term, Tile) and term.shape is terms[0].shape for term in terms):
        return None
    shape = terms[0].shape
    if folded(shape.sizes) != (last.rows, last.columns):
        return None
    for product, acc in (terms, terms[::-1]):
        if product.element is last.target:
            total = build.variable("product", promote(last.target.type, acc.element.type))
            operands = (*last.operands[:2], build.cast(acc.element, total.type))
            tracer.emit(replace(last, operands=operands, target=total))
            last.is_repeated = True
            return Tile(total, shape)
    return None
