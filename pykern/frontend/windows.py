"""The part of one axis that a slice selects."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial

from pykern.frontend.conversions import integer
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Record, Value
from pykern.ir import build, walk
from pykern.ir.nodes import Bounded, Constant, Expression, Operation
from pykern.ir.types import Type, holds

Bounds = tuple[Value, Value, Value]


@dataclass(eq=False)
class Window(Record):
    """`count` positions from `start`. A `step` of None is 1, and stays so where a loop carries the rest."""

    start: Expression
    step: Expression | None
    count: Expression | None
    # For a short slice: the vector that it serves as, and where that lies, which may count from the end. Unless
    # the slice is kept as a view, it has no `count`, and its `start` is that place.
    vector: Type | None = None
    place: Expression | None = None
    description = "a slice"

    @property
    def size(self) -> Expression:
        if self.count:
            return self.count
        assert self.vector
        return build.constant(self.vector.lanes, self.start.type)

    def plain(self) -> Window:
        """For where a short slice meets one of another length."""
        return Window(self.start, self.step, self.count) if self.count else self

    def at(self, position: Expression) -> Expression:
        """The index along the whole axis, for a `position` that is in range and not negative."""
        return build.apply(
            "add", self.start, build.apply("mul", position, self.step) if self.step else position
        )

    def index(self, tracer: Tracer, index: Expression, what: str, width: int = 1) -> Expression:
        """The same for Python's `index`, at which `width` elements must lie."""
        size = self.size
        if (
            isinstance(index, Constant)
            and isinstance(size, Constant)
            and -size.value <= index.value < size.value
        ):
            return self.at(build.constant(index.value % size.value, index.type))
        return self.at(Bounded(index.type, (index, size), what, True, width, span=tracer.span))

    def within(self, outer: Window) -> Window:
        """This window on `outer`, as one on the whole axis."""
        step = self.step or outer.step
        if self.step and outer.step:
            step = build.apply("mul", self.step, outer.step)
        return Window(outer.at(self.start), step, self.count)


def window(tracer: Tracer, bounds: Bounds, size: Expression) -> Window:
    """Python's `slice.indices`."""
    given = [None if bound is None else integer(tracer, bound, "a slice bound") for bound in bounds]
    type, named = size.type, partial(tracer.cheap, "bound")
    first, last, step = (bound and named(bound) for bound in given)
    step, count = step or build.constant(1, type), named(size)
    tracer.require(build.apply("ne", step, 0), "the step of a slice cannot be zero")
    descends = build.apply("lt", step, 0)
    low = build.choose(descends, -1, build.constant(0, type))
    high = named(build.add(count, low))

    def clamped(bound: Expression) -> Expression:
        from_end = build.apply("max", build.apply("add", bound, count), low)
        return build.choose(build.apply("lt", bound, 0), from_end, build.apply("min", bound, high))

    start = named(clamped(first) if first else build.choose(descends, high, low))
    stop = named(clamped(last) if last else build.choose(descends, low, high))
    length = build.choose(descends, build.subtract(start, stop), build.subtract(stop, start))
    if not (isinstance(step, Constant) and abs(step.value) == 1):
        length = build.add(build.apply("floordiv", build.subtract(length, 1), build.apply("abs", step)), 1)
    return Window(start, None if build.is_constant(step, 1) else step, named(build.apply("max", length, 0)))


def short_slice(tracer: Tracer, bounds: Bounds, size: int | None) -> tuple[Expression, int] | None:
    """The start and the length of a slice whose length is plainly 2 or 4, unless it plainly runs off an end."""
    if bounds[1] is None or bounds[2] is not None:
        return None
    start = integer(tracer, 0 if bounds[0] is None else bounds[0], "a slice bound")
    difference: Counter[object] = Counter()
    _add_terms(difference, integer(tracer, bounds[1], "a slice bound"), 1)
    _add_terms(difference, start, -1)
    lanes = difference.pop(None, 0)
    if lanes not in (2, 4) or any(difference.values()):
        return None
    if isinstance(start, Constant):
        is_cut = size is not None and not -size <= start.value <= size - lanes
        if is_cut or -lanes <= start.value < 0:
            return None
    return start, lanes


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
