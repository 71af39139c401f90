"""What a Python expression can stand for while a kernel is traced.

- An IR `Expression`: a typed number or vector.
- A Python bool, int or float: a literal. The last two have abstract types, which their context fixes.
- A tuple of values. Lists become tuples.
- A `Special`: a tensor, an array, an address and so on.
- Any other Python object: a compile-time constant.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from pykern.errors import CompileError
from pykern.frontend.keys import key_of
from pykern.ir import build
from pykern.ir.nodes import Constant, Expression, Operation, Variable
from pykern.ir.types import BY_DTYPE, Type, scalar_named

Value = Any
# `tracer.Tracer`, which is built on this module. Values only pass it on, and their subclasses name its type.
Tracer = Any

# The longest constant sequence: an unrolled loop, a tuple or a table.
MAX_SEQUENCE = 1 << 16

LITERALS = (int, float)
NUMBERS = (Expression, *LITERALS)


class Special:
    """A value that the front end defines. Each hook refuses unless a subclass says otherwise."""

    description = "this value"
    # What to do where a number was expected, if the usual advice does not apply.
    remedy: str | None = None

    def attribute(self, tracer: Tracer, name: str) -> Value:
        raise refusal(
            name,
            f"{self.description} has no attribute {name!r} inside a kernel",
            self.remedy or "Check the spelling, or work it out on the host and pass it in.",
        )

    def call(self, tracer: Tracer, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise CompileError(
            f"{self.description} cannot be called", "Call a function or a type. To index, use [...]."
        )

    def get_item(self, tracer: Tracer, index: Value) -> Value:
        raise CompileError(
            f"{self.description} cannot be indexed", self.remedy or "Index an array, a tuple or a vector."
        )

    def part(self, tracer: Tracer, index: Value) -> Value:
        """A view of what `index` selects, even if that is one element."""
        raise CompileError(
            f"{self.description} cannot be indexed", self.remedy or "Index an array, a tuple or a vector."
        )

    def set_item(self, tracer: Tracer, index: Value, value: Value) -> None:
        raise CompileError(
            f"{self.description} cannot be assigned by index",
            self.remedy or "Store into an array, or make a new value.",
        )

    def as_vector(self) -> Value:
        """What it is to a function of numbers."""
        return self

    def length(self, tracer: Tracer) -> Value:
        raise CompileError(
            f"{self.description} has no length",
            self.remedy or "Take the length of an array, a tuple or a vector.",
        )

    def items(self, tracer: Tracer) -> tuple[Value, ...]:
        """The elements, where their number is a constant."""
        raise CompileError(
            f"{self.description} is not a sequence of constant length",
            self.remedy or "Use a for loop, or a tuple.",
        )

    def operate(self, tracer: Tracer, name: str, operands: tuple[Value, ...]) -> Value:
        """An operator or maths function, by its name in the IR, with this value among its operands."""
        raise CompileError(
            f"{self.description} does not support this operation", self.remedy or "Apply it to numbers."
        )


@dataclass(eq=False)
class Record(Special):
    """A `Special` made of values. Like a tuple, it is assigned and merged field by field."""

    def alike(self, other: Value) -> Value:
        """`other` as one of its own kind, if it can stand for one where paths meet."""
        return other


@dataclass(eq=False)
class Bundle(Record):
    """A `Record` that is only its fields, so a run-time index chooses among several field by field."""


@dataclass(eq=False)
class ArrayLike(Record):
    """Indexed, measured and looped over as an array is. Assigning an attribute is assigning that key."""

    # Whether it has the methods of an array of numbers, such as `sum`.
    holds_numbers = False

    @property
    def shape(self) -> tuple[Expression, ...]:
        raise NotImplementedError

    def update(self, tracer: Tracer, name: str, value: Value, update: Callable[..., None]) -> None:
        """An augmented assignment to all of it. `update(tracer, name, view, value)` makes one to any view."""
        raise NotImplementedError


@dataclass(eq=False)
class Undecided(ArrayLike):
    """One of several arrays or tensors. Which one is known only at run time."""

    def each(self, tracer: Tracer, action: Callable[[Value], Value]) -> Value:
        """What `action` does and gives for the one that this turns out to be."""
        raise NotImplementedError


@dataclass(eq=False)
class Method(Record):
    """`handler(tracer, owner, ...)`, waiting for its arguments."""

    handler: Callable[..., Value]
    owner: Value
    description = "a method"

    def call(self, tracer: Tracer, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        return tracer.invoke(self.handler, [self.owner, *arguments], keywords)


@dataclass(eq=False)
class Unusable:
    """Bound to a name that has no single meaning here. Only reading the name is an error."""

    reason: str
    remedy: str


class KnownInt(int):
    """An `int` that happens to be known, as a size or the counter of an unrolled loop may be.

    It is not a literal to uint32 and uint64, or their arithmetic would wrap only where the loop is unrolled.
    """

    __slots__ = ()


class ChosenInt(KnownInt):
    """A literal that a constant branch has chosen. Were the branch taken at run time, the other path would give its type."""

    __slots__ = ()


class Table(tuple[Any, ...]):
    """A constant NumPy array: a tuple that also takes `table[i, j]` and refuses tuple arithmetic."""


# The values that have `parts`.
COMPOUNDS = (tuple, Record)
# The commonest values that `imported` leaves alone.
_AS_THEY_ARE = frozenset({int, float, bool, str, tuple, FunctionType, ModuleType, Variable, Operation})
# What numbers of other types become, such as complex ones.
IMPORTERS: dict[type, Callable[[Any], Value]] = {}


def imported(value: Any) -> Value:
    """A Python object as the kernel sees it."""
    if type(value) in _AS_THEY_ARE:
        return value
    if type(value) in IMPORTERS:
        return IMPORTERS[type(value)](value)
    if isinstance(value, np.ndarray):
        if value.size > MAX_SEQUENCE:
            raise CompileError(
                f"a constant array has at most {MAX_SEQUENCE} elements, and this one has {value.size}",
                "Pass it as an argument.",
            )
        return Table(map(imported, value)) if value.ndim else imported(value[()])
    if isinstance(value, (np.float64, np.int64, np.bool_)):
        return value.item()  # what NumPy's arithmetic gives by default, so no type was chosen
    if isinstance(value, np.generic) and value.dtype in BY_DTYPE:
        return build.constant(value.item(), BY_DTYPE[value.dtype])
    if isinstance(value, type) and issubclass(value, np.generic):
        scalar = scalar_named(value.__name__)
        return scalar if scalar and scalar.dtype.type is value else value
    if isinstance(value, np.dtype):
        return BY_DTYPE.get(value, value)
    if isinstance(value, list):
        refuse_overloads(value, "getitem", "len", "contains")
        return tuple(value)
    return value


def refusal(name: str, message: str, remedy: str) -> CompileError:
    """For another library's function or attribute. `remedy` serves unless there is one for that `name`."""
    from pykern.frontend.remedies import in_place_of

    return CompileError(message, in_place_of(name, remedy))


def refuse_overloads(value: Value, *stems: str) -> None:
    """The user's own operator would run outside the kernel, where nothing tracks what it reads."""
    for method in (f"__{stem}__" for stem in stems):
        function = getattr(type(value), method, None)
        # What `dataclass` and `enum` supply depends on the operands alone.
        code = getattr(function, "__code__", None)
        if code and code.co_filename != "<string>" and function.__module__ not in ("enum", "collections"):
            raise CompileError(
                f"{type(value).__name__} defines {method}, and a kernel has no operator overloading",
                "Call a method or a helper function.",
            )


def as_vector(value: Value) -> Value:
    return value.as_vector() if isinstance(value, Special) else value


def is_literal(value: Value) -> bool:
    return isinstance(value, LITERALS)


def is_number(value: Value) -> bool:
    return isinstance(value, NUMBERS)


def known(value: Value) -> Value:
    """A typed scalar constant as a Python number; anything else unchanged."""
    return value.value if isinstance(value, Constant) and value.type.lanes == 1 else value


def constant_integer(value: Value, what: str) -> int:
    value = known(value)
    if not isinstance(value, int):
        raise CompileError(
            f"{what} must be an integer known at compile time, not {describe(value)}",
            "Use a literal, a global or a pk.Const argument.",
        )
    return int(value)


def parts(value: Value) -> tuple[Value, ...] | None:
    """The fields of a tuple or a record."""
    if isinstance(value, Record):
        return tuple([getattr(value, name) for name in value.__dataclass_fields__])
    return value if isinstance(value, tuple) else None


def with_parts(value: Value, fields: list[Value]) -> Value:
    if all(map(operator.is_, fields, parts(value) or ())):
        return value
    # A named tuple's own constructor may do anything with its fields.
    return tuple.__new__(type(value), fields) if isinstance(value, tuple) else type(value)(*fields)


def made_alike(values: Sequence[Value]) -> Sequence[Value]:
    """`values` as they meet: beside a complex number, a real one is complex too."""
    model = next((value for value in values if isinstance(value, Record)), None)
    return [*map(model.alike, values)] if model else values


def map_expressions(value: Value, rule: Callable[[Expression], Value]) -> Value:
    if isinstance(value, Expression):
        return rule(value)
    if not isinstance(value, COMPOUNDS) or isinstance(value, Table):
        return value
    return with_parts(value, [map_expressions(field, rule) for field in parts(value) or ()])


def leaves(value: Value) -> Iterator[Value]:
    fields = parts(value)
    if fields is None:
        yield value
    for field in fields or ():
        yield from leaves(field)


def identical(left: Value, right: Value) -> bool:
    if left is right:
        return True
    if isinstance(left, Constant) and isinstance(right, Constant):
        return left.type is right.type and repr(left.value) == repr(right.value)
    if type(left) is not type(right):
        return False
    if (fields := parts(left)) is not None:
        others = parts(right) or ()
        return len(fields) == len(others) and all(map(identical, fields, others))
    return key_of(left) == key_of(right)


def describe(value: Value) -> str:
    """How an error message refers to `value`."""
    if isinstance(value, Expression):
        return f"{'a constant' if isinstance(value, Constant) else 'a run-time'} {value.type}"
    if isinstance(value, Special):
        return value.description
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if (
        value is None
        or isinstance(value, float | str | enum.Enum)
        or (isinstance(value, int) and abs(value) < 1e30)
    ):
        return repr(value)
    if isinstance(value, Type):
        return f"the type {value}"
    return f"an object of type {type(value).__name__}"
