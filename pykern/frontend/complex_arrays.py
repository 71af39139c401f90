"""Arrays of complex numbers: arrays of floats with a further axis of length 2."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from pykern.frontend import operators
from pykern.frontend.arrays import ArrayView, Slice
from pykern.frontend.complex_numbers import Complex, converted, dtype_of, lifted
from pykern.frontend.elements import Elements, Updater
from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Value, map_expressions
from pykern.ir import build
from pykern.ir.nodes import Load, Store

_WHOLE = Slice(None, None, None)


@dataclass(eq=False)
class ComplexView(Elements):
    description = "a complex array"
    remedy = "Index it to get an element, or take its .real or .imag. To add to an element, use +=."
    holds_numbers = True

    def attribute(self, tracer: Tracer, name: str) -> Value:
        if name in ("real", "imag"):
            return self.view.part(tracer, (*[_WHOLE] * len(self.shape), int(name == "imag")))
        return dtype_of(self.view.buffer.element) if name == "dtype" else super().attribute(tracer, name)

    def part(self, tracer: Tracer, index: Value) -> Value:
        return self.attribute(tracer, index) if isinstance(index, str) else super().part(tracer, index)

    def element(self, tracer: Tracer) -> Value:
        buffer = self.view.buffer
        if not buffer.source:
            return self.unread_element(tracer)
        # Every library aligns complex numbers on a GPU to their size, so one instruction moves both parts.
        indices = *self.view.leading, build.constant(0, tracer.index)
        pair = Load(buffer.element.with_lanes(2), indices, buffer, aligned=True, span=tracer.span)
        return Complex(*build.lanes_of(tracer.temporary("pair", pair)))

    def unread_element(self, tracer: Tracer) -> Value:
        view = map_expressions(self.view, partial(tracer.cheap, "index"))
        return Complex(view.get_item(tracer, 0), view.get_item(tracer, 1))

    def store(self, tracer: Tracer, value: Value) -> None:
        buffer = self.view.buffer
        number = converted(lifted(value), buffer.element)
        if not buffer.source:
            # Either part may be computed from the other's old value.
            view, number = map_expressions((self.view, number), partial(tracer.temporary, "stored"))
            view.set_item(tracer, 0, number.real)
            view.set_item(tracer, 1, number.imag)
            return
        indices = self.view.element(tracer, 0)[0]
        tracer.emit(Store((*indices, build.vector([number.real, number.imag])), buffer, aligned=True))

    def update_element(self, tracer: Tracer, name: str, value: Value, update: Updater) -> None:
        if name not in ("add", "sub"):
            self.store(tracer, operators.binary(tracer, name, self.element(tracer), value))
            return
        view, share = map_expressions((self.view, lifted(value)), partial(tracer.temporary, "share"))
        update(tracer, name, view.part(tracer, 0), share.real)
        update(tracer, name, view.part(tracer, 1), share.imag)


def complex_view(tracer: Tracer, pairs: ArrayView) -> ComplexView:
    buffer = pairs.buffer
    buffer.shape = (*buffer.shape[:-1], build.constant(2, tracer.index))
    return ComplexView(replace(pairs))
