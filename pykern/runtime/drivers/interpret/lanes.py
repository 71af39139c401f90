"""Recognises `array[i].x = value` on a private array.

The IR spells it as a store of the whole vector, whose other lanes are loaded from the same element. That
load must not count as a read of unwritten memory, nor the store as a write of those lanes.
"""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.nodes import Expression, Load, Operation, Store, Swizzle
from pykern.ir.types import bool_


def assigned_lanes(store: Store) -> tuple[Expression, Expression] | None:
    """The value and a mask of the lanes that `store` sets, if it keeps the others."""
    if store.buffer.space != "private" or store.buffer.element.lanes == 1:
        return None
    value = _without_cast(store.operands[1], store)

    def is_old(part: Expression) -> bool:
        part = _without_cast(part, store)
        is_load = isinstance(part, Load) and part.buffer is store.buffer
        return is_load and walk.structure(part.operands[0]) == walk.structure(store.operands[0])

    if not isinstance(value, Operation):
        return None
    if value.name == "where" and is_old(value.operands[2]):
        return value.operands[1], value.operands[0]
    if value.name != "vector" or len(value.operands) == 1:
        return None
    kept = [
        isinstance(part, Swizzle) and part.lanes == (lane,) and is_old(part.operands[0])
        for lane, part in enumerate(value.operands)
    ]
    if not any(kept):
        return None
    parts = [build.constant(0, part.type) if is_kept else part for is_kept, part in zip(kept, value.operands)]
    return build.vector(parts), build.vector([build.constant(not is_kept, bool_) for is_kept in kept])


def _without_cast(value: Expression, store: Store) -> Expression:
    """A half vector is widened while a float goes into one of its lanes, and narrowed again."""
    if store.buffer.element.is_half and isinstance(value, Operation) and value.name == "cast":
        return value.operands[0] if value.type.is_float and value.operands[0].type.is_float else value
    return value
