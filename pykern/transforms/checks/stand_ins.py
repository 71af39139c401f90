"""Guards the accesses that a work item may reach with a stand-in for an integer that did not fit.

An item that goes on after such a fault has the nearest value that fits. What was proved of the true one, such as
that `x + x - x - x` is 0, then no longer keeps an index in range.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from pykern.ir import build, walk
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.nodes import (
    Block,
    Expression,
    Feed,
    If,
    Load,
    MatrixInstruction,
    Operation,
    Statement,
    Store,
    TensorRead,
)
from pykern.ir.operations import LAZY


def guard_accesses(body: Block, stand_ins: Collection[Expression]) -> None:
    """Each guard tests the indices alone, so a value that was the same for a whole group stays so."""
    dependence = Dependence(body, stand_ins.__contains__, lambda _: None)
    doubtful = {*stand_ins, *dependence.variables}

    def is_doubtful(values: Iterable[Expression]) -> bool:
        return not doubtful.isdisjoint(walk.subexpressions(values))

    def guarded(statement: Statement) -> Statement:
        if isinstance(statement, Feed | MatrixInstruction):
            return statement
        is_led = statement in dependence.divergence or is_doubtful(
            part.operands[0]
            for part in walk.only(walk.parts(statement), Operation)
            if part.name in LAZY and any(map(walk.reads_memory, part.operands[1:]))
        )

        def read(part: Expression) -> Expression:
            if isinstance(part, Load | TensorRead) and (is_led or is_doubtful(part.operands)):
                return build.choose(_is_inside(part, part.type.lanes), part, 0)
            return part

        statement.operands = tuple([walk.transform(operand, read) for operand in statement.operands])
        # Such an item stores nothing in shared memory anyway.
        if isinstance(statement, Store) and statement.buffer.space == "private":
            *indices, value = statement.operands
            if is_led or is_doubtful(indices):
                return If((_is_inside(statement, value.type.lanes),), [statement], [], span=statement.span)
        return statement

    for block in list(walk.blocks(body)):
        block[:] = map(guarded, block)


def _is_inside(access: Load | Store | TensorRead, lanes: int) -> Expression:
    if isinstance(access, TensorRead):
        free = access.omitted + "xyz" * bool(access.border)
        axes = [(at, access.tensor.sizes[axis], 1) for at, axis in enumerate("xysbz") if axis not in free]
    else:
        shape, width = access.buffer.shape, max(lanes // access.buffer.element.lanes, 1)
        axes = [(at, length, width if at == len(shape) - 1 else 1) for at, length in enumerate(shape)]
    tests: list[Expression] = []
    for at, length, width in axes:
        index = access.operands[at]
        tests += build.apply("ge", index, 0), build.apply("le", index, build.subtract(length, width))
    return build.all_of(tests)
