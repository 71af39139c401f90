"""Array arguments, local and private arrays, and atomics on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce

from pykern.errors import CompileError
from pykern.frontend import integers, operators
from pykern.frontend.conversions import common_type, convert, fit, integer, resolve_type
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements, takes_views
from pykern.frontend.values import (
    MAX_SEQUENCE,
    Method,
    Record,
    Value,
    as_vector,
    constant_integer,
    describe,
    is_number,
    known,
    map_expressions,
)
from pykern.frontend.windows import Window, short_slice, window
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Atomic,
    Bounded,
    Buffer,
    Clear,
    Constant,
    Expression,
    For,
    Load,
    Parameter,
    Source,
    Store,
)
from pykern.ir.signature import ArrayType
from pykern.ir.types import Type, float32
from pykern.language import intrinsics

MAX_PRIVATE_BYTES = 16 * 1024
_VECTORS = (
    "A slice is a vector if it is plainly 2 or 4 long, on the last axis, as in a[i : i + 4]. "
    "pk.float3(a[i]) reads a row as one."
)
_OPERATORS = {name for name, _ in operators.BINARY.values()}


@dataclass(eq=False)
class Slice(Record):
    start: Value
    stop: Value
    step: Value
    description = "a slice"

    @property
    def bounds(self) -> tuple[Value, Value, Value]:
        return self.start, self.stop, self.step


@dataclass(eq=False)
class ArrayView(Record):
    """An array, or a part of one: `leading` has an index or a `Window` for each of the first axes."""

    buffer: Buffer
    leading: tuple[Value, ...]
    description = "an array"

    @property
    def shape(self) -> tuple[Expression, ...]:
        windows = [entry.size for entry in self.leading if type(entry) is Window]
        return *windows, *self.buffer.shape[len(self.leading) :]

    @property
    def name(self) -> str:
        return f"{'a slice of ' * walk.any_is(self.leading, Window)}{self.buffer.name!r}"

    @property
    def vector_type(self) -> Type | None:
        """Of a slice that is plainly 2 or 4 long, and so serves as a vector."""
        return self.leading[-1].vector if self.leading and type(self.leading[-1]) is Window else None

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "shape" | "size" if self.vector_type:
                return (self.length(tracer),) if name == "shape" else self.length(tracer)
            case "shape":
                return tuple(map(integers.known_int, self.shape))
            case "ndim":
                return len(self.shape)
            case "dtype":
                return self.buffer.element
            case "size":
                source = self.buffer.source
                if (
                    source
                    and not self.leading
                    and len(self.shape) > 1
                    and isinstance(self.shape[0], Parameter)
                ):
                    return Parameter(
                        tracer.index, (), f"{self.buffer.name}_size", source._replace(field="size")
                    )
                one: Expression = build.constant(1, tracer.index)
                return integers.known_int(reduce(build.multiply, self.shape, one))
        if type := self.vector_type:
            if name == "astype":
                return Method(_converted, self.as_vector())
            if 1 <= len(name) <= 4 and set(name) <= set("xyzw"[: type.lanes]):
                return build.swizzle(self.as_vector(), *map("xyzw".index, name))
        return super().attribute(tracer, name)

    def length(self, tracer: Tracer) -> Value:
        if self.vector_type and tracer.slices.are_whole:
            return self._whole_length(tracer)
        return integers.known_int(self.shape[0]) if self.shape else super().length(tracer)

    def _whole_length(self, tracer: Tracer) -> int:
        """Of a short slice, where that must be a constant."""
        assert self.vector_type
        lanes = self.vector_type.lanes
        problem = f"{self.name} runs off its array, and is used where it needs all {lanes} elements"
        tracer.require(build.apply("eq", self.shape[0], lanes), problem)
        return lanes

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        length = self._whole_length(tracer) if self.vector_type else self.length(tracer)
        if not isinstance(length, int) or length > MAX_SEQUENCE:
            raise CompileError(
                f"the length of {self.name} is not a constant, so it cannot be unpacked or unrolled",
                "Loop over range(len(array)) and index it.",
            )
        tracer.spend(length)
        view = map_expressions(self, partial(tracer.temporary, "row"))
        elements = tuple(view.get_item(tracer, position) for position in range(length))
        tracer.unread.update(element for element in elements if isinstance(element, Load))
        return elements

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        if name == "cast" and operands[1].lanes > 1:
            return integers.wrapped(self.read_as_vector(tracer, operands[1].lanes), operands[1])
        vectors = [each.type for each in map(as_vector, operands) if isinstance(each, Expression)]
        if (lanes := max((type.lanes for type in vectors), default=1)) > 1 and name in _OPERATORS:
            read = (
                each.read_as_vector(tracer, lanes) if each is self else as_vector(each) for each in operands
            )
            return operators.binary(tracer, name, *read)
        if self.vector_type:
            operands = tuple(map(as_vector, operands))
            if name in ("min", "max"):
                return operators.arithmetic(tracer, name, common_type(tracer, operands), *operands)
            return (operators.binary if operands[1:] else operators.unary)(tracer, name, *operands)
        raise CompileError(
            f"arithmetic on the whole of {self.name} is not supported",
            f"Index each of its {len(self.shape)} axes to get an element. {_VECTORS}",
        )

    def as_vector(self) -> Value:
        type = self.vector_type
        return Load(type, self._indices(), self.buffer) if type else self

    def read_as_vector(self, tracer: Tracer, lanes: int) -> Value:
        """The elements of a view of one axis, which must be that long. A short slice is a vector already."""
        if self.vector_type:
            return self.as_vector()
        view = map_expressions(self, partial(tracer.temporary, "row"))
        runs = [
            tracer.temporary("lanes", as_vector(run.get_item(tracer, ())))
            for run in view._runs(tracer, lanes)
        ]
        return build.vector([lane for run in runs for lane in build.lanes_of(run)]) if runs[1:] else runs[0]

    def _runs(self, tracer: Tracer, lanes: int) -> list[ArrayView]:
        """The elements in order, as short slices where they form any. There must be `lanes` of them."""
        if len(self.shape) != 1 or self.buffer.element.lanes > 1:
            raise CompileError(f"{self.name} is not a row of numbers, so it is no vector", _VECTORS)
        length = known(self.shape[0])
        if isinstance(length, int) and length != lanes and not self.buffer.source:
            raise CompileError(
                f"{self.name} has {length} elements here, and the vector has {lanes} lanes",
                "Slice as many elements as it has lanes.",
            )
        fits = build.apply("eq", self.shape[0], lanes)
        tracer.require(fits, f"a row of {self.buffer.name!r} must have {lanes} elements, as the vector has")
        width = math.gcd(lanes, 4)
        if width > 1:
            runs = [self.part(tracer, Slice(first, first + width, None)) for first in range(0, lanes, width)]
            if all(run.vector_type for run in runs):
                return runs
        return [self.part(tracer, lane) for lane in range(lanes)]

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        site = tracer.node, self.buffer.source or tracer.origins.get(self.buffer)
        is_kept = bool(tracer.slices.views) and (site in tracer.slices.views or bool(self.vector_type))
        view = self.part(tracer, index, is_kept)
        if not (type := view.vector_type):
            return (
                view if view.shape else Load(self.buffer.element, view.leading, self.buffer, span=tracer.span)
            )
        if is_kept or self.vector_type:
            return view
        load = Load(type, view._indices(), self.buffer, span=tracer.span)
        tracer.slices.loads[load] = site
        return load

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        view, value = self.part(tracer, index, is_kept=False), as_vector(value)
        if view.vector_type or not view.shape:
            indices, type = view._written()
            tracer.emit(Store((*indices, fit(tracer, value, type)), self.buffer))
        else:
            view.for_each(tracer, value, partial(ArrayView.set_item, tracer=tracer, index=()))

    def for_each(self, tracer: Tracer, value: Value, action: Callable[..., None]) -> None:
        """Loops over the elements, and calls `action(view, value=value)` with a view of each that has no axes."""
        lanes = common_type(tracer, [value]).lanes if is_number(value) else 0
        if lanes > self.buffer.element.lanes and len(self.shape) == 1:
            view, value = map_expressions((self, value), partial(tracer.temporary, "row"))
            runs = view._runs(tracer, lanes)
            for run, first in zip(runs, range(0, lanes, width := lanes // len(runs))):
                action(run, value=build.swizzle(value, *range(first, first + width)))
            return
        if not 0 < lanes <= self.buffer.element.lanes:
            raise CompileError(
                f"only a number can be assigned to the whole of {self.name}, not {describe(value)}",
                f"Loop over its elements. {_VECTORS}",
            )
        view, value = map_expressions((self, value), partial(tracer.temporary, "filled"))

        def loop(view: ArrayView) -> None:
            if not view.shape:
                return action(view, value=value)
            length = view.shape[0]
            counter = build.variable("position", length.type)
            with tracer.nested() as body:
                loop(view.part(tracer, counter))
            bounds = build.constant(0, length.type), length, build.constant(1, length.type)
            return tracer.emit(For(bounds, counter, body))

        loop(view)

    def element(self, tracer: Tracer, index: Value) -> tuple[tuple[Expression, ...], Type]:
        """The indices and type of an element, or of a short slice, that is about to be written."""
        view = self.part(tracer, index, is_kept=False)
        if view.shape and not view.vector_type:
            rank = len(self.shape)
            raise CompileError(
                f"{self.name} has {rank} axes, and only {rank - len(view.shape)} are indexed",
                "Index them all.",
            )
        return view._written()

    def _written(self) -> tuple[tuple[Expression, ...], Type]:
        if self.buffer.space in ("constant", "table"):
            raise CompileError(
                f"{self.buffer.name!r} is in constant memory and cannot be written",
                "Pass an array in global memory, or copy it into a pk.private_array.",
            )
        return self._indices(), self.vector_type or self.buffer.element

    def _indices(self) -> tuple[Expression, ...]:
        return tuple(
            [entry.place or entry.start if type(entry) is Window else entry for entry in self.leading]
        )

    def unchecked(self, tracer: Tracer, places: Iterable[Expression]) -> tuple[Expression, ...]:
        """The buffer's indices for `places`, one for each of the view's axes, none of which counts from the end."""
        remaining, indices = iter(places), []
        for entry, size in zip(map_expressions(self.leading, tracer.loaded), self.buffer.shape):
            is_window = isinstance(entry, Window)
            first = entry.start if is_window else entry
            first = build.apply("from_end", first, build.cast(size, first.type))
            indices.append(replace(entry, start=first).at(next(remaining)) if is_window else first)
        return *indices, *remaining

    def part(self, tracer: Tracer, index: Value, is_kept: bool = True) -> ArrayView:
        """What `index` selects. An element is a view with no axes. A short slice is only a vector unless it `is_kept`."""
        buffer, entries = self.buffer, list(self.leading)
        given = index if isinstance(index, tuple) else (index,)
        axes = [axis for axis, entry in enumerate(entries) if type(entry) is Window]
        axes += range(len(entries), len(buffer.shape))
        if len(given) > len(axes):
            raise CompileError(
                f"{self.name} has {len(axes)} axes, and {len(given)} are indexed",
                "Give at most one index for each axis.",
            )
        for axis, key in zip(axes, given):
            outer, size = entries[axis] if axis < len(entries) else None, buffer.shape[axis]
            entry: Value
            if isinstance(key, Slice):
                entry = self._window(tracer, key, outer, size, entries[:axis], is_kept)
            elif outer:
                entry = outer.index(tracer, integer(tracer, key, "an index"), self.name)
            else:
                entry = integer(tracer, key, "an index")
                is_known = isinstance(entry, Constant) and isinstance(size, Constant) and not buffer.source
                if is_known and not -known(size) <= known(entry) < known(size):
                    tracer.fault(f"index {known(entry)} is out of range for a length of {known(size)}")
                    entry = build.constant(0, entry.type)
            entries[axis : axis + 1] = [entry]
        view = ArrayView(buffer, tuple(entries))
        if (len(given) < len(axes) or walk.any_is(given, Slice)) and (is_kept or not view.vector_type):
            view._check_rows(tracer, axes[: len(given)])
        return view

    def _check_rows(self, tracer: Tracer, axes: list[int]) -> None:
        """A row that is out of range is a fault even if it is only measured, or given to a tile, which would skip it."""
        for axis in axes:
            if type(index := self.leading[axis]) is not Window:
                operands = index, build.cast(self.buffer.shape[axis], index.type)
                what = f"axis {axis} of {self.buffer.name!r}"
                tracer.temporary("row", Bounded(index.type, operands, what, True, span=tracer.span))

    def _window(
        self,
        tracer: Tracer,
        key: Slice,
        outer: Window | None,
        size: Expression,
        before: list[Value],
        is_kept: bool,
    ) -> Window:
        element, size = self.buffer.element, outer.size if outer else size
        is_row = len(before) == len(self.buffer.shape) - 1 and not walk.any_is(before, Window)
        if outer and outer.vector and all(bound is None for bound in key.bounds):
            return outer
        bounds, short = key.bounds, None
        if outer and outer.vector and key.step is None:
            first, last = known(key.start), known(key.stop)
            if all(bound is None or isinstance(bound, int) for bound in (first, last)):
                bounds = *slice(first, last).indices(outer.vector.lanes)[:2], None
        if is_row and element.lanes == 1 and not (outer and outer.step):
            # An argument's length is a constant only under `static_shapes`, on which no meaning may depend.
            limit = known(size) if outer or not self.buffer.source else None
            short = short_slice(tracer, bounds, limit if isinstance(limit, int) else None)
        if short and not is_kept and not (outer and outer.vector):
            start = outer.index(tracer, short[0], self.name, short[1]) if outer else short[0]
            return Window(start, None, None, element.with_lanes(short[1]), start)
        own = window(tracer, key.bounds, size)
        own = own.within(outer) if outer else own
        if not short:
            return own
        place, lanes = short
        if outer:  # one that is cut short lies nowhere as a vector
            place = build.choose(build.apply("eq", own.size, lanes), own.start, self.buffer.shape[-1])
        return replace(own, vector=element.with_lanes(lanes), place=place)


def _converted(tracer: Tracer, vector: Expression, dtype: Value) -> Value:
    return convert(vector, vector.type.with_scalar(resolve_type(tracer, dtype).scalar))


def array_argument(tracer: Tracer, name: str, position: int, type: ArrayType) -> ArrayView:
    def parameter(field: str, axis: int) -> Expression:
        return Parameter(tracer.index, (), f"{name}_{field}{axis}", Source(position, field, axis))

    axes = range(type.rank)
    shape = [
        build.constant(type.shape[axis], tracer.index) if type.shape else parameter("shape", axis)
        for axis in axes
    ]
    strides = [parameter("stride", axis) for axis in axes]
    if type.layout == "rows":
        strides[-1] = build.constant(1, tracer.index)
    known_strides = None if type.layout == "contiguous" else tuple(strides)
    source, offset = Source(position, "data"), parameter("offset", 0) if type.has_offset else None
    return ArrayView(
        Buffer(
            name,
            type.element,
            type.space,
            tuple(shape),
            known_strides,
            source,
            type.aligned,
            wide=type.wide,
            offset=offset,
        ),
        (),
    )


def _allocate(tracer: Tracer, space: str, shape: Value, dtype: Value) -> ArrayView:
    sizes = [
        constant_integer(size, "an array's size")
        for size in (shape if isinstance(shape, tuple) else (shape,))
    ]
    if not sizes or not all(0 < size < 1 << 30 for size in sizes):
        raise CompileError(
            f"an array's sizes must be positive and below 2**30, not {tuple(sizes)}",
            "Give each axis a length of at least 1.",
        )
    element = resolve_type(tracer, dtype)
    if dtype is float:
        tracer.floats.unsized_array = tracer.span
    if element.is_narrow_float and tracer.node in tracer.widened:
        element = element.with_scalar(float32)
    lengths = tuple(build.constant(size, tracer.index) for size in sizes)
    buffer = Buffer(
        space, element, space, lengths, aligned=len(sizes) == 1 or sizes[-1] % 4 == 0, span=tracer.span
    )
    if space == "private" and buffer.length * element.size > MAX_PRIVATE_BYTES:
        raise CompileError(
            f"this private array takes {buffer.length * element.size} bytes, and the limit is {MAX_PRIVATE_BYTES}",
            "Use a local array or an array argument.",
        )
    tracer.origins[buffer] = tracer.node
    tracer.emit(Clear((), buffer))
    return ArrayView(buffer, ())


@implements(intrinsics.local_array)
def _local_array(tracer: Tracer, shape: Value, dtype: Value) -> Value:
    tracer.require_group("a local array")
    return _allocate(tracer, "local", shape, dtype)


@implements(intrinsics.private_array)
def _private_array(tracer: Tracer, shape: Value, dtype: Value) -> Value:
    return _allocate(tracer, "private", shape, dtype)


def _atomic(name: str, tracer: Tracer, array: Value, index: Value, *values: Value) -> Value:
    if not isinstance(array, ArrayView) or array.buffer.space == "private":
        what = "a private array" if isinstance(array, ArrayView) else describe(array)
        raise CompileError(
            f"an atomic needs an array argument or a local array, not {what}",
            f"Write pk.atomic_{name}(array, index, value).",
        )
    indices, type = array.element(tracer, index)
    check_atomic(tracer, name, type, values)
    operands = (*indices, *(fit(tracer, value, type) for value in values))
    if type.lanes > 1 or build.may_overflow(name, array.buffer):
        operands = tuple([tracer.temporary("operand", operand) for operand in operands])
    statements = build.checked_atomics(name, array.buffer, operands, tracer.node is not tracer.discarded)
    for statement in statements:
        tracer.emit(statement)
    return build.vector([atomic.target for atomic in walk.only(statements, Atomic)])


def check_atomic(tracer: Tracer, name: str, type: Type, values: tuple[Value, ...]) -> None:
    if type.is_float and name in ("and", "or", "xor"):
        raise CompileError(
            f"atomic_{name} takes integers or bools, and this array holds {type}",
            "Keep the bits in an array of uint32, and convert with pk.bitcast.",
        )
    if type.is_bool and name == "add":
        raise CompileError(f"atomic_add takes numbers, and this array holds {type}", "Use atomic_or.")
    if type.is_integer and common_type(tracer, values).is_float:
        raise CompileError(f"this array holds {type}, and the value is a float", "Convert with int().")


def _update(name: str, tracer: Tracer, array: Value, index: Value, value: Value) -> Value:
    return _atomic(name, tracer, array, index, value)


for _name in ("add", "min", "max", "and", "or", "xor", "exchange"):
    FUNCTIONS[getattr(intrinsics, f"atomic_{_name}")] = takes_views(partial(_update, _name))


@takes_views
@implements(intrinsics.atomic_cas)
def _compare_and_swap(tracer: Tracer, array: Value, index: Value, expected: Value, value: Value) -> Value:
    return _atomic("cas", tracer, array, index, expected, value)
