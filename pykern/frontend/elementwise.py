"""What `print`, `assert` and constant arrays need to know of tiles, whose own modules few kernels load."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from pykern.frontend.tracer import Tracer
from pykern.frontend.values import Record, Table, Value, parts
from pykern.ir.nodes import Expression


@dataclass(eq=False)
class Elementwise(Record):
    """Many numbers, of which `element` stands for each."""

    element: Expression

    @abstractmethod
    def map(self, tracer: Tracer, function: Callable[[Value], Value], value: Value) -> Value:
        """`function` of `value`, which is or holds this and perhaps others like it, for each element."""

    @abstractmethod
    def print(self, tracer: Tracer, function: Callable[[Value], None], value: Value) -> None:
        """As `map`, for a `function` that prints."""


def elementwise_in(value: Value) -> list[Elementwise]:
    if isinstance(value, Elementwise):
        return [value]
    fields = None if isinstance(value, Table) else parts(value)
    return [found for field in fields or () for found in elementwise_in(field)]
