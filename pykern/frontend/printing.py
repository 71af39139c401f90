"""`print` and f-strings."""

from __future__ import annotations

import ast
from typing import Any

from pykern.errors import CompileError
from pykern.frontend.tracer import Tracer, implements, syntax
from pykern.frontend.values import Value, describe, imported, is_number
from pykern.ir.nodes import Expression, Print
from pykern.ir.types import Type


@syntax(ast.JoinedStr)
def _formatted_string(tracer: Tracer, node: ast.JoinedStr) -> Value:
    fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
    if any(field.format_spec for field in fields):
        raise CompileError(
            "an f-string in a kernel takes no format specification", "Remove what follows the colon."
        )
    return Text(
        tracer.in_order(
            tracer.visit(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values
        )
    )


class Text(tuple[Any, ...]):
    """The pieces of an f-string, for `print`."""


@implements(print)
def _print(tracer: Tracer, *values: Value, sep: Value = " ", end: Value = "\n") -> None:
    if not (isinstance(sep, str) and isinstance(end, str)):
        raise CompileError("sep and end must be constant strings")
    texts, operands = [""], []

    def add(items: Any, separator: str) -> None:
        for position, value in enumerate(items):
            texts[-1] += separator * bool(position)
            if isinstance(value, Text):
                add(value, "")
            elif isinstance(value, tuple):
                texts[-1] += "("
                add(map(imported, value), ", ")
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
