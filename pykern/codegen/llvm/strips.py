"""Loops in which each work item walks along a row of its own take four elements at a time.

Otherwise a gang would touch a cache line for each item at every step, and rows that lie a power of two apart
would evict each other's lines. The arithmetic stays in its order.

A strip is read ahead of the checks of its last three steps. So those that could guard it are made ahead too.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from pykern.codegen.llvm.arithmetic import may_trap
from pykern.ir import build, walk
from pykern.ir.analysis.strides import Strides
from pykern.ir.nodes import (
    Assign,
    Block,
    Buffer,
    Check,
    Constant,
    Definition,
    Expression,
    For,
    If,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    Variable,
    While,
    WorkItem,
)
from pykern.ir.operations import LAZY

_STRIP = 4
# Larger bodies are not repeated: their time goes on arithmetic.
_MOST_NODES = 120


def in_strips(kernel: Kernel, axis: int) -> Block:
    """The kernel's body, which is left as it is, with such loops rewritten for gangs along `axis`."""
    if not any(isinstance(statement, For) for statement in walk.statements(kernel.body)):
        return kernel.body
    assignments = Counter(each.target for each in walk.only(walk.statements(kernel.body), Definition))
    once = {variable for variable, count in assignments.items() if count == 1}
    return _rewrite(kernel.body, Strides(kernel, axis), once)


def _rewrite(block: Block, strides: Strides, once: set[Variable]) -> Block:
    result: Block = []
    for statement in block:
        if isinstance(statement, For):
            before, loop = _without_invariants(statement, once)
            if rows := _rows(loop, strides):
                result += *before, *_split(loop, rows)
                continue
        if isinstance(statement, If):
            result.append(If(statement.operands, *(_rewrite(arm, strides, once) for arm in statement.blocks)))
        elif isinstance(statement, For | While):
            result.append(dataclasses.replace(statement, body=_rewrite(statement.body, strides, once)))
        else:
            result.append(statement)
    return result


def _without_invariants(loop: For, once: set[Variable]) -> tuple[Block, For]:
    """A check gives its index a name beside the access, even if that is a row which every step shares."""
    if not walk.any_is(loop.body, Check):
        return [], loop
    changing, before = walk.assigned_in([loop]), Block()
    for statement in walk.only(loop.body, Assign):
        if statement.target in once and _can_run_early(statement, changing):
            before.append(statement)
            changing.remove(statement.target)
    return before, dataclasses.replace(loop, body=[each for each in loop.body if each not in before])


def _can_run_early(statement: Statement, changing: set[Variable]) -> bool:
    parts = walk.parts(statement)
    return changing.isdisjoint(parts) and not any(
        isinstance(part, walk.READS) or may_trap(part) for part in parts
    )


def _key(expression: Expression) -> Hashable:
    """Equal for expressions that are written alike."""
    if isinstance(expression, Operation):
        return expression.name, expression.type, *map(_key, expression.operands)
    if isinstance(expression, WorkItem):
        return expression.name, expression.axis
    return repr(expression.value) if isinstance(expression, Constant) else expression


def _rows(loop: For, strides: Strides) -> dict[Buffer, Expression]:
    """Each buffer that the loop touches only at `start + counter`, and on every pass, with that start."""
    parts = walk.expressions(loop.body)
    is_straight = all(isinstance(statement, Assign | Store | Check) for statement in loop.body)
    checks = walk.only(loop.body, Check)
    if (
        not is_straight
        or len(parts) - len(walk.expressions([*checks])) > _MOST_NODES
        or not build.is_constant(loop.operands[2], 1)
        or not loop.target.type.is_signed
        or (checks and _may_guard_late(loop))
    ):
        return {}
    lazy = [part for part in parts if isinstance(part, Operation) and part.name in LAZY]
    skippable = set(walk.subexpressions(arm for part in lazy for arm in part.operands[1:]))
    changing = walk.assigned_in([loop])
    starts: dict[Buffer, list[Expression | None]] = defaultdict(list)
    for access in (*loop.body, *parts):
        if isinstance(access, Load | Store):
            type = access.type if isinstance(access, Load) else access.operands[-1].type
            is_plain = access.buffer.space == "global" and type.lanes == 1 and access not in skippable
            # A half that is stored must be rounded before it is read again.
            is_plain &= isinstance(access, Load) or type is access.buffer.element
            starts[access.buffer].append(
                _start(access.operands[0], loop.target, changing, strides) if is_plain else None
            )
    return {
        buffer: found[0]
        for buffer, found in starts.items()
        if found[0] and len({start and _key(start) for start in found}) == 1
    }


def _early_checks(loop: For) -> list[Check]:
    """Those that need nothing of a step but its counter."""
    changing = walk.assigned_in(loop.body)
    return [check for check in walk.only(loop.body, Check) if _can_run_early(check, changing)]


def _may_guard_late(loop: For) -> bool:
    """Whether any other check says something of the counter. What it says of loaded values alone cannot."""

    def spread(variables: set[Variable], reaches: Callable[[Expression], bool]) -> None:
        assignments = walk.only(loop.body, Assign)
        while found := {each.target for each in assignments if reaches(each.operands[0])} - variables:
            variables |= found

    def counts(value: Expression) -> bool:
        return value in counting or (not isinstance(value, walk.READS) and any(map(counts, value.operands)))

    loaded: set[Variable] = set()
    spread(
        loaded, lambda value: walk.reads_memory(value) or not loaded.isdisjoint(walk.variables_in([value]))
    )
    counting = walk.assigned_in([loop]) - loaded
    spread(counting, counts)
    early = _early_checks(loop)
    return any(counts(check.operands[0]) for check in walk.only(loop.body, Check) if check not in early)


def _start(
    index: Expression, counter: Variable, changing: set[Variable], strides: Strides
) -> Expression | None:
    if not (isinstance(index, Operation) and index.name == "add" and index.exact):
        return None
    start, last = index.operands
    if last is not counter:
        inner = (
            isinstance(last, Operation) and last.name == "add" and last.exact and last.operands[1] is counter
        )
        if not inner:
            return None
        start = build.add(start, last.operands[0])
    parts = walk.subexpressions((start,))
    if walk.reads_memory(start) or not changing.isdisjoint(parts):
        return None
    # Items that read one place, or neighbouring places, share their cache lines as it is.
    return None if strides.of(start) in (0, 1) else start


def _split(loop: For, rows: dict[Buffer, Expression]) -> Block:
    type, (start, stop, _) = loop.target.type, loop.operands
    first, rest = build.variable("first", type), build.variable("rest", type)
    length = build.apply("sub", build.apply("max", stop, start), start)
    accesses = [each for each in (*loop.body, *walk.expressions(loop.body)) if isinstance(each, Load | Store)]
    types = {
        each.buffer: each.type if isinstance(each, Load) else each.operands[-1].type for each in accesses
    }
    held = {buffer: [build.variable("element", types[buffer]) for _ in range(_STRIP)] for buffer in rows}

    reads: dict[Buffer, Block] = {}
    for buffer, row in rows.items():
        if any(isinstance(each, Load) and each.buffer is buffer for each in accesses):
            strip = build.variable("strip", types[buffer].with_lanes(_STRIP))
            reads[buffer] = [
                Assign((Load(strip.type, (build.add(row, first),), buffer),), strip),
                *(Assign((lane,), element) for lane, element in zip(build.lanes_of(strip), held[buffer])),
            ]

    body: Block = []
    early = _early_checks(loop)
    for step in range(_STRIP if early else 0):
        body += [Assign((build.add(first, step),), loop.target), *map(walk.copied, early)]
    if len(early) == len(walk.only(loop.body, Check)):
        body += [statement for buffer in [*reads] for statement in reads.pop(buffer)]
    for step in range(_STRIP):
        body.append(Assign((build.add(first, step),), loop.target))
        for each in (statement for statement in loop.body if statement not in early):
            # With other checks, a strip waits for those that come before its first element.
            for access in (each, *walk.parts(each)) if reads else ():
                body += reads.pop(access.buffer, ()) if isinstance(access, Load | Store) else ()
            body.append(_in_registers(each, {buffer: held[buffer][step] for buffer in rows}))
    for buffer, row in rows.items():
        if any(isinstance(each, Store) and each.buffer is buffer for each in accesses):
            body.append(Store((build.add(row, first), build.vector(held[buffer])), buffer))
    return [
        Assign((build.apply("add", start, build.apply("and", length, -_STRIP)),), rest),
        For((start, rest, build.constant(_STRIP, type)), first, body),
        dataclasses.replace(loop, operands=(rest, *loop.operands[1:])),
    ]


def _in_registers(statement: Statement, elements: dict[Buffer, Variable]) -> Statement:
    def rule(part: Expression) -> Expression:
        return elements.get(part.buffer, part) if isinstance(part, Load) else part

    operands = tuple(walk.transform(operand, rule) for operand in statement.operands)
    if isinstance(statement, Store) and statement.buffer in elements:
        return Assign(operands[1:], elements[statement.buffer])
    return dataclasses.replace(statement, operands=operands)
