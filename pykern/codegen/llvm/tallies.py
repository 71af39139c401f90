"""Atomic additions that nothing in the kernel looks at are summed by each thread, and then added once.

Otherwise the cores would take turns to own the cache line of a reduction's result.
"""

from __future__ import annotations

from pykern.codegen.llvm import arithmetic
from pykern.codegen.llvm.access import Access
from pykern.codegen.llvm.builder import Builder, mangle, spell
from pykern.codegen.llvm.gang import Gang, Value, constant, varying
from pykern.ir.analysis.definitions import Definitions
from pykern.ir.analysis.effects import effects_of
from pykern.ir.nodes import Atomic, Buffer, Kernel
from pykern.ir.types import bool_, int64


def unobserved_sums(kernel: Kernel) -> list[Buffer]:
    """The global buffers that are only added to, with the old values thrown away."""
    effects, used = effects_of(kernel.body), Definitions(kernel.body).uses
    return [
        buffer
        for buffer, writes in effects.writes.items()
        if isinstance(buffer, Buffer)
        and buffer.space == "global"
        and all(
            isinstance(access, Atomic)
            and access.name == "add"
            and access.target.type is buffer.element
            and access.target not in used
            for access in (*writes, *effects.reads.get(buffer, ()))
        )
    ]


class Tally:
    """What this thread has yet to add to one element of a buffer. It is made in the entry block."""

    def __init__(self, builder: Builder, buffer: Buffer) -> None:
        self.builder, self.type = builder, buffer.element
        self.nothing = constant(-0.0 if self.type.is_float else 0, self.type)
        self.place, self.total = builder.fresh("alloca ptr"), builder.fresh(f"alloca {spell(self.type)}")
        self._begin("null")

    def _begin(self, address: str) -> None:
        self.builder.do(f"store ptr {address}, ptr {self.place}")
        self.builder.do(f"store {spell(self.type)} {self.nothing.text}, ptr {self.total}")

    def _so_far(self) -> Value:
        return Value(self.type, self.builder.fresh(f"load {spell(self.type)}, ptr {self.total}"))

    def add(self, gang: Gang, address: str, value: Value) -> None:
        builder, held = self.builder, spell(self.type)
        moved, same = builder.new_block("moved"), builder.new_block("same")
        place = builder.fresh(f"load ptr, ptr {self.place}")
        builder.branch(builder.fresh(f"icmp eq ptr {place}, {address}"), same, moved)
        builder.enter(moved)
        with builder.scope():
            self.flush()
            self._begin(address)
        builder.jump(same)
        builder.enter(same)
        if gang.mask:
            value = gang.choose(varying(bool_, gang.mask), value, self.nothing)
        if gang.width > 1:
            terms = spell(self.type, gang.width), gang.spread(value)
            name, start = ("fadd", [(held, self.nothing.text)]) if self.type.is_float else ("add", [])
            call = builder.call(held, f"llvm.vector.reduce.{name}.{mangle(terms[0])}", *start, terms)
            value = Value(
                self.type, builder.fresh(call.replace("call", "call reassoc", 1) if start else call)
            )
        total = arithmetic.apply(gang, "add", self.type, [self._so_far(), value])
        builder.do(f"store {held} {total.text}, ptr {self.total}")

    def flush(self) -> None:
        builder = self.builder
        owed, paid = builder.new_block("owed"), builder.new_block("paid")
        place = builder.fresh(f"load ptr, ptr {self.place}")
        builder.branch(builder.fresh(f"icmp ne ptr {place}, null"), owed, paid)
        builder.enter(owed)
        with builder.scope():
            Access(Gang(builder, 1), place, self.type, constant(0, int64)).atomic(
                "add", [self._so_far()], True
            )
        builder.jump(paid)
        builder.enter(paid)
