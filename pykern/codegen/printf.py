"""`print` in terms of C's `printf`."""

from __future__ import annotations

from pykern.ir import build
from pykern.ir.nodes import Expression, Print
from pykern.ir.types import float32, int32


def arguments(statement: Print, long: str) -> tuple[bytes, list[Expression]]:
    """The pattern, and scalars of at least 32 bits for it. `long` marks a 64-bit integer's field."""
    texts = [text.replace("%", "%%").replace("\0", "") for text in statement.texts]
    pattern, scalars = texts[0], []
    for value, text in zip(statement.operands, texts[1:]):
        type = value.type.scalar
        if type.bits < 32:
            type = float32 if type.is_float else int32
        field = "%g" if type.is_float else "%" + long * (type.bits == 64) + "du"[not type.is_signed]
        scalars += [build.cast(lane, type) for lane in build.lanes_of(value)]
        pattern += (field if value.type.lanes == 1 else f"({', '.join([field] * value.type.lanes)})") + text
    return pattern.encode(errors="replace"), scalars
