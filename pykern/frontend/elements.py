"""What arrays of complex numbers and of records share: each is indexed through a plain view with one more axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.arrays import ArrayView
from pykern.frontend.integers import known_int
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import MAX_SEQUENCE, ArrayLike, Value, describe, leaves, map_expressions
from pykern.ir import build
from pykern.ir.nodes import Expression, For, Load

# `update(tracer, name, view, value)` is an augmented assignment to any view.
Updater = Callable[[Tracer, str, Any, Value], None]


@dataclass(eq=False)
class Elements(ArrayLike):
    """With no axes left it stands for one element. Subclasses say what reading and writing that means."""

    # Its last axis lies within an element, and is never indexed.
    view: ArrayView

    @property
    def shape(self) -> tuple[Expression, ...]:
        return self.view.shape[:-1]

    @property
    def name(self) -> str:
        return self.view.name

    def element(self, tracer: Tracer) -> Value:
        raise NotImplementedError

    def unread_element(self, tracer: Tracer) -> Value:
        """`element`, with nothing loaded until it is used."""
        return self.element(tracer)

    def store(self, tracer: Tracer, value: Value) -> None:
        raise NotImplementedError

    def update_element(self, tracer: Tracer, name: str, value: Value, update: Updater) -> None:
        raise CompileError(f"{self.description} has no arithmetic", self.remedy)

    def attribute(self, tracer: Tracer, name: str) -> Value:
        match name:
            case "shape":
                return tuple(map(known_int, self.shape))
            case "ndim":
                return len(self.shape)
            case "size":
                one: Expression = build.constant(1, tracer.index)
                return known_int(reduce(build.multiply, self.shape, one))
        return super().attribute(tracer, name)

    def length(self, tracer: Tracer) -> Value:
        return known_int(self.shape[0]) if self.shape else super().length(tracer)

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        length = self.length(tracer)
        if not isinstance(length, int) or length > MAX_SEQUENCE:
            raise CompileError(
                f"the length of {self.name} is not a constant, so it cannot be unpacked or unrolled",
                "Loop over range(len(array)) and index it.",
            )
        tracer.spend(length)
        whole = map_expressions(self, partial(tracer.temporary, "row"))
        rows = [whole.part(tracer, position) for position in range(length)]
        found = tuple(row if row.shape else row.unread_element(tracer) for row in rows)
        tracer.unread.update(leaf for leaf in leaves(found) if isinstance(leaf, Load))
        return found

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        raise CompileError(f"arithmetic on the whole of {self.description} is not supported", self.remedy)

    def part(self, tracer: Tracer, index: Value) -> Value:
        count = len(index) if isinstance(index, tuple) else 1
        if count > len(self.shape):
            raise CompileError(
                f"{self.name} has {len(self.shape)} axes, and {count} are indexed",
                "Give at most one index for each axis.",
            )
        # The view checks its index, and so does each access through it.
        index = map_expressions(index, partial(tracer.cheap, "index"))
        return replace(self, view=self.view.part(tracer, index))

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        return read(tracer, self.part(tracer, index))

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        write(tracer, self.part(tracer, index), value)

    def update(self, tracer: Tracer, name: str, value: Value, update: Updater) -> None:
        self.for_each(tracer, value, lambda view, value: view.update_element(tracer, name, value, update))

    def for_each(self, tracer: Tracer, value: Value, action: Callable[[Any, Value], None]) -> None:
        """Loops over the elements, and calls `action(view, value)` with a view of each."""
        if not self.shape:
            return action(self, value)
        if isinstance(value, ArrayLike | ArrayView):
            raise CompileError(
                f"{describe(value)} cannot be assigned to the whole of {self.name}",
                "Loop over its elements.",
            )
        whole, value = map_expressions((self, value), partial(tracer.temporary, "filled"))
        length = whole.shape[0]
        counter = build.variable("position", length.type)
        with tracer.nested() as body:
            whole.part(tracer, counter).for_each(tracer, value, action)
        bounds = build.constant(0, length.type), length, build.constant(1, length.type)
        return tracer.emit(For(bounds, counter, body))


def read(tracer: Tracer, view: ArrayView | Elements) -> Value:
    """The element that a view with no axes stands for. Any other view stays one."""
    if view.shape:
        return view
    return view.element(tracer) if isinstance(view, Elements) else view.get_item(tracer, ())


def write(tracer: Tracer, view: ArrayView | Elements, value: Value) -> None:
    if isinstance(view, Elements):
        view.for_each(tracer, value, lambda element, value: element.store(tracer, value))
    else:
        view.set_item(tracer, (), value)
