"""`print` and f-strings."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.elementwise import Elementwise, elementwise_in
from pykern.frontend.operators import require_short
from pykern.frontend.tracer import Tracer, implements, syntax
from pykern.frontend.values import (
    Bundle,
    Record,
    Value,
    as_vector,
    describe,
    imported,
    is_number,
)
from pykern.ir import build, formats
from pykern.ir.nodes import Expression, Print
from pykern.ir.types import Type, float32

_CONVERSIONS = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


@syntax(ast.JoinedStr)
def _formatted_string(tracer: Tracer, node: ast.JoinedStr) -> Value:
    def piece(part: ast.expr) -> Value:
        if not isinstance(part, ast.FormattedValue):
            return tracer.visit(part)
        value = as_vector(tracer.visit(part.value))
        specification = tracer.visit(part.format_spec) if part.format_spec else ""
        if type(specification) is not str:
            raise CompileError(
                "a format specification must be known at compile time", "Use a pk.Const argument."
            )
        if type(value) in (bool, int, float, str) or value is None:
            convert = _CONVERSIONS.get(part.conversion)
            return _constant_text(convert(value) if convert else value, specification)
        if not specification:
            return value
        if _is_complex(value) and part.conversion not in _CONVERSIONS:
            return _complex_text(tracer, value, specification)
        number = value.element if isinstance(value, Elementwise) else value
        if not isinstance(number, Expression) or part.conversion in _CONVERSIONS:
            raise CompileError(
                f"{describe(value)} takes no format specification here",
                "Format a number, without !r, !s or !a.",
            )
        formats.parse(specification, number.type.scalar)
        return Field(value, specification)

    pieces = tracer.in_order(map(piece, node.values))
    if any(type(item) is not str for item in pieces):
        return Text(tuple(pieces))
    require_short(sum(map(len, pieces)))
    return "".join(pieces)


def _constant_text(value: Value, specification: str) -> str:
    for digits in re.findall(r"\d+", specification):
        require_short(int(digits[:20]))
    try:
        return format(value, specification)
    except (TypeError, ValueError, OverflowError) as error:
        raise CompileError(
            f"cannot format {describe(value)} with {specification!r}: {error}",
            "Use a specification that Python takes for this type, such as .3f or d.",
        ) from None


@dataclass(eq=False)
class Field(Record):
    """A run-time number or vector in an f-string, with its format specification."""

    value: Expression
    specification: str


@dataclass(eq=False)
class Text(Record):
    """An f-string that only `print` can finish."""

    pieces: tuple[Value, ...]
    description = "an f-string of more than constant numbers and strings"


def _is_complex(value: Value) -> bool:
    if not isinstance(value, Bundle):
        return False
    from pykern.frontend.complex_numbers import Complex

    return isinstance(value, Complex)


def _complex_text(tracer: Tracer, number: Value, specification: str) -> Text:
    from pykern.frontend.complex_numbers import parts_of

    found = re.fullmatch(r"[-+ ]?((?:\.\d+)?[eEfFgG]|)", specification)
    if not found or (specification and not found[1]):
        raise CompileError(
            f"a kernel cannot print a complex number with the format {specification!r}",
            "Use [sign][.precision] with e, f or g, or format .real and .imag.",
        )
    real, imag = parts_of(tracer, number)
    formats.parse(specification, real.type)
    return Text((Field(real, specification), Field(imag, f"+{found[1]}"), "j"))


def _member(label: str, item: Value) -> Text:
    """How a tuple shows one of its items."""
    if isinstance(item, Text):
        return Text((label, "'", item, "'"))
    return Text((label, repr(item) if type(item) is str else imported(item)))


@implements(print)
def _print(tracer: Tracer, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = False) -> None:
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise CompileError("sep and end must be constant strings", "Use a literal or a global.")
    if tiles := elementwise_in(values):
        return tiles[0].print(tracer, lambda elements: _print(tracer, *elements, sep=sep, end=end), values)
    texts, fields = [""], list[Field]()

    def add(items: Any, separator: str) -> None:
        for position, value in enumerate(map(as_vector, items)):
            texts[-1] += separator * bool(position)
            if isinstance(value, Text):
                add(value.pieces, "")
            elif isinstance(value, tuple):
                labels = [f"{name}=" for name in getattr(value, "_fields", ())]
                texts[-1] += f"{type(value).__name__}(" if labels else "("
                add(map(_member, labels or [""] * len(value), value), ", ")
                texts[-1] += ",)" if len(value) == 1 and not labels else ")"
            elif _is_complex(value):
                add(["(", _complex_text(tracer, value, ""), ")"], "")
            elif isinstance(value, Expression):
                add([Field(value, "")], "")
            elif isinstance(value, Field) and value.value.type.lanes > 1:
                lanes = build.lanes_of(tracer.cheap("printed", value.value))
                add([tuple(Field(lane, value.specification) for lane in lanes)], "")
            elif isinstance(value, Field):
                number = value.value
                wide = build.cast(number, float32) if number.type.is_encoded else number
                fields.append(Field(wide, value.specification))
                texts.append("")
            elif is_number(value) or value is None or isinstance(value, str | Type):
                texts[-1] += str(value)
            else:
                raise CompileError(f"cannot print {describe(value)}", "Print numbers, vectors and strings.")

    add(values, sep)
    texts[-1] += end
    operands = tuple(field.value for field in fields)
    tracer.emit(Print(operands, tuple(texts), tuple(field.specification for field in fields)))
