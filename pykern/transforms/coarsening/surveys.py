"""Spares a large array's counters their checks: an atomic whose old value is used takes a third longer.

The kernel is launched twice. The first launch only looks at the arrays, and raises a flag in the fault record if an
element is in the outer half of its range. Unless the flag is up, the second has too few shares to overflow one.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from pykern.ir import build
from pykern.ir.build import apply
from pykern.ir.faults import CROWDED, RECORD
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Expression,
    If,
    Load,
    Return,
    RolledFor,
    Store,
    Variable,
    WorkItem,
)
from pykern.ir.types import int32, uint32
from pykern.transforms.coarsening.tallies import Tally

_FLAG = build.constant(CROWDED, int32)


def survey(tallies: list[Tally], sizes: Iterable[Expression], share: Expression, is_safe: Variable) -> Block:
    """What the kernel starts with. In the first launch `share` is minus the number of threads."""
    look: Block = []
    most_items = int32.maximum
    for tally in tallies:
        buffer = tally.additions[0].atomic.buffer
        look.append(_look(buffer, apply("neg", share, exact=True)))
        most_items = min(most_items, tally.most_items)
    is_few = apply("le", reduce(build.multiply, sizes), most_items)
    is_roomy = apply("eq", Load(uint32, (_FLAG,), RECORD), 0)
    return [
        If((apply("lt", share, 0),), [*look, Return(())], []),
        Assign((apply("logical_and", is_few, is_roomy),), is_safe),
    ]


def _look(buffer: Buffer, threads: Expression) -> RolledFor:
    type, at, element = buffer.element, build.variable("at", int32), build.variable("element", buffer.element)
    size = reduce(build.multiply, [build.cast(length, int32) for length in buffer.shape])
    index = build.add(build.cast(buffer.offset, int32), at) if buffer.offset else at
    is_far = apply("gt", element, type.maximum // 2)
    if type.is_signed:
        is_far = apply("logical_or", is_far, apply("lt", element, type.minimum // 2))
    body: Block = [
        Assign((Load(type, (index,), buffer),), element),
        If((is_far,), [Store((_FLAG, build.constant(1, uint32)), RECORD)], []),
    ]
    return RolledFor((WorkItem(int32, (), "global_id", 0), size, threads), at, body)
