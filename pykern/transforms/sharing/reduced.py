"""Refuses a sum in memory to which every item of a group would add the one value that they reduced together."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from pykern.errors import CompileError
from pykern.ir import build, walk
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.dependence import Dependence
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Buffer,
    Collective,
    Constant,
    Definition,
    Expression,
    Feed,
    Kernel,
    Load,
    Operation,
    Parameter,
    Statement,
    Store,
    Update,
    Variable,
    WorkItem,
)
from pykern.ir.tile_nodes import AlongRows, TileAtomic, TileDot
from pykern.transforms.ssa import copy_in_ssa

Holder = Variable | Buffer
_FAR_IDS = ("global_id", "group_id")


def check_reduced_shares(kernel: Kernel, sums: list[Atomic | Update]) -> None:
    assert kernel.group
    statements = walk.statements(kernel.body)
    scopes = {scope for statement in statements if (scope := _scope_of(statement))}
    # A reduction that is written out leaves its result in local memory.
    if any(store.buffer.space == "local" for store in _writes(statements)):
        scopes.add("group")
    if all(isinstance(_share(change), Constant) for change in sums):
        return
    for scope in sorted(scopes):
        copy = copy_in_ssa(replace(kernel, body=_with_shares(walk.clone(kernel.body))))
        definitions = Definitions(copy.body)
        reduced = _reduced(definitions, scope)
        suspects = [
            atomic
            for atomic in walk.only(definitions.statements, Atomic)
            if atomic.name in ("add", "sub", "xor") and not reduced.isdisjoint(_holders(atomic.operands[-1:]))
        ]
        if suspects:
            _take_an_inner_group(copy, definitions, scope)
            dependence = _within(copy, scope)
            for atomic in filter(walk.statements(copy.body).__contains__, suspects):
                if atomic not in dependence.divergence and atomic not in dependence.differing:
                    raise _refusal(kernel, atomic, scope)


def _refusal(kernel: Kernel, atomic: Atomic, scope: str) -> CompileError:
    size, name = math.prod(kernel.group or ()), "xor" if atomic.name == "xor" else "add"
    items = f"the group's {size}" if scope == "group" else f"a SIMD group's {kernel.simd}"
    remedies = [f"Use pk.tile.atomic_{name}(array, index, value), which acts once for the group."]
    if scope == "simd":
        remedies = ["Put it under `if pk.simd_lane() == 0:`.", *remedies[: size == kernel.simd]]
    return CompileError(
        f"each of {items} work items would update this element of {atomic.buffer.name!r} "
        "with the one value that they reduced together",
        " ".join(remedies),
        atomic.span,
    )


def _scope_of(statement: Statement) -> str | None:
    """Among which items the statement reduces, if it does."""
    if isinstance(statement, Collective):
        return statement.scope if statement.name != "shuffle" else None
    return "group" if isinstance(statement, (AlongRows, TileDot)) else None


def _writes(statements: list[Statement]) -> list[Store | Atomic]:
    return walk.only(statements, Store, Atomic)


def _share(change: Atomic | Update) -> Expression:
    value = change.operands[-1]
    if isinstance(change, Atomic):
        return value
    while isinstance(value, Operation) and value.name == "cast":
        value = value.operands[0]
    is_whole = isinstance(value, Operation) and value.name == change.name
    return value.operands[1] if is_whole else build.constant(0, value.type)


def _with_shares(body: Block) -> Block:
    """Turns each update into an atomic of its share alone. The copy is only analysed, so types need not agree."""
    for block in walk.blocks(body):
        for at, update in enumerate(block):
            if isinstance(update, Update):
                operands, old = (
                    (*update.operands[:-1], _share(update)),
                    build.variable("old", update.buffer.element),
                )
                block[at] = Atomic(operands, old, update.name, update.buffer, span=update.span)
    return body


def _holders(values: Iterable[Expression]) -> set[Holder]:
    parts = walk.subexpressions(values)
    return {*walk.only(parts, Variable), *(load.buffer for load in walk.only(parts, Load))}


def _reduced(definitions: Definitions, scope: str) -> set[Holder]:
    """The variables and arrays that a reduction's result may reach, by value or by the path that it chooses."""
    found: set[Holder] = set()
    feeds: dict[Holder, set[Holder]] = {}

    def flows(sources: Iterable[Holder], target: Holder) -> None:
        for source in sources:
            feeds.setdefault(source, set()).add(target)

    def reached(holders: Iterable[Holder]) -> set[Holder]:
        result, pending = set(), [*holders]
        for holder in pending:
            if holder not in result:
                result.add(holder)
                pending += feeds.get(holder, ())
        return result

    for variable, setters in definitions.of.items():
        for statement, operands in setters:
            flows(_holders(operands), variable)
            if _scope_of(statement) == scope:
                found.add(variable)
    for statement in definitions.statements:
        for feed in (item for block in statement.blocks for item in block if isinstance(item, Feed)):
            for merge in feed.targets:
                flows(_holders(statement.operands), merge)
    local: set[Buffer] = set()
    for write in _writes(definitions.statements):
        flows(_holders(write.operands[-1:]), write.buffer)
        if scope == "group" and write.buffer.space == "local":
            local.add(write.buffer)
            if isinstance(write, (Atomic, TileAtomic)):
                found.add(write.buffer)
    # A local array holds a reduction too if it is computed from its own elements, as in a tree.
    return reached([*found, *(buffer for buffer in local if buffer in reached(feeds.get(buffer, ())))])


def _take_an_inner_group(kernel: Kernel, definitions: Definitions, scope: str) -> None:
    """Settles tests such as `i < len(a)`, which tell apart only the items at an edge, and numbers of SIMD groups."""

    def terms(value: Expression) -> list[Expression]:
        setters = definitions.of.get(value, ()) if isinstance(value, Variable) else ()
        if len(setters) == 1 and isinstance(setters[0][0], Assign):
            return terms(setters[0][1][0])
        if isinstance(value, Operation) and value.name in ("add", "mul", "cast"):
            return [term for operand in value.operands for term in terms(operand)]
        return terms(value.operands[0]) if isinstance(value, Operation) and value.name == "sub" else [value]

    def is_position(value: Expression) -> bool:
        return any(isinstance(term, WorkItem) and term.name in _FAR_IDS for term in terms(value))

    def is_limit(value: Expression) -> bool:
        return {*map(type, terms(value))} - {Constant} == {Parameter}

    def settled(part: Expression) -> Expression:
        if not isinstance(part, Operation) or len(part.operands) != 2 or part.type.lanes > 1:
            return part
        left, right = part.operands
        if part.name in ("lt", "le", "gt", "ge"):
            for position, limit, holding in ((left, right, ("lt", "le")), (right, left, ("gt", "ge"))):
                if is_position(position) and is_limit(limit):
                    return build.constant(part.name in holding, part.type)
        if (
            part.name in ("floordiv", "rshift")
            and isinstance(right, Constant)
            and _lies_in_a_row(kernel, scope)
        ):
            divisor = right.value if part.name == "floordiv" else 1 << right.value % 64
            if divisor % kernel.simd == 0 and [*map(type, terms(left))] == [WorkItem]:
                return WorkItem(part.type, (), "group_id")
        return part

    for statement in definitions.statements:
        statement.operands = tuple([walk.transform(operand, settled) for operand in statement.operands])
    copy_in_ssa(kernel)


def _lies_in_a_row(kernel: Kernel, scope: str) -> bool:
    return scope == "simd" and kernel.group is not None and kernel.group[0] % kernel.simd == 0


def _within(kernel: Kernel, scope: str) -> Dependence:
    """What differs among the items of the scope."""
    assert kernel.group
    axes = [axis for axis in range(1 if _lies_in_a_row(kernel, scope) else 3) if kernel.group[axis] > 1]
    is_one_simd = scope == "simd" or math.prod(kernel.group) == kernel.simd

    def is_source(part: Expression) -> bool:
        return isinstance(part, WorkItem) and part.name in ("global_id", "local_id") and part.axis in axes

    def decides(statement: Definition) -> bool | None:
        if not isinstance(statement, Collective):
            return True if isinstance(statement, Atomic) else None
        if statement.name == "shuffle":
            return False if is_one_simd and isinstance(statement.operands[1], Constant) else None
        return False if statement.scope == "group" or is_one_simd else None

    return Dependence(kernel.body, is_source, decides)
