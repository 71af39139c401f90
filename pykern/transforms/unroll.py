"""Unrolling: repeats short constant loops whose counter indexes a private array, so it can live in registers.

`pk.unroll` never gets this far: the front end repeats those bodies itself, as their types may differ.
"""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.analysis.definitions import Definitions, constant_range
from pykern.ir.nodes import Assign, Block, Break, Continue, Expression, Feed, For, Kernel, Load, Store
from pykern.transforms.ssa import into_ssa

_MAX_TRIPS = 64
_MAX_STATEMENTS = 1024


def unroll(kernel: Kernel) -> None:
    if _unroll(kernel.body):
        into_ssa(kernel)


def _unroll(block: Block) -> bool:
    result: Block = []
    has_changed = False
    for statement in block:
        for inner in statement.blocks:
            has_changed |= _unroll(inner)
        if (
            isinstance(statement, For)
            and (values := constant_range(statement))
            and _is_worthwhile(statement, values)
        ):
            has_changed = True
            for value in values:
                counter = build.constant(value, statement.target.type)
                result += [
                    Assign((counter,), statement.target, span=statement.span),
                    *walk.clone(statement.body),
                ]
        else:
            result.append(statement)
    block[:] = result
    return has_changed


def _is_worthwhile(loop: For, values: range) -> bool:
    body = walk.statements(loop.body)
    if (
        values[_MAX_TRIPS:]
        or len(values) * sum(not isinstance(item, Feed) for item in body) > _MAX_STATEMENTS
    ):
        return False
    if walk.only(body, Break, Continue):
        return False
    indices: list[Expression] = []
    accesses: list[Load | Store] = walk.only(walk.everything(loop.body), Load, Store)
    for access in accesses:
        if access.buffer.space == "private":
            indices += access.operands[: len(access.buffer.shape)]
    return bool(indices) and loop.target in Definitions(loop.body).behind(walk.variables_in(indices))
