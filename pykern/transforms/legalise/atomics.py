"""Builds the atomics that a target lacks from those that it has, mostly as loops on compare-and-swap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from pykern.errors import CompileError
from pykern.ir import build, encodings, walk
from pykern.ir.nodes import (
    Assign,
    Atomic,
    Block,
    Break,
    Buffer,
    Expression,
    If,
    Kernel,
    Statement,
    Variable,
    While,
)
from pykern.ir.types import Type, float32, uint8, uint32
from pykern.targets.description import Target


def legalise_atomics(kernel: Kernel, target: Target) -> None:
    statements = walk.statements(kernel.body)
    atomics = walk.only(statements, Atomic)
    if not all(_stays(atomic, target) for atomic in atomics):
        _Legaliser(statements, target).run(kernel.body)


def _stays(atomic: Atomic, target: Target) -> bool:
    return target.checked or (not atomic.adds_wider and _is_native(atomic.name, atomic.target.type, target))


def _is_native(name: str, type: Type, target: Target) -> bool:
    return not target.atomics.isdisjoint((type.name, f"{name} {type}"))


def swap_loop(
    buffer: Buffer,
    indices: tuple[Expression, ...],
    lane: int,
    seen: Variable,
    change: Callable[[Expression], Expression],
) -> Block:
    """Replaces an integer or a bool by its `change`, and leaves the old one in `seen`.

    The first swap changes nothing. It stands in for a load, which would race.
    """
    zero, expected = build.constant(0, seen.type), build.variable("expected", seen.type)
    attempt: Block = [
        Assign((seen,), expected),
        Atomic((*indices, expected, change(expected)), seen, "cas", buffer, lane),
        If((build.apply("eq", seen, expected),), [Break(())], []),
    ]
    return [Atomic((*indices, zero, zero), seen, "cas", buffer, lane), While((build.TRUE,), attempt)]


def _decoded(bits: Expression, type: Type) -> Expression:
    """A float narrower than float32 is given as one."""
    if not type.is_float:
        return build.cast(bits, type)
    return encodings.decode(build.cast(bits, uint32), type) if type.bits < 32 else build.bitcast(bits, type)


def _encoded(value: Expression, type: Type) -> Expression:
    if not type.is_float:
        return build.cast(value, type.unsigned)
    if type.bits < 32:
        return build.cast(encodings.encode(value, type), type.unsigned)
    return build.bitcast(build.cast(value, type), type.unsigned)


class _Legaliser(walk.Rewriter):
    kinds = ()

    def __init__(self, statements: list[Statement], target: Target) -> None:
        super().__init__()
        self.target = target
        self.used = {variable for statement in statements for variable in walk.read_by(statement)}
        self.names: dict[Buffer, set[str]] = defaultdict(set)
        for atomic in walk.only(statements, Atomic):
            self.names[atomic.buffer].add(atomic.name)

    def statement(self, statement: Statement) -> Iterable[Statement]:
        if not isinstance(statement, Atomic) or _stays(statement, self.target):
            return (statement,)
        type = statement.target.type
        if type.bits < 32 and statement.buffer.space == "local":
            _fill_words(statement.buffer)
        block: Block = []
        # A loop would read memory again on each trip.
        index, *values = (kept(block, operand) for operand in statement.operands)
        if _is_native("cas", type.unsigned, self.target):
            block += self._by_bits(statement, index, values)
        else:
            block += self._by_halves(statement, index, values[0])
        for inner in walk.statements(block):
            inner.span = statement.span
        return block

    def _by_bits(self, atomic: Atomic, index: Expression, values: list[Expression]) -> Block:
        name, type = atomic.name, atomic.target.type
        seen = build.variable("seen", type.unsigned)
        working = float32 if type.is_float and type.bits < 32 else uint8 if type.is_bool else type
        if type.is_float and values[0].type.bits > working.bits:
            working = values[0].type
        values = [build.cast(value, working) for value in values]
        # Where signs and exponents mean nothing, the same atomic on the bits will do.
        is_alike = (
            name in ("cas", "exchange") or type.is_bool or (type.is_integer and name not in ("min", "max"))
        )

        def change(bits: Expression) -> Expression:
            if name == "exchange":
                return _encoded(values[0], type)
            operation = "f" + name if type.is_float and name != "add" else name
            old = build.cast(_decoded(bits, working if type.is_bool else type), working)
            return _encoded(build.apply(operation, old, values[0]), type)

        if is_alike and _is_native(name, seen.type, self.target):
            operands = (index, *(_encoded(value, type) for value in values))
            block: Block = [replace(atomic, operands=operands, target=seen)]
        else:
            block = swap_loop(atomic.buffer, (index,), atomic.lane, seen, change)
        if atomic.target in self.used:
            block.append(Assign((build.cast(_decoded(seen, type), type),), atomic.target))
        return block

    def _by_halves(self, atomic: Atomic, index: Expression, value: Expression) -> Block:
        """One 32-bit atomic on each half of a 64-bit integer. Between them the element is torn, so none may look."""
        name, type, buffer = atomic.name, atomic.target.type, atomic.buffer
        is_separable = (
            type.is_integer and name in ("add", "and", "or", "xor") and self.names[buffer] == {name}
        )
        if not is_separable or (atomic.target in self.used and not atomic.may_tear):
            raise CompileError(
                f"{self.target.device.name} has no 64-bit atomics, and work items may share this element of "
                f"{buffer.name!r}, which holds {type}",
                f"Use an array of {type.name.replace('64', '32')}, or give each work item its own element."
                + " Adding alone works, if the old value is not used." * type.is_integer,
                atomic.span,
            )
        block: Block = []
        bits = build.cast(value, type.unsigned)
        low, high = kept(block, build.cast(bits, uint32)), build.cast(build.apply("shr", bits, 32), uint32)
        old_low, old_high = build.variable("low", uint32), build.variable("high", uint32)
        block.append(Atomic((index, low), old_low, name, buffer, 2 * atomic.lane))
        if name == "add":
            carries = build.apply("lt", build.apply("add", old_low, low), low)
            high = build.apply("add", high, build.cast(carries, uint32))
        high = kept(block, high)
        upper = Atomic((index, high), old_high, name, buffer, 2 * atomic.lane + 1)
        changes = build.apply("ne", high, -1 if name == "and" else 0)
        if atomic.target not in self.used:
            return [*block, If((changes,), [upper], [])]
        # A sum overflows where that of its upper halves does, so never where they are left alone.
        halves = build.apply("shl", build.cast(old_high, bits.type), 32), build.cast(old_low, bits.type)
        return [
            *block,
            If((changes,), [upper], [Assign((build.constant(0, uint32),), old_high)]),
            Assign((build.cast(build.apply("or", *halves), type),), atomic.target),
        ]


def kept(block: Block, value: Expression) -> Expression:
    """`value` as it is at the end of `block`, fit to be used again and again."""
    if not value.operands and not isinstance(value, walk.READS):
        return value
    block.append(Assign((value,), variable := build.variable("operand", value.type)))
    return variable


def _fill_words(buffer: Buffer) -> None:
    """A back end may swap a narrow element as part of its 32-bit word, which must then lie in the array."""
    buffer.aligned = True
    buffer.shape = (build.constant(-(-buffer.length // 4) * 4, buffer.shape[0].type),)
