"""`print` and f-strings."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.operators import require_short
from pykern.frontend.tracer import Tracer, implements, syntax
from pykern.frontend.values import Record, Value, describe, imported, is_number
from pykern.ir.nodes import Expression, Print
from pykern.ir.types import Type


@syntax(ast.JoinedStr)
def _formatted_string(tracer: Tracer, node: ast.JoinedStr) -> Value:
    fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
    if any(field.format_spec for field in fields):
        raise CompileError(
            "an f-string in a kernel takes no format specification", "Remove what follows the colon."
        )

    def piece(part: ast.expr) -> Value:
        if not isinstance(part, ast.FormattedValue):
            return tracer.visit(part)
        value = tracer.visit(part.value)
        if not (type(value) in (bool, int, float, str) or value is None):
            return value
        return {ord("r"): repr, ord("a"): ascii}.get(part.conversion, str)(value)

    pieces = tracer.in_order(map(piece, node.values))
    if any(type(item) is not str for item in pieces):
        return Text(tuple(pieces))
    require_short(sum(map(len, pieces)))
    return "".join(pieces)


@dataclass(eq=False)
class Text(Record):
    """An f-string that only `print` can finish."""

    pieces: tuple[Value, ...]
    description = "an f-string of more than constant numbers and strings"


@implements(print)
def _print(tracer: Tracer, *values: Value, sep: Value = " ", end: Value = "\n", flush: Value = False) -> None:
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise CompileError("sep and end must be constant strings")
    texts, operands = [""], []

    def add(items: Any, separator: str) -> None:
        for position, value in enumerate(items):
            texts[-1] += separator * bool(position)
            if isinstance(value, Text):
                add(value.pieces, "")
            elif isinstance(value, tuple):
                texts[-1] += "("
                add([repr(item) if type(item) is str else imported(item) for item in value], ", ")
                texts[-1] += ",)" if len(value) == 1 else ")"
            elif isinstance(value, Expression):
                operands.append(value)
                texts.append("")
            elif is_number(value) or value is None or isinstance(value, str | Type):
                texts[-1] += str(value)
            else:
                raise CompileError(f"cannot print {describe(value)}", "Print numbers, vectors and strings.")

    add(values, sep)
    texts[-1] += end
    tracer.emit(Print(tuple(operands), tuple(texts)))
