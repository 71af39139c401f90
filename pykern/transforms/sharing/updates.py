"""Makes `a[k] += v` and its kin atomic, unless each work item provably has its element to itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from pykern.errors import CompileError
from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Bounded,
    Buffer,
    Constant,
    Expression,
    If,
    Kernel,
    Load,
    Operation,
    Statement,
    Store,
    TensorRead,
    TensorWrite,
    Update,
    Variable,
    WorkItem,
)
from pykern.ir.tile_nodes import TileAtomic
from pykern.ir.types import Type, holds, uint32, uint64, wraps
from pykern.transforms.legalise.atomics import kept, swap_loop


def resolve_updates(kernel: Kernel) -> None:
    statements = walk.statements(kernel.body)
    updated = {update.buffer for update in walk.only(statements, Update)}
    if not updated:
        return
    accesses: dict[Buffer, list[Store | Atomic]] = defaultdict(list)
    for access in statements:
        if isinstance(access, Update | Atomic) and access.buffer in updated:
            accesses[access.buffer].append(access)
    axes = {item.axis for item in walk.found_in(kernel.body, WorkItem) if item.name != "batch_id"}
    tensors: list[TensorRead | TensorWrite] = [
        *walk.only(statements, TensorWrite),
        *walk.found_in(kernel.body, TensorRead),
    ]
    is_batched = any("b" in access.omitted and access.tensor.type.batched for access in tensors)
    # Nobody knows which item holds which element of a tile.
    provisos: dict[Buffer, Expression | None] = {
        atomic.buffer: None for atomic in walk.only(statements, TileAtomic)
    }
    ids = _ids(statements)
    doubtful = {
        buffer: own
        for buffer, own in accesses.items()
        if buffer not in provisos and (is_batched or not _are_indexed_by_ids(own, axes, ids))
    }
    if doubtful:
        from pykern.transforms.sharing.outline import prove_ownership

        provisos |= prove_ownership(kernel, doubtful, axes, is_batched)
    _Resolver(provisos, statements).run(kernel.body)


def _ids(statements: list[Statement]) -> dict[Expression, int]:
    """The variables that only ever hold a global id, with its axis."""
    writes = Counter(target for statement in statements for target in walk.targets(statement))
    found: dict[Expression, int] = {}
    for assign in walk.only(statements, Assign):
        if writes[assign.target] == 1 and (axis := _axis_of(assign.operands[0], found)) is not None:
            found[assign.target] = axis
    return found


def _axis_of(value: Expression, ids: dict[Expression, int]) -> int | None:
    return value.axis if isinstance(value, WorkItem) and value.name == "global_id" else ids.get(value)


def _are_indexed_by_ids(accesses: list[Store | Atomic], axes: set[int], ids: dict[Expression, int]) -> bool:
    """The commonest case, such as `a[y, x, c]`, which then costs no analysis."""
    buffer = accesses[0].buffer
    is_sliced = any(access.operands[-1].type.lanes > buffer.element.lanes for access in accesses)
    columns = [
        {_axis_of(access.operands[at], ids) for access in accesses}
        for at in range(len(buffer.shape) - is_sliced)
    ]
    return all({axis} in columns for axis in axes)


def _uncast(value: Expression) -> Expression:
    while isinstance(value, Operation) and value.name == "cast":
        value = value.operands[0]
    return value


class _Resolver(walk.Rewriter):
    kinds = ()

    def __init__(self, provisos: dict[Buffer, Expression | None], statements: list[Statement]) -> None:
        super().__init__()
        self.provisos, self.statements = provisos, statements

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Update):
            return (statement,)
        plain = Store(statement.operands, statement.buffer, span=statement.span)
        proviso = self.provisos.get(statement.buffer, build.TRUE)
        if proviso and build.is_constant(proviso, True):
            return (plain,)
        result, own = _uncast(statement.operands[-1]), [plain]
        if isinstance(result, Constant):
            return (plain,)  # every item stores the same
        is_whole = isinstance(result, Operation) and result.name == statement.name
        old = _uncast(result.operands[0]) if is_whole else result
        if isinstance(old, Variable):
            own.insert(0, self._early_load(statement, old))  # type: ignore[arg-type]
        if is_whole:
            shared = _as_atomics(statement, result)  # type: ignore[arg-type]
        else:
            # A share of 0 changes nothing, but its index may be where the kernel asks for an id.
            shared = [
                Assign((index,), build.variable("index", index.type)) for index in _bounded_indices(statement)
            ]
        for inner in walk.statements(shared):
            inner.span = statement.span
        return (If((proviso,), [*own], shared),) if proviso else shared

    def _early_load(self, update: Update, old: Variable) -> Statement:
        """Takes out the load that precedes a right side with effects, which must leave the element alone."""
        at = self.statements.index(update)
        first = next(at for at, item in enumerate(self.statements) if old in walk.targets(item))
        load = self.statements[first]
        assert isinstance(load.operands[0], Load)
        writes: list[Store | Atomic] = walk.only(self.statements[first:at], Store, Atomic)
        for write in writes:
            if write.buffer is update.buffer and not _are_plainly_apart(write, update):
                raise CompileError(
                    f"work items may share this element of {update.buffer.name!r}, "
                    "and the right side may change it in the middle of the update",
                    "Give the right side a name, on a line before this one.",
                    update.span,
                )
        later = walk.copied(load)
        load.operands = (build.constant(0, old.type),)
        return later


def _bounded_indices(update: Update) -> Iterable[Expression]:
    buffer = update.buffer
    for axis, (index, size) in enumerate(zip(update.operands, buffer.shape)):
        lanes = update.operands[-1].type.lanes if axis == len(buffer.shape) - 1 else 1
        what, width = f"axis {axis} of {buffer.name!r}", max(lanes // buffer.element.lanes, 1)
        yield Bounded(index.type, (index, size), what, True, width)


def _are_plainly_apart(one: Store | Atomic, other: Store | Atomic) -> bool:
    """Whether constant indices show that the two touch no element in common."""
    buffer = one.buffer
    for axis in range(len(buffer.shape)):
        spans = []
        for access in (one, other):
            if isinstance(index := access.operands[axis], Constant) and index.value >= 0:
                lanes = access.operands[-1].type.lanes if axis == len(buffer.shape) - 1 else 1
                spans.append((index.value, index.value + max(lanes // buffer.element.lanes, 1)))
        if len(spans) == 2 and min(spans)[1] <= max(spans)[0]:
            return True
    return False


def _fits(value: Expression, type: Type) -> bool:
    """Whether `type` holds each lane of `value` exactly."""
    if isinstance(value, Constant):
        return build.constant(value.value, type).value == value.value
    if holds(type, value.type.scalar):
        return True
    only_copies = isinstance(value, Operation) and value.name in ("cast", "vector", "neg")
    return only_copies and value.type.is_float and all(_fits(operand, type) for operand in value.operands)


def _as_atomics(update: Update, result: Operation) -> Block:
    buffer, name, type = update.buffer, update.name, update.operands[-1].type
    block: Block = []
    indices, share = update.operands[:-1], result.operands[1]
    # Truncating a float sum, or testing an integer one for truth, does not distribute over the shares.
    is_direct = type.is_float or (result.type.is_bool if type.is_bool else not result.type.is_float)
    if is_direct and type.is_integer and not (wraps(type) and result.type is type):
        return _as_exact_atomics(update, result)
    if is_direct:
        # A float share stays wide if it has to, so that only the sum is rounded, as in `a[k] = a[k] + v`.
        is_wide = type.is_float and result.type.bits > type.bits and not _fits(share, type.scalar)
        share = build.cast(share, result.type if is_wide else type)
        share, name = (build.apply("neg", share), "add") if name == "sub" else (share, name)
    if type.lanes > 1 or not is_direct:
        indices, share = tuple([kept(block, index) for index in indices]), kept(block, share)
    for atomic in build.atomics(name, buffer, (*indices, share)):
        if is_direct:
            block.append(atomic)
            continue
        *place, part = atomic.operands

        def change(old: Expression, part: Expression = part) -> Expression:
            return build.exact_cast(build.apply(name, build.cast(old, part.type), part), old.type)

        block += swap_loop(buffer, tuple(place), atomic.lane, atomic.target, change)
    return block


def _as_exact_atomics(update: Update, result: Operation) -> Block:
    """For integers, where the result is a fault if the element does not hold it."""
    buffer, name, type = update.buffer, update.name, update.operands[-1].type
    block: Block = []
    indices, share = tuple([kept(block, index) for index in update.operands[:-1]]), result.operands[1]
    # Using an atomic's old value costs time on a GPU. With bits, the share alone mostly decides.
    if name in ("or", "xor"):
        share = kept(block, build.exact_cast(share, type))
        return [*block, *build.atomics(name, buffer, (*indices, share))]
    share = kept(block, share)
    bits = build.cast(share, type.with_scalar(uint64 if type.bits == 64 else uint32))
    addend = build.cast(build.apply("neg", bits) if name == "sub" else share, type)
    atomics = build.atomics("add" if name == "sub" else name, buffer, (*indices, addend))
    for atomic, lane in zip(atomics, build.lanes_of(share)):
        block.append(atomic)
        atomic.may_tear = True
        if name != "and" or (type.is_signed and not _fits(lane, type.scalar)):
            block.append(build.checked_update(atomic, name, lane))
    return block
