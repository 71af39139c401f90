"""Fusion: elementwise kernels run inside their producer's `Write`, on the texel it has in hand.

This works on kernels as the front end gives them, before lowering. The result is what the kernels
would have given one after another: each stage sees the stored type, and padding lanes as `fill`.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Buffer,
    Definition,
    Expression,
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
    WorkItem,
)
from pykern.ir.passes.tensors import real_lanes
from pykern.ir.precision import Precision


class Accesses(NamedTuple):
    """What a kernel does with its tensors and arrays, by argument position."""

    read: list[int]
    written: list[int]
    # Empty unless the kernel is elementwise: each work item writes its own texel of one tensor and has no
    # other effect. Then, the tensors that it reads at that same texel and nowhere else.
    fusable: list[int]


class Stage(NamedTuple):
    """An elementwise kernel, the position of the tensor that it writes, and whether memory needs that."""

    kernel: Kernel
    argument: int
    stored: bool


def accesses(kernel: Kernel) -> Accesses:
    statements, expressions = list(walk.statements(kernel.body)), walk.expressions(kernel.body)
    reads = [item for item in expressions if isinstance(item, TensorRead)]
    writes = [item for item in statements if isinstance(item, TensorWrite)]
    loaded = _array_arguments(item for item in (*expressions, *statements) if isinstance(item, Load | Atomic))
    stored = _array_arguments(item for item in statements if isinstance(item, Store | Atomic))
    read, written = ({access.tensor.argument for access in found} for found in (reads, writes))

    fusable: set[int] = set()
    if kernel.group is None and not stored and len(written) == 1 and not read & written:
        ids = _work_item_variables(statements)
        if all(_is_own_texel(write, ids) for write in writes):
            fusable = read - {access.tensor.argument for access in reads if not _is_own_texel(access, ids)}
    return Accesses(sorted(read | loaded), sorted(written | stored), sorted(fusable))


def fuse(producer: Kernel, argument: int, stored: bool, stages: Sequence[Stage]) -> None:
    """Runs `stages` at each write to the tensor `argument`, which itself is still written if `stored`."""
    assert stored or argument not in accesses(producer).read
    _Fuser(argument, stored, stages).run(producer.body)
    producer.name = "_".join([producer.name, *(stage.kernel.name for stage in stages)])
    # Lowering widens sums under this precision alone.
    if any(stage.kernel.precision is Precision.F32_F16 for stage in stages):
        producer.precision = Precision.F32_F16


def renumber(kernel: Kernel, positions: Sequence[int], tensors: dict[int, Tensor]) -> None:
    """Moves argument `i` of a freshly traced kernel to `positions[i]`. Parts share their `tensors`."""
    found = [*walk.statements(kernel.body), *walk.expressions(kernel.body)]
    accessed = [item for item in found if isinstance(item, TensorRead | TensorWrite)]
    own = {access.tensor for access in accessed}
    buffers = {item.buffer for item in found if isinstance(item, Load | Store | Atomic)}
    sizes = [size for tensor in own for size in tensor.sizes.values()]
    sizes += [size for buffer in buffers for size in (*buffer.shape, *(buffer.strides or ()))]
    sourced: set[Buffer | Parameter] = {item for item in (*found, *sizes) if isinstance(item, Parameter)}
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
    def __init__(self, argument: int, stored: bool, stages: Sequence[Stage]) -> None:
        super().__init__()
        self._argument, self._stored, self._stages = argument, stored, stages

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, TensorWrite) or statement.tensor.argument != self._argument:
            return (statement,)
        block: Block = []

        def named(name: str, value: Expression) -> Variable:
            target = build.variable(name, value.type)
            block.append(Assign((value,), target))
            return target

        *place, value = statement.operands
        place = [item if not item.operands else named(axis, item) for axis, item in zip("xysbz", place)]
        texels = {self._argument: named("texel", value)}
        if self._stored:
            block.append(TensorWrite((*place, texels[self._argument]), statement.tensor, statement.omitted))
        for stage in self._stages:
            inliner = _Inliner(stage, place, texels, statement.tensor)
            block += inliner.run()
            texels[stage.argument] = inliner.result
            if stage.stored:
                block.append(TensorWrite((*place, inliner.result), inliner.output, statement.omitted))
        return block


class _Inliner:
    """A fresh copy of a stage's body for one write, which leaves its texel in `result`."""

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
        copied = copy.copy(statement)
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
            self._variables[variable] = copy.copy(variable)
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
            return self._outside(expression) if texel is None else self._inside(expression, texel)
        return expression

    def _inside(self, read: TensorRead, texel: Expression) -> Expression:
        if read.tensor.type.whole_slices:
            return texel
        return build.choose(real_lanes(self._shape, read.operands[2]), texel, read.operands[-1])

    def _outside(self, read: TensorRead) -> Expression:
        """`read` with its batch spelled out, since the producer need not run once for each batch element."""
        if "b" not in read.omitted:
            return read
        x, y, s, b, *rest = read.operands
        b = b if read.tensor.type.batched else build.constant(0, b.type)
        return TensorRead(
            read.type, (x, y, s, b, *rest), read.tensor, read.border, read.omitted.replace("b", "")
        )
