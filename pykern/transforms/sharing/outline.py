"""A copy of a kernel in SSA form, cut down to what decides where some accesses go, for the ownership proof."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from pykern.ir import build, walk
from pykern.ir.analysis.ownership import Access, Ownership
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Barrier,
    Block,
    Buffer,
    Definition,
    Expression,
    For,
    If,
    Jump,
    Kernel,
    Store,
    While,
)
from pykern.transforms.dead_code import remove_dead_code
from pykern.transforms.ssa import copy_in_ssa


def prove_ownership(
    kernel: Kernel, accesses: dict[Buffer, list[Access]], axes: Collection[int], is_batched: bool
) -> dict[Buffer, Expression | None]:
    """`Ownership.proviso` for each array. The kernel has no regions, and is left as it is."""
    copies = {access: _bare(access) for own in accesses.values() for access in own}
    outline = copy_in_ssa(replace(kernel, body=_outline(kernel.body, copies)))
    remove_dead_code(outline)
    ownership = Ownership(outline, copies.values(), axes, is_batched)
    return {buffer: ownership.proviso([copies[access] for access in own]) for buffer, own in accesses.items()}


def _bare(access: Access) -> Access:
    copy = walk.copied(access)
    copy.operands = (
        *access.operands[: len(access.buffer.shape)],
        build.constant(0, access.operands[-1].type),
    )
    return copy


def _outline(block: Block, copies: dict[Access, Access]) -> Block:
    result: Block = []
    for statement in block:
        if statement in copies:
            result.append(copies[statement])  # type: ignore[index]
        elif isinstance(statement, If):
            result.append(If(statement.operands, *(_outline(arm, copies) for arm in statement.blocks)))
        elif isinstance(statement, For | While):
            result.append(replace(statement, body=_outline(statement.body, copies)))
        elif isinstance(statement, Assign | Jump | Barrier):
            result.append(walk.copied(statement))
        elif isinstance(statement, Store) and statement.buffer.space == "private":
            result.append(walk.copied(statement))  # it decides whether a later load is the same for the group
        elif isinstance(statement, Definition):
            # Like an atomic's result, this may be anything for any item.
            result.append(Atomic((build.FALSE,), statement.target, "exchange", _NOWHERE))
    return result


_NOWHERE = Buffer("nowhere", build.FALSE.type, "global", ())
