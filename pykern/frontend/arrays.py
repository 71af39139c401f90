"""Array arguments, local and private arrays, and atomics on them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce

from pykern.errors import CompileError
from pykern.frontend.conversions import common_type, convert, integer, resolve_type
from pykern.frontend.tracer import FUNCTIONS, Tracer, implements
from pykern.frontend.values import (
    MAX_SEQUENCE,
    Record,
    Value,
    constant_integer,
    describe,
    known,
    map_expressions,
)
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Atomic,
    Buffer,
    Clear,
    Constant,
    Expression,
    Load,
    Operation,
    Parameter,
    Source,
    Store,
)
from pykern.ir.signature import ArrayType
from pykern.ir.types import Type, float32, holds, int32, uint32
from pykern.language import intrinsics

MAX_PRIVATE_BYTES = 16 * 1024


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
    """An array, or with `leading` indices a row of one."""

    buffer: Buffer
    leading: tuple[Value, ...]
    description = "an array"

    @property
    def shape(self) -> tuple[Expression, ...]:
        return self.buffer.shape[len(self.leading) :]

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "shape":
                return tuple(map(known, self.shape))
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
                return known(reduce(build.multiply, self.shape, one))
        return super().attribute(tracer, name)

    def length(self, tracer: Tracer) -> Value:
        return known(self.shape[0]) if self.shape else super().length(tracer)

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        length = self.length(tracer)
        if not isinstance(length, int) or length > MAX_SEQUENCE:
            raise CompileError(
                "an array argument cannot be unpacked or unrolled",
                "Loop over range(len(array)) and index it.",
            )
        tracer.spend(length)
        view = map_expressions(self, partial(tracer.temporary, "row"))
        elements = tuple(view.get_item(tracer, position) for position in range(length))
        tracer.unread.update(element for element in elements if isinstance(element, Load))
        return elements

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        raise CompileError(
            f"arithmetic on the whole of {self.buffer.name!r} is not supported",
            f"Index each of its {len(self.buffer.shape)} axes to get an element.",
        )

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        indices, type = self._locate(tracer, index)
        if len(indices) < len(self.buffer.shape):
            return ArrayView(self.buffer, indices)
        return Load(type, indices, self.buffer, span=tracer.span)

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        indices, type = self.element(tracer, index)
        tracer.emit(Store((*indices, convert(value, type)), self.buffer))

    def element(self, tracer: Tracer, index: Value) -> tuple[tuple[Expression, ...], Type]:
        """The indices and type of an element that is about to be written."""
        name, rank = self.buffer.name, len(self.buffer.shape)
        if self.buffer.space in ("constant", "table"):
            raise CompileError(f"{name!r} is in constant memory and cannot be written")
        indices, type = self._locate(tracer, index)
        if len(indices) < rank:
            raise CompileError(
                f"{name!r} has {rank} axes, and only {len(indices)} are indexed", "Index them all."
            )
        return indices, type

    def _locate(self, tracer: Tracer, index: Value) -> tuple[tuple[Expression, ...], Type]:
        buffer, type = self.buffer, self.buffer.element
        given = [*self.leading, *(index if isinstance(index, tuple) else (index,))]
        if len(given) > len(buffer.shape):
            raise CompileError(f"{buffer.name!r} has {len(buffer.shape)} axes, and {len(given)} are indexed")
        if given and isinstance(given[-1], Slice) and len(given) == len(buffer.shape) and type.lanes == 1:
            given[-1], lanes = _vector_slice(tracer, given[-1])
            type = type.with_lanes(lanes)
        if walk.any_is(given, Slice):
            raise CompileError("only the last axis of an array of scalars takes a slice", _SLICE_REMEDY)
        indices = tuple([integer(tracer, position, "an index") for position in given])
        for position, size in zip(indices, buffer.shape):
            if isinstance(position, Constant) and isinstance(size, Constant) and buffer.source is None:  # noqa: SIM102
                if not -size.value <= position.value < size.value:
                    raise CompileError(f"index {position.value} is out of range for a length of {size.value}")
        return indices, type


_SLICE_REMEDY = "A slice is a vector of 2 or 4 elements, as in a[i : i + 4]."


def _vector_slice(tracer: Tracer, bounds: Slice) -> tuple[Expression, int]:
    if bounds.stop is not None and bounds.step is None:
        start = integer(tracer, 0 if bounds.start is None else bounds.start, "a slice bound")
        difference: Counter[object] = Counter()
        _add_terms(difference, integer(tracer, bounds.stop, "a slice bound"), 1)
        _add_terms(difference, start, -1)
        lanes = difference.pop(None, 0)
        if lanes in (2, 4) and not any(difference.values()):
            return start, lanes
    raise CompileError("the length of this slice is not plainly 2 or 4", _SLICE_REMEDY)


def _add_terms(terms: Counter[object], value: Expression, factor: int) -> None:
    """Adds `factor * value` to a linear form, whose constant term has the key None."""
    if isinstance(value, Constant):
        terms[None] += factor * value.value
    elif isinstance(value, Operation) and value.name in ("add", "sub"):
        _add_terms(terms, value.operands[0], factor)
        _add_terms(terms, value.operands[1], factor if value.name == "add" else -factor)
    elif isinstance(value, Operation) and value.name == "mul" and isinstance(value.operands[0], Constant):
        _add_terms(terms, value.operands[1], factor * value.operands[0].value)
    elif isinstance(value, Operation) and value.name == "mul" and isinstance(value.operands[1], Constant):
        _add_terms(terms, value.operands[0], factor * value.operands[1].value)
    elif isinstance(value, Operation) and value.name == "cast" and _keeps_value(value):
        _add_terms(terms, value.operands[0], factor)
    else:
        terms[walk.structure(value)] += factor


def _keeps_value(cast: Operation) -> bool:
    source = cast.operands[0].type
    return source.is_integer and holds(cast.type, source)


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
    source = Source(position, "data")
    return ArrayView(
        Buffer(
            name, type.element, type.space, tuple(shape), known_strides, source, type.aligned, wide=type.wide
        ),
        (),
    )


def _allocate(tracer: Tracer, space: str, shape: Value, dtype: Value) -> ArrayView:
    sizes = [
        constant_integer(size, "an array's size")
        for size in (shape if isinstance(shape, tuple) else (shape,))
    ]
    if not sizes or not all(0 < size < 1 << 30 for size in sizes):
        raise CompileError(f"an array's sizes must be positive and below 2**30, not {tuple(sizes)}")
    element = resolve_type(tracer, dtype)
    if element.is_half and tracer.node in tracer.widened:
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
    allowed = (int32, uint32) if name in ("and", "or", "xor") else (int32, uint32, float32)
    if type not in allowed:
        raise CompileError(
            f"atomic_{name} takes {' or '.join(map(str, allowed))}, and this array holds {type}"
        )
    if type.is_integer and common_type(tracer, values).is_float:
        raise CompileError(f"this array holds {type}, and the value is a float", "Convert with int().")
    old = build.variable("old", type)
    tracer.emit(Atomic((*indices, *(convert(value, type) for value in values)), old, name, array.buffer))
    return old


def _update(name: str, tracer: Tracer, array: Value, index: Value, value: Value) -> Value:
    return _atomic(name, tracer, array, index, value)


for _name in ("add", "min", "max", "and", "or", "xor", "exchange"):
    FUNCTIONS[getattr(intrinsics, f"atomic_{_name}")] = partial(_update, _name)


@implements(intrinsics.atomic_cas)
def _compare_and_swap(tracer: Tracer, array: Value, index: Value, expected: Value, value: Value) -> Value:
    return _atomic("cas", tracer, array, index, expected, value)
