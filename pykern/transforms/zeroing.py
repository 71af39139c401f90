"""Replaces each `Clear` by stores of zero, or by nothing where whatever is read has been written first."""

from __future__ import annotations

import math
from collections.abc import Collection

from pykern.errors import CompileError
from pykern.ir import build, walk
from pykern.ir.analysis.initialised import read_unwritten
from pykern.ir.analysis.uniformity import within_group
from pykern.ir.nodes import (
    Barrier,
    Block,
    Buffer,
    Clear,
    Constant,
    Expression,
    For,
    Jump,
    Kernel,
    Statement,
    Store,
    While,
)


def zero_private_arrays(kernel: Kernel) -> None:
    if not (buffers := _cleared(kernel.body, "private")):
        return
    needed = read_unwritten(kernel, buffers, None)
    for block in walk.blocks(kernel.body):
        block[:] = [
            _zeros(kernel, statement.buffer, (1, 1, 1)) if isinstance(statement, Clear) else statement
            for statement in block
            if not isinstance(statement, Clear) or statement.buffer in needed
        ]


def zero_local_arrays(kernel: Kernel) -> None:
    """The whole group must take part, so this is done where the kernel, or the loop round the array, starts."""
    assert kernel.group
    needed = read_unwritten(kernel, _cleared(kernel.body, "local"), kernel.group)
    loops: list[For | While] = walk.only(walk.statements(kernel.body), For, While)
    renewing = [loop for loop in loops if _cleared(loop.body, "local")]
    divergence = within_group(kernel).divergence if renewing else {}
    for loop in reversed(renewing):
        buffers = _take_clears(loop.body)
        zeroed = [buffer for buffer in buffers if buffer in needed]
        if not (loop.body and loop.body[0] in divergence):
            # Every trip's array lies in the same memory, with which the group must first have finished.
            waits = [_barrier(loop)] if buffers and _is_in_use(kernel, loop, buffers) else []
            loop.body[:0] = waits + _group_zeros(kernel, zeroed)
        elif zeroed:
            raise CompileError(
                f"the whole group must zero {zeroed[0].name!r}, and only some work items may run this loop's body",
                "Make the array before the loop, or use pk.private_array.",
                zeroed[0].span,
            )
    kernel.body[:0] = _group_zeros(kernel, [item for item in _take_clears(kernel.body) if item in needed])


def _cleared(block: Block, space: str) -> set[Buffer]:
    return {clear.buffer for clear in walk.only(walk.statements(block), Clear) if clear.buffer.space == space}


def _take_clears(body: Block) -> list[Buffer]:
    clears = [clear for clear in walk.only(walk.statements(body), Clear) if clear.buffer.space == "local"]
    for block in walk.blocks(body):
        block[:] = [statement for statement in block if statement not in clears]
    return list(dict.fromkeys(clear.buffer for clear in clears))


def _is_in_use(kernel: Kernel, loop: For | While, buffers: Collection[Buffer]) -> bool:
    """Whether a trip may start with no barrier since the last access to one of `buffers`."""
    last = max((at for at, item in enumerate(loop.body) if isinstance(item, Barrier)), default=-1)
    if last < 0 or walk.only(walk.statements(loop.body), Jump):
        return True
    fenced = set(walk.statements(loop.body[: last + 1]))
    others: Block = [item for item in walk.statements(kernel.body) if item not in fenced]
    return any(
        getattr(node, "buffer", None) in buffers for item in others for node in (item, *walk.parts(item))
    )


def _barrier(cause: Statement) -> Barrier:
    return Barrier((), fences_global=False, span=cause.span)


def _group_zeros(kernel: Kernel, buffers: list[Buffer]) -> Block:
    assert kernel.group
    block = [_zeros(kernel, buffer, kernel.group) for buffer in buffers]
    return [*block, _barrier(block[-1])] if block else []


def _zeros(kernel: Kernel, buffer: Buffer, group: tuple[int, int, int]) -> Statement:
    """A loop in which the items of `group` take turns at the elements."""
    index, count = kernel.index, math.prod(group)
    first = build.linear_local_id(group, index) if count > 1 else build.constant(0, index)
    counter = build.variable("element", index)
    rest: Expression = counter
    indices: list[Expression] = []
    for size in walk.only(buffer.shape[:0:-1], Constant):
        indices.insert(0, build.apply("remainder", rest, size.value))
        rest = build.apply("quotient", rest, size.value)
    store = Store((rest, *indices, build.constant(0, buffer.element)), buffer, span=buffer.span)
    bounds = first, build.constant(buffer.length, index), build.constant(count, index)
    return For(bounds, counter, [store], span=buffer.span)
