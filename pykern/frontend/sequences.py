"""Tuples, ranges, comprehensions and the lanes of vectors."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pykern.errors import CompileError
from pykern.frontend import aliases, integers, operators
from pykern.frontend.arrays import ArrayView, Slice
from pykern.frontend.bindings import bindings_in
from pykern.frontend.conversions import choose, chosen_mark, chosen_type, convert, integer
from pykern.frontend.dependencies import is_plain
from pykern.frontend.elementwise import elementwise_in
from pykern.frontend.keys import key_of
from pykern.frontend.tensors import TensorView
from pykern.frontend.tracer import FUNCTIONS, Frame, Tracer, implements, syntax, takes_views
from pykern.frontend.values import (
    ArrayLike,
    Bundle,
    KnownInt,
    Record,
    Special,
    Table,
    Value,
    constant_integer,
    describe,
    identical,
    imported,
    is_literal,
    is_number,
    known,
    made_alike,
    map_expressions,
    parts,
    refuse_overloads,
    with_parts,
)
from pykern.ir import build
from pykern.ir.nodes import Bounded, Buffer, Constant, Expression
from pykern.ir.types import int64, uint64
from pykern.language import intrinsics

LANE_NAMES = "xyzw"
_END = object()


@dataclass(eq=False)
class Range(Record):
    """A `range` with a bound that is known only at run time."""

    start: Value
    stop: Value
    step: Value
    description = "a range with run-time bounds"


class Reversed(aliases.Iterating, Range):
    pass


@implements(range)
def _range(tracer: Tracer, first: Value, stop: Value = None, step: Value = 1, /) -> Value:
    bounds = [known(bound) for bound in ((0, first, step) if stop is None else (first, stop, step))]
    for bound in bounds:
        if not isinstance(bound, bool):
            integer(tracer, bound, "a bound of range")
    if is_literal(bounds[2]) and bounds[2] == 0:
        tracer.fault("the step of a range cannot be zero")
        bounds[2] = 1
    return range(*bounds) if all(map(is_literal, bounds)) else Range(*bounds)


def range_length(values: range) -> int:
    """`len` overflows beyond 63 bits."""
    return max(0, -((values.start - values.stop) // values.step))


@implements(tuple, list)
def _collected(tracer: Tracer, value: Value = (), /) -> tuple[Value, ...]:
    return map_expressions(
        items(tracer, value), lambda part: tracer.loaded(part) if part in tracer.unread else part
    )


@takes_views
@implements(intrinsics.unroll)
def unrolled(tracer: Tracer, value: Value, /) -> Value:
    return value if type(value) is aliases.Lazy else iterated(tracer, value)


def kept(tracer: Tracer, value: Value) -> Value:
    """An iterable for `stream` to read later, whatever is assigned in between."""
    if type(value) is aliases.Lazy:
        aliases.consume(tracer)
        return value
    return map_expressions(
        iterated(tracer, value),
        lambda part: part if part in tracer.unread else tracer.temporary("item", part),
    )


def stream(tracer: Tracer, value: Value) -> Iterator[Value]:
    """`items`, for a reader that does something between one and the next."""
    return value.stream(tracer) if type(value) is aliases.Lazy else iter(items(tracer, value))


def zipped(tracer: Tracer, sequences: Sequence[Value], strict: Value = False) -> aliases.Lazy:
    sources = [kept(tracer, sequence) for sequence in sequences]

    def rows() -> Iterator[Value]:
        streams = [stream(tracer, source) for source in sources]
        while streams:
            following = (next(each, _END) for each in streams)
            row = tracer.in_order(itertools.takewhile(lambda item: item is not _END, following))
            if len(row) < len(streams):
                if strict and (row or any(item is not _END for item in following)):
                    raise CompileError(
                        "these sequences differ in length", "Make them equally long, or leave out strict=."
                    )
                return
            yield tuple(row)

    return aliases.Lazy(rows)


def iterated(tracer: Tracer, value: Value, /) -> tuple[Value, ...]:
    """`items`, of which Python reads each only when a loop gets to it."""
    if isinstance(value, Expression):
        tracer.slices.iterated.append(value)
    return items(tracer, value)


def items(tracer: Tracer, value: Value, /) -> tuple[Value, ...]:
    """The elements of a sequence of constant length."""
    if isinstance(value, Range):
        raise CompileError(
            "this range has a run-time bound, so it cannot be unrolled",
            "Use a plain for loop, or make the bound a pk.Const argument.",
        )
    if isinstance(value, Special):
        return value.items(tracer)
    if isinstance(value, Expression) and value.type.lanes > 1:
        return tuple(build.lanes_of(tracer.cheap("vector", value)))
    if not isinstance(value, (tuple, range, str, dict)):
        raise CompileError(f"{describe(value)} is not a sequence", "Use a range or a tuple.")
    if aliases.is_iterator(tracer, value):
        aliases.consume(tracer)
    length = range_length(value) if isinstance(value, range) else len(value)
    operators.require_short(length)
    tracer.spend(length)
    return tuple(map(KnownInt if isinstance(value, range) else imported, value))


@takes_views
@implements(len)
def _measured(tracer: Tracer, value: Value, /) -> Value:
    if isinstance(value, Expression):
        tracer.slices.exposed.append(value)
        if value not in tracer.slices.loads:
            tracer.loaded(value)  # which is a fault where a slice in it is cut short
    return _length(tracer, value)


def _length(tracer: Tracer, value: Value, /) -> Value:
    if isinstance(value, Special):
        return value.length(tracer)
    if isinstance(value, Expression) and value.type.lanes > 1:
        return value.type.lanes
    tracer.evaluated(value)
    if not isinstance(value, tuple | range | str | dict | set | frozenset):
        raise CompileError(
            f"{describe(value)} has no length", "Take the length of an array, a tuple or a vector."
        )
    return range_length(value) if isinstance(value, range) else len(value)


@dataclass(eq=False)
class Zipped(aliases.Iterating, Record):
    """`zip` or `enumerate` over arrays of run-time length. A column is an array, or a number to count from."""

    columns: tuple[Value, ...]
    description = "a loop over an array argument"

    def length(self, tracer: Tracer) -> Value:
        lengths = [column.length(tracer) for column in self.columns if isinstance(column, Special)]
        return FUNCTIONS[min](tracer, tuple(lengths))

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        return tuple(
            column.get_item(tracer, index)
            if isinstance(column, Special)
            else operators.binary(tracer, "add", column, index)
            for column in self.columns
        )


def _has_run_time_length(tracer: Tracer, value: Value) -> bool:
    return isinstance(value, Zipped) or (
        isinstance(value, ArrayView | ArrayLike) and not is_literal(value.length(tracer))
    )


@takes_views
@implements(enumerate)
def _enumerate(tracer: Tracer, iterable: Value, start: Value = 0) -> Value:
    first = constant_integer(start, "start")
    if _has_run_time_length(tracer, iterable):
        return Zipped((first, iterable))
    if type(iterable) is aliases.Lazy:
        source = kept(tracer, iterable)
        return aliases.Lazy(lambda: zip(map(KnownInt, itertools.count(first)), stream(tracer, source)))
    return aliases.Once(zip(map(KnownInt, itertools.count(first)), iterated(tracer, iterable)))


@takes_views
@implements(zip)
def _zip(tracer: Tracer, *sequences: Value, strict: Value = False) -> Value:
    are_arrays = all(isinstance(sequence, ArrayView | ArrayLike | Zipped) for sequence in sequences)
    if are_arrays and not strict and any(_has_run_time_length(tracer, sequence) for sequence in sequences):
        return Zipped(sequences)
    if aliases.Lazy in map(type, sequences):
        return zipped(tracer, sequences, strict)
    rows = [iterated(tracer, sequence) for sequence in sequences]
    if strict and len(set(map(len, rows))) > 1:
        raise CompileError(
            f"these sequences differ in length: {', '.join(str(len(row)) for row in rows)}",
            "Make them equally long, or leave out strict=.",
        )
    return aliases.Once(zip(*rows))


@implements(itertools.product)
def _product(tracer: Tracer, *sequences: Value) -> Value:
    rows = [items(tracer, sequence) for sequence in sequences]
    operators.require_short(math.prod(map(len, rows)))
    return aliases.Once(itertools.product(*rows))


@takes_views
@implements(reversed)
def _reversed(tracer: Tracer, value: Value, /) -> Value:
    if isinstance(value, range):
        return tracer.reversed_ranges.setdefault(id(backwards := value[::-1]), backwards)
    if not isinstance(value, Range):
        return aliases.Once(iterated(tracer, value)[::-1])
    if not is_literal(value.step):
        raise CompileError("a reversed range needs a constant step", "Write the range with a negative step.")
    # One step before an unsigned or a narrow bound may lie outside its type.
    start, stop = (
        operators.reusable(tracer, bound if is_literal(bound) else _signed(tracer, bound))
        for bound in (value.start, value.stop)
    )
    apply, sign = partial(operators.binary, tracer), 1 if value.step > 0 else -1
    last = apply("sub", stop, sign)
    if value.step != sign:
        last = apply("sub", last, apply("mod", apply("sub", last, start), value.step))
    return Reversed(last, apply("sub", start, sign), -value.step)


def _signed(tracer: Tracer, bound: Expression) -> Expression:
    return build.exact_cast(bound, int64)


@syntax(ast.Tuple, ast.List)
def _display(tracer: Tracer, node: ast.Tuple | ast.List) -> Value:
    return tuple(tracer.in_order(spread(tracer, node.elts)))


def spread(tracer: Tracer, elements: list[ast.expr]) -> Iterator[Value]:
    """Traces `elements` one at a time, unpacking the starred ones."""
    for element in elements:
        if isinstance(element, ast.Starred):
            yield from _collected(tracer, consumed(tracer, element.value))
        else:
            yield tracer.visit(element)


def consumed(tracer: Tracer, node: ast.expr) -> Value:
    """The value of `node` in a place that uses up a generator at once."""
    return tracer.visit(node, _comprehension if isinstance(node, ast.GeneratorExp) else None)


@syntax(ast.ListComp)
def _comprehension(tracer: Tracer, node: ast.ListComp | ast.GeneratorExp) -> Value:
    kind = tuple if isinstance(node, ast.ListComp) else aliases.Once
    return kind(tracer.in_order(generate(tracer, node)))


def lazily(tracer: Tracer, node: ast.expr) -> Value:
    """The value of `node` in a place that may read a generator later, or do things between its items."""
    return tracer.visit(node, _generator if isinstance(node, ast.GeneratorExp) else None)


def _generator(tracer: Tracer, node: ast.GeneratorExp) -> Value:
    first = kept(tracer, lazily(tracer, node.generators[0].iter))
    return aliases.Lazy(partial(_elements, tracer, node, tracer.frame, first, tracer.temporary))


def generate(tracer: Tracer, node: ast.ListComp | ast.GeneratorExp) -> Iterator[Value]:
    """Traces a comprehension's elements one at a time."""
    return _elements(tracer, node, tracer.frame, lazily(tracer, node.generators[0].iter), tracer.cheap)


def _elements(
    tracer: Tracer,
    node: ast.ListComp | ast.GeneratorExp,
    outer: Frame,
    first: Value,
    name: Callable[[str, Expression], Expression],
) -> Iterator[Value]:
    """`name` keeps a value from one element to the next."""
    own = frozenset(each for clause in node.generators for each in bindings_in(clause).assigned)
    frame = Frame(outer.function, node, own, outer, outer.call_site)

    def within(action: Value, *arguments: Value) -> Value:
        reader, tracer.frame = tracer.frame, frame
        result = action(*arguments)
        tracer.frame = reader
        return result

    def ready(part: Expression) -> Expression:
        return part if part in tracer.unread else name("operand", part)

    def clauses(position: int) -> Iterator[Value]:
        if position == len(node.generators):
            yield within(tracer.visit, node.elt)
            return
        clause = node.generators[position]
        sequence = within(lazily, tracer, clause.iter) if position else first
        is_lazy, effects = type(sequence) is aliases.Lazy, tracer.effects
        for item in sequence.stream(tracer) if is_lazy else map_expressions(items(tracer, sequence), ready):
            if isinstance(sequence, Expression) and tracer.effects != effects:
                tracer.slices.iterated.append(sequence)
            _bind_directly(tracer, frame, clause.target, map_expressions(item, partial(name, "operand")))
            if all(within(_constant_filter, tracer, test) for test in clause.ifs):
                yield from clauses(position + 1)

    return clauses(0)


def _constant_filter(tracer: Tracer, node: ast.expr) -> bool:
    test = operators.condition(tracer, node)
    if not isinstance(test, bool):
        raise CompileError("a comprehension's condition must be known at compile time", "Use a for loop.")
    return test


def _bind_directly(tracer: Tracer, frame: Frame, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        frame.names[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        for inner, item in unpack(tracer, target.elts, value):
            _bind_directly(tracer, frame, inner, item)
    else:
        raise CompileError("a comprehension can assign only to names", "Use a for loop.")


def unpack(tracer: Tracer, targets: list[ast.expr], value: Value) -> list[tuple[ast.expr, Value]]:
    values = list(items(tracer, value))
    for position, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
            end = len(values) - (len(targets) - position - 1)
            values[position:end] = [tuple(values[position:end])]
    if len(values) != len(targets):
        raise CompileError(
            f"cannot unpack {len(values)} values into {len(targets)} targets",
            "Write one name for each value, or use *rest.",
        )
    return [
        (target.value if isinstance(target, ast.Starred) else target, item)
        for target, item in zip(targets, values)
    ]


@syntax(ast.Slice)
def _slice(tracer: Tracer, node: ast.Slice) -> Value:
    return Slice(
        *tracer.in_order(part and tracer.visit(part) for part in (node.lower, node.upper, node.step))
    )


@syntax(ast.Subscript)
def _subscript(tracer: Tracer, node: ast.Subscript) -> Value:
    container, index = tracer.pair(tracer.visit(node.value), index_of(node))
    if not isinstance(node.value, ast.Name) and not isinstance(container, Special):
        container = tracer.evaluated(container)
    if isinstance(item := get_item(tracer, container, index), aliases.Iterating):
        raise CompileError(
            "this item is an iterator, which Python would find empty if it were read twice",
            "Make it a tuple with tuple(...).",
        )
    return item


def index_of(node: ast.Subscript) -> ast.expr:
    # A list would become a tuple, which means one index for each axis.
    if isinstance(node.slice, (ast.List, ast.ListComp)):
        raise CompileError("a list of indices is not supported in a kernel", "Index one element at a time.")
    return node.slice


def get_item(tracer: Tracer, container: Value, index: Value) -> Value:
    if isinstance(container, Special):
        return container.get_item(tracer, index)
    index = known(index)
    if type(container) is tuple and isinstance(index, int) and -len(container) <= index < len(container):
        return integers.derived(imported(container[index]), [index])
    if isinstance(container, dict):
        if not is_plain(index) or index not in tuple(container):
            raise CompileError(
                f"this dict has no key {describe(index)}", "A key must be known at compile time."
            )
        return imported(container[index])
    if isinstance(container, tuple) and (tiles := elementwise_in(index)):
        return tiles[0].map(tracer, partial(get_item, tracer, container), index)
    if isinstance(container, Table) and isinstance(index, tuple):
        for position in index:
            if isinstance(position, Slice):
                raise CompileError(
                    "a constant array takes a slice only as its sole index",
                    "Index one axis at a time, as in table[i][a:b].",
                )
            container = get_item(tracer, container, position)
        return container
    is_vector = isinstance(container, Expression) and container.type.lanes > 1
    if not is_vector and not isinstance(container, tuple | range | str):
        remedy = (
            "Pass it to the kernel as an argument."
            if hasattr(container, "__dlpack__")
            else "Index an array, a tuple or a vector."
        )
        raise CompileError(f"{describe(container)} cannot be indexed", remedy)
    if isinstance(index, Slice):
        bounds = [None if part is None else constant_integer(part, "a slice bound") for part in index.bounds]
        if bounds[2] == 0:
            raise CompileError(
                "the step of a slice cannot be zero", "Leave the step out, or use one that is not 0."
            )
        if is_vector:
            return pick_lanes(container, list(range(container.type.lanes))[slice(*bounds)])
        selected = container[slice(*bounds)]
        return Table(selected) if isinstance(container, Table) else selected
    if isinstance(index, int):
        length = _length(tracer, container)
        if not -length <= index < length:
            problem = f"index {index} is out of range for a length of {length}"
            if not isinstance(index, KnownInt) or not length:
                raise CompileError(problem, "Check the index against len().")
            tracer.fault(problem)
        if is_vector:
            return build.swizzle(container, index % length)
        return integers.derived(imported(container[index % length]), [index])
    if isinstance(index, Expression) and index.type.is_bool and index.type.lanes == 1:
        index = convert(index, tracer.index)
    position = integer(tracer, index, "an index")
    refuse_overloads(container, "getitem", "iter")
    elements = items(tracer, container)
    table = table_of(tracer, elements)
    return table.get_item(tracer, position) if table else _select(tracer, elements, position)


def pick_lanes(vector: Expression, lanes: list[int]) -> Expression:
    if len(lanes) not in (1, 2, 3, 4, 8):
        raise CompileError(
            f"a vector has 2, 3, 4 or 8 lanes, not {len(lanes)}", "Pick that many lanes, or use a tuple."
        )
    return build.swizzle(vector, *lanes)


def lanes_named(vector: Expression, name: str) -> list[int]:
    if not name or not set(name) <= set(LANE_NAMES[: vector.type.lanes]) or vector.type.lanes == 1:
        raise CompileError(
            f"{vector.type} has no attribute {name!r}",
            "A number has .dtype and .astype, and a vector also lanes such as .x. Use a function for the rest.",
        )
    return [LANE_NAMES.index(letter) for letter in name]


def run_time_position(tracer: Tracer, index: Expression, length: int, what: str) -> Expression:
    checked = Bounded(
        index.type, (index, build.constant(length, index.type)), what, wraps=True, span=tracer.span
    )
    return tracer.temporary("position", checked)


def _select(tracer: Tracer, elements: tuple[Value, ...], index: Expression) -> Value:
    """Indexes run-time values with a run-time index."""
    if not elements:
        raise CompileError("an empty tuple cannot be indexed", "Test its length first, which is a constant.")
    position = run_time_position(tracer, index, len(elements), "a tuple or vector")

    def among(options: tuple[Value, ...]) -> Value:
        first, *others = options = tuple(made_alike(options))
        is_one_kind = all(type(option) is type(first) for option in others)
        if all(isinstance(option, tuple) and len(option) == len(first) for option in options):
            fields = [among(tuple(map(imported, column))) for column in zip(*options)]
            return with_parts(first, fields) if is_one_kind and hasattr(first, "_fields") else tuple(fields)
        if is_one_kind and isinstance(first, Bundle):
            return with_parts(first, [among(column) for column in zip(*map(parts, options))])
        if not all(map(is_number, options)):
            if all(identical(first, option) for option in others):
                return first
            if not all(isinstance(option, ArrayView | ArrayLike | TensorView) for option in options):
                raise CompileError(
                    "a run-time index needs a tuple of numbers, of arrays, or of tuples of one length",
                    "Use pk.unroll.",
                )
            from pykern.frontend.choices import Choice

            return Choice(position, options)
        common = chosen_type(tracer, options)
        result = options[-1]
        for number in reversed(range(len(options) - 1)):
            result = choose(build.apply("eq", position, number), options[number], result, common)
        return tracer.marked(convert(result, common), chosen_mark(tracer, options, common))

    return among(elements)


def table_of(tracer: Tracer, elements: tuple[Value, ...]) -> Special | None:
    """Memory that holds `elements`, if they are a rectangular nest of scalar constants."""
    shape, flat = [len(elements)], list(elements)
    while flat and all(isinstance(row, tuple) and len(row) == len(flat[0]) for row in flat):
        shape.append(len(flat[0]))
        flat = [imported(item) for row in flat for item in row]
    if is_complex := any(isinstance(item, Bundle) for item in flat):
        from pykern.frontend.complex_arrays import ComplexView
        from pykern.frontend.complex_numbers import Complex

        numbers = made_alike(flat)
        if not all(isinstance(number, Complex) for number in numbers):
            return None
        shape, flat = [*shape, 2], [part for number in numbers for part in (number.real, number.imag)]
    if not flat or not all(is_literal(known(item)) for item in flat):
        return None
    type = chosen_type(tracer, flat)
    values = tuple(item.value if isinstance(item, Constant) else item for item in flat)
    mark = chosen_mark(tracer, flat, type) if type is uint64 else None
    key = type, tuple(shape), key_of(values), mark
    if key not in tracer.tables:
        sizes = tuple(build.constant(size, tracer.index) for size in shape)
        rounded = tuple(build.constant(value, type).value for value in values)
        tracer.tables[key] = Buffer("table", type, "table", sizes, values=rounded, span=tracer.span)
    view = ArrayView(tracer.marked(tracer.tables[key], mark), ())
    return ComplexView(view) if is_complex else view
