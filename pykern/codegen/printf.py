"""A lowered `Print` in terms of C's `printf`."""

from __future__ import annotations

from pykern.ir import build
from pykern.ir.nodes import Expression, Print
from pykern.ir.types import int32


def arguments(statement: Print, long: str) -> tuple[bytes, list[Expression]]:
    """The pattern, and its arguments. `long` marks a 64-bit integer's field.

    An integer has at least 32 bits, so a byte is the `Load` at whose address a string starts.
    """
    texts = [text.replace("%", "%%").replace("\0", "") for text in statement.texts]
    pattern, passed = texts[0], []
    for value, field, text in zip(statement.operands, statement.formats, texts[1:]):
        if field != "s" and value.type.bits < 32:
            value = build.cast(value, int32)
        if field == "d":
            field = long * (value.type.bits == 64) + "du"[not value.type.is_signed]
        passed.append(value)
        pattern += f"%{field}{text}"
    return pattern.encode(errors="replace"), passed
