"""Fusion: elementwise kernels run inside their producer's `Write`, or inside their consumer's `Read`.

This works on kernels as the front end gives them, before lowering. The result is what the kernels
would have given one after another: each stage sees the stored type, and padding lanes as `fill`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Buffer,
    Constant,
    Definition,
    Expression,
    For,
    Kernel,
    Leave,
    Load,
    Parameter,
    Region,
    Return,
    Statement,
    Store,
    Tensor,
    TensorRead,
    TensorWrite,
    Variable,
    While,
    WorkItem,
)
from pykern.ir.tile_nodes import TileAtomic
from pykern.ir.types import float16
from pykern.transforms.legalise.tensors import real_lanes


class Accesses(NamedTuple):
    """What a kernel does with its tensors and arrays, by argument position."""

    read: list[int]
    written: list[int]
    # Empty unless the kernel is elementwise: each work item writes its own texel of one tensor and has no
    # other effect. Then, the tensors that it reads at that same texel and nowhere else.
    fusable: list[int]
    # The most loads that one work item makes; None unless the kernel is elementwise with loops of fixed length.
    loads: int | None


class Stage(NamedTuple):
    """An elementwise kernel, the position of the tensor that it writes, and whether memory needs that."""

    kernel: Kernel
    argument: int
    stored: bool


def accesses(kernel: Kernel) -> Accesses:
    found = walk.everything(kernel.body)
    reads, writes = walk.only(found, TensorRead), walk.only(found, TensorWrite)
    loaded = _array_arguments(walk.only(found, Load, Atomic, TileAtomic))
    stored = _array_arguments(walk.only(found, Store, Atomic))
    read, written = ({access.tensor.argument for access in side} for side in (reads, writes))

    fusable: set[int] = set()
    loads = math.inf
    if kernel.group is None and not stored and len(written) == 1 and not read & written:
        ids = _work_item_variables(walk.only(found, Statement))
        if all(_is_own_texel(write, ids) for write in writes):
            fusable = read - {access.tensor.argument for access in reads if not _is_own_texel(access, ids)}
            loads = _count_loads(kernel.body)
    return Accesses(
        sorted(read | loaded),
        sorted(written | stored),
        sorted(fusable),
        int(loads) if loads < math.inf else None,
    )


def fuse(producer: Kernel, argument: int, stored: bool, stages: Sequence[Stage]) -> None:
    """Runs `stages` at each write to the tensor `argument`, which itself is still written if `stored`."""
    assert stored or not _reads(producer, argument)
    _Fuser(argument, stored, stages).run(producer.body)
    _take_over(producer, [producer, *(stage.kernel for stage in stages)])


def fuse_before(consumer: Kernel, stages: Sequence[Stage]) -> None:
    """Runs `stages` in place of each read of the last one's tensor. Such a read is a whole assignment."""
    _Supplier(stages).run(consumer.body)
    assert not _reads(consumer, stages[-1].argument)
    _take_over(consumer, [*(stage.kernel for stage in stages), consumer])


def _reads(kernel: Kernel, argument: int) -> bool:
    return any(
        read.tensor.argument == argument for read in walk.only(walk.expressions(kernel.body), TensorRead)
    )


def _take_over(kernel: Kernel, parts: Sequence[Kernel]) -> None:
    kernel.name = "_".join(part.name for part in parts)
    # Lowering widens sums of halves under these precisions alone.
    mixed = (part.precision for part in parts if part.precision.widens_terms(float16))
    kernel.precision = next(mixed, kernel.precision)


def renumber(kernel: Kernel, positions: Sequence[int], tensors: dict[int, Tensor]) -> None:
    """Moves argument `i` of a freshly traced kernel to `positions[i]`. Parts share their `tensors`."""
    found = walk.everything(kernel.body)
    accessed: list[TensorRead | TensorWrite] = walk.only(found, TensorRead, TensorWrite)
    indexed: list[Load | Store | Atomic] = walk.only(found, Load, Store, Atomic)
    own = {access.tensor for access in accessed}
    buffers = {item.buffer for item in indexed}
    sizes = [size for tensor in own for size in tensor.sizes.values()]
    sizes += [
        size for buffer in buffers for size in (*buffer.shape, *(buffer.strides or ()), buffer.offset) if size
    ]
    sourced: set[Buffer | Parameter] = set(walk.only([*found, *sizes], Parameter))
    for item in sourced | buffers:
        if item.source and item.source.argument is not None:
            item.source = item.source._replace(argument=positions[item.source.argument])
    for tensor in own:
        tensor.argument = positions[tensor.argument]
    for access in accessed:
        access.tensor = tensors.setdefault(access.tensor.argument, access.tensor)


def _array_arguments(nodes: Iterable[Load | Store | Atomic]) -> set[int]:
    sources = (node.buffer.source for node in nodes)
    return {source.argument for source in sources if source and source.argument is not None}


def _count_loads(block: Block) -> float:
    total = 0.0
    for statement in block:
        total += sum(isinstance(item, Load | TensorRead) for item in walk.subexpressions(statement.operands))
        bounds = [operand.value for operand in statement.operands if isinstance(operand, Constant)]
        if isinstance(statement, While) or (isinstance(statement, For) and len(bounds) < 3):
            return math.inf
        repeats = max(len(range(*bounds)), 1) if isinstance(statement, For) else 1
        total += repeats * sum(map(_count_loads, statement.blocks))
    return total


def _work_item_variables(statements: list[Statement]) -> dict[Expression, WorkItem]:
    """The variables that only ever hold one id."""
    counts = Counter(statement.target for statement in statements if isinstance(statement, Definition))
    ids: dict[Expression, WorkItem] = {}
    for statement in statements:
        if isinstance(statement, Assign) and counts[statement.target] == 1:
            value = ids.get(statement.operands[0], statement.operands[0])
            if isinstance(value, WorkItem):
                ids[statement.target] = value
    return ids


def _is_own_texel(access: TensorRead | TensorWrite, ids: dict[Expression, WorkItem]) -> bool:
    coordinates = [ids.get(operand, operand) for operand in access.operands[:3]]
    named = [(item.name, item.axis) for item in coordinates if isinstance(item, WorkItem)]
    return named == [("global_id", axis) for axis in range(3)] and set(access.omitted) == {"b", "z"}


class _Fuser(walk.Rewriter):
    kinds = ()

    def __init__(self, argument: int, stored: bool, stages: Sequence[Stage]) -> None:
        super().__init__()
        self._argument, self._stored, self._stages = argument, stored, stages

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, TensorWrite) or statement.tensor.argument != self._argument:
            return (statement,)
        block: Block = []
        place = _named_place(statement, block)
        texels = {self._argument: _named("texel", statement.operands[-1], block)}
        if self._stored:
            block.append(TensorWrite((*place, texels[self._argument]), statement.tensor, statement.omitted))
        for stage in self._stages:
            inliner = _Inliner(stage, place, texels, statement.tensor)
            block += inliner.run()
            if stage.stored:
                block.append(TensorWrite((*place, inliner.result), inliner.output, statement.omitted))
        return block


class _Supplier(walk.Rewriter):
    kinds = ()

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        self._stages = stages

    def statement(self, statement: Statement) -> Iterable[Statement]:
        read = statement.operands[0] if isinstance(statement, Assign) else None
        if (
            not isinstance(read, TensorRead)
            or read.tensor.argument != self._stages[-1].argument
            or read.border
        ):
            return (statement,)
        block: Block = []
        place, texels = _named_place(read, block), dict[int, Variable]()
        for stage in self._stages:
            block += _Inliner(stage, place, texels, read.tensor).run()
        statement.operands = (_as_read(read, texels[read.tensor.argument]),)
        return [*block, statement]


def _named(name: str, value: Expression, block: Block) -> Variable:
    target = build.variable(name, value.type)
    block.append(Assign((value,), target))
    return target


def _named_place(access: TensorRead | TensorWrite, block: Block) -> list[Expression]:
    return [
        _named(axis, item, block) if item.operands else item for axis, item in zip("xysbz", access.operands)
    ]


def _as_read(read: TensorRead, texel: Expression) -> Expression:
    """What `read` would give if `texel` had been written there."""
    if read.tensor.type.whole_slices:
        return texel
    return build.choose(real_lanes(read.tensor, read.operands[2]), texel, read.operands[-1])


class _Inliner:
    """A fresh copy of a stage's body for one place. It leaves its texel in `result`, and adds that to `texels`."""

    def __init__(
        self, stage: Stage, place: Sequence[Expression], texels: dict[int, Variable], shape: Tensor
    ) -> None:
        self._stage, self._place, self._texels, self._shape = stage, place, texels, shape
        body = stage.kernel.body
        self.output = next(item.tensor for item in walk.statements(body) if isinstance(item, TensorWrite))
        self.result = build.variable(stage.kernel.name, self.output.type.element.with_lanes(4))
        self._variables: dict[Variable, Variable] = {}
        self._regions: dict[Region, Region] = {}
        self._whole = Region((), [])

    def run(self) -> Block:
        body = self._stage.kernel.body
        copied = self._block(body)
        self._texels[self._stage.argument] = self.result
        returns = any(isinstance(item, Return) for item in walk.statements(body))
        if not returns and any(isinstance(item, TensorWrite) for item in body):
            return copied
        self._whole.body = copied
        # A texel that the stage skips is undefined in memory, but a variable must be set on every path.
        return [Assign((build.constant(0, self.result.type),), self.result), self._whole]

    def _block(self, block: Block) -> Block:
        return [self._statement(statement) for statement in block]

    def _statement(self, statement: Statement) -> Statement:
        operands = tuple([walk.transform(operand, self._expression) for operand in statement.operands])
        if isinstance(statement, TensorWrite):
            return Assign(operands[-1:], self.result, span=statement.span)
        if isinstance(statement, Return):
            return Leave((), self._whole, span=statement.span)
        copied = walk.copied(statement)
        copied.operands = operands
        if isinstance(copied, Definition):
            copied.target = self._variable(copied.target)
        if isinstance(statement, Region) and isinstance(copied, Region):
            self._regions[statement] = copied
        if isinstance(copied, Leave):
            copied.region = self._regions[copied.region]
        for name in ("body", "then", "otherwise"):
            if hasattr(copied, name):
                setattr(copied, name, self._block(getattr(copied, name)))
        return copied

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self._variables:
            self._variables[variable] = walk.copied(variable)
        return self._variables[variable]

    def _expression(self, expression: Expression) -> Expression:
        if isinstance(expression, Variable) and not isinstance(expression, Parameter):
            return self._variable(expression)
        if isinstance(expression, WorkItem):
            if expression.name == "grid_size":
                return self._shape.sizes["xys"[expression.axis]]
            return build.cast(
                self._place[3 if expression.name == "batch_id" else expression.axis], expression.type
            )
        if isinstance(expression, TensorRead):
            texel = self._texels.get(expression.tensor.argument)
            return self._outside(expression) if texel is None else _as_read(expression, texel)
        return expression

    def _outside(self, read: TensorRead) -> Expression:
        """`read` with its batch spelled out, since the producer need not run once for each batch element."""
        if "b" not in read.omitted:
            return read
        x, y, s, b, *rest = read.operands
        b = b if read.tensor.type.batched else build.constant(0, b.type)
        return TensorRead(
            read.type, (x, y, s, b, *rest), read.tensor, read.border, read.omitted.replace("b", "")
        )
