"""Builds group and SIMD operations from shuffles where the device has them, else from local memory."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pykern.ir import build, walk
from pykern.ir.nodes import (
    Assign,
    Barrier,
    Block,
    Buffer,
    Collective,
    Expression,
    For,
    If,
    Kernel,
    Load,
    Shuffle,
    Statement,
    Store,
    Variable,
    While,
)
from pykern.ir.types import Type, float32, int32, uint8, uint32, uint64
from pykern.targets.description import Target

# Through local memory, each work item combines at most this many values in the last stage.
_SERIAL = 32


def lower_collectives(kernel: Kernel, target: Target) -> None:
    if (
        kernel.group
        and not target.keeps_collectives
        and walk.any_is(walk.statements(kernel.body), Collective)
    ):
        _Lowering(kernel, kernel.group, target).run(kernel.body)


def _subgroup_width(group: tuple[int, int, int], simd: int, target: Target) -> int:
    """Zero where local memory must serve."""
    width = min((size for size in target.device.subgroup_sizes if size >= simd), default=0)
    # A driver may start a new sub-group at each row, and leave the last of the row part empty.
    has_ragged_rows = width and group[0] % width and math.prod(group[1:]) > 1
    return 0 if has_ragged_rows and not target.has_ordered_lanes else width


class _Lowering(walk.Rewriter):
    kinds = ()

    def __init__(self, kernel: Kernel, group: tuple[int, int, int], target: Target) -> None:
        super().__init__()
        self.kernel, self.size = kernel, math.prod(group)
        self.item = build.cast(build.linear_local_id(group, kernel.index), int32)
        self.width = _subgroup_width(group, kernel.simd, target)
        self.scratch: dict[Type, Buffer] = {}
        loops = [
            statement for statement in walk.statements(kernel.body) if isinstance(statement, For | While)
        ]
        self.repeated = {inner for loop in loops for inner in walk.statements(loop.body)}
        self.out: Block = []

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Collective):
            return [statement]
        self.out, result, simd = [], statement.target, self.kernel.simd
        length = simd if statement.scope == "simd" else self.size
        if statement.name == "shuffle":
            value, lane = statement.operands
            # SIMD groups are the aligned runs of a sub-group, or without one of the whole group.
            first = build.apply("and", self.item, self.width - simd if self.width else -simd)
            source = build.apply("and", lane, simd - 1)
            source = self._new("source", source if self.width == simd else build.apply("or", first, source))
            if self.width:
                self._set(result, self._shuffle(value, source))
            else:
                self._exchange(result, value, source)
            return self.out
        self._set(result, statement.operands[0])
        name = "add" if statement.name == "sum" else "f" * result.type.is_float + statement.name
        if self.width and (length % self.width == 0 or self.width % length == 0):
            self._butterfly(name, result, min(length, self.width))
            if length > self.width:
                self._across_subgroups(name, result, statement in self.repeated)
        elif length > 1:
            self._through_memory(name, result, length)
        return self.out

    def _set(self, target: Variable, value: Expression) -> None:
        self.out.append(Assign((value,), target))

    def _new(self, name: str, value: Expression) -> Expression:
        self._set(target := build.variable(name, value.type), value)
        return target

    def _barrier(self) -> None:
        self.out.append(Barrier((), fences_global=False))

    def _local(self, type: Type, length: int) -> Buffer:
        return Buffer("exchange", type, "local", (build.constant(length, int32),), span=self.span)

    def _shared_scratch(self, type: Type) -> Buffer:
        type = type.with_scalar(uint8) if type.is_bool else type
        return self.scratch.setdefault(type, self._local(type, self.size))

    def _shuffle(self, value: Expression, lane: Expression) -> Expression:
        """The hardware moves 32 bits at a time."""
        type = value.type
        if type.lanes > 1:
            value = value if isinstance(value, Variable) else self._new("sent", value)
            return build.vector([self._shuffle(part, lane) for part in build.lanes_of(value)])
        if type.bits == 64:
            bits = self._new("sent", build.bitcast(value, uint64))
            low, high = (
                build.cast(self._shuffle(build.cast(half, uint32), lane), uint64)
                for half in (bits, build.apply("shr", bits, 32))
            )
            return build.bitcast(build.apply("or", low, build.apply("shl", high, 32)), type)
        carrier = type if type.bits == 32 else float32 if type.is_float else int32
        received = build.variable("received", carrier)
        self.out.append(Shuffle((build.cast(value, carrier), lane), received))
        self.kernel.subgroup_size = self.width
        return build.cast(received, type)

    def _butterfly(self, name: str, total: Variable, length: int) -> None:
        lane = self._new("lane", build.apply("and", self.item, self.width - 1))
        for level in reversed(range(length.bit_length() - 1)):
            self._set(
                total, build.apply(name, total, self._shuffle(total, build.apply("xor", lane, 1 << level)))
            )

    def _across_subgroups(self, name: str, total: Variable, is_repeated: bool) -> None:
        count = self.size // self.width
        partial = self._local(total.type, count)
        store = Store(
            (build.apply("shr", self.item, self.width.bit_length() - 1), total), partial, span=self.span
        )
        self.out.append(
            If((build.apply("eq", build.apply("and", self.item, self.width - 1), 0),), [store], [])
        )
        self._barrier()
        if count.bit_count() == 1 and 4 < count <= self.width:
            self._set(total, Load(total.type, (build.apply("and", self.item, count - 1),), partial))
            self._butterfly(name, total, count)
        else:
            self.out += self._gather(
                name, total, partial, build.constant(0, int32), build.constant(count, int32), 1
            )
        if is_repeated:  # the next iteration writes the same memory
            self._barrier()

    def _gather(
        self, name: str, total: Variable, memory: Buffer, first: Expression, stop: Expression, step: int
    ) -> Block:
        at = build.variable("at", int32)
        combine = Assign((build.apply(name, total, Load(total.type, (at,), memory)),), total, span=self.span)
        return [
            Assign((Load(total.type, (first,), memory),), total, span=self.span),
            For((build.add(first, step), stop, build.constant(step, int32)), at, [combine], span=self.span),
        ]

    def _through_memory(self, name: str, total: Variable, length: int) -> None:
        memory = self._shared_scratch(total.type)
        self.out.append(Store((self.item, total), memory))
        self._barrier()
        if length > _SERIAL:
            stage = self._gather(name, total, memory, self.item, build.constant(length, int32), _SERIAL)
            stage.append(Store((self.item, total), memory, span=self.span))
            self.out.append(If((build.apply("lt", self.item, _SERIAL),), stage, []))
            self._barrier()
        first = build.constant(0, int32) if length == self.size else build.apply("and", self.item, -length)
        self.out += self._gather(name, total, memory, first, build.add(first, min(length, _SERIAL)), 1)
        self._barrier()

    def _exchange(self, result: Variable, value: Expression, source: Expression) -> None:
        memory = self._shared_scratch(result.type)
        self.out.append(Store((self.item, build.cast(value, memory.element)), memory))
        self._barrier()
        self._set(result, build.cast(Load(memory.element, (source,), memory), result.type))
        self._barrier()
