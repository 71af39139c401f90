"""A failed check records its fault, and returns from the kernel with the record's position as its status.

Here the kernel's `RECORD` is the start of a ring of them, and the first holds the count of those taken. Threads and
launches may fault at once, and the host reads each record long before its turn comes round again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pykern.codegen.llvm import arithmetic
from pykern.codegen.llvm.builder import Builder
from pykern.codegen.llvm.gang import Gang, Value
from pykern.ir.faults import RECORD_BYTES, RING, VALUES
from pykern.ir.nodes import Expression
from pykern.ir.types import bool_, int64

_STORES = "\n".join(
    f"  %{name}.at = getelementptr i64, ptr %record, i64 {at}\n  store i64 %{name}, ptr %{name}.at"
    for at, name in enumerate(VALUES, 1)
)
_FAULT = f"""\
define internal i32 @fault(ptr %ring, i32 %tag, i32 %site, {", ".join(f"i64 %{name}" for name in VALUES)}) \
cold noinline nounwind {{
  %taken = atomicrmw add ptr %ring, i32 1 monotonic
  %turn = urem i32 %taken, {len(RING)}
  %status = add i32 %turn, {RING.start}
  %record = getelementptr [{RECORD_BYTES} x i8], ptr %ring, i32 %status
  store i32 %site, ptr %record
  %tag.at = getelementptr i32, ptr %record, i64 1
  store i32 %tag, ptr %tag.at
{_STORES}
  ret i32 %status
}}"""


def check(gang: Gang, report: Any, evaluate: Callable[[Expression], Value], ring: str, tag: str) -> None:
    """Writes a `Report`. Goes on with the same mask if every running item passes."""
    builder, test = gang.builder, evaluate(report.operands[0])
    if test.text == "true":
        return
    fails = arithmetic.apply(gang, "not", bool_, [test]).text
    failing = gang.mask if test.is_uniform else gang.restrict(fails)
    passes = test.text if test.is_uniform else builder.pure(f"xor i1 {gang.any(str(failing))}, true")
    if gang.retreat and gang.assumptions:
        # The items run again one by one, and that code has the report.
        return gang.assume(passes)
    failed, passed = builder.new_block("failed"), builder.new_block("passed")
    builder.branch(passes, passed, failed)
    builder.block.terminator += ', !prof !{!"branch_weights", i32 1000000, i32 1}'
    builder.enter(failed)
    mask, retreat, gang.mask, gang.retreat = gang.mask, gang.retreat, failing, None
    with builder.scope():
        fail(builder, ring, tag, str(report.number), first_values(gang, map(evaluate, report.operands[1:])))
    gang.mask, gang.retreat = mask, retreat
    builder.enter(passed)


def first_values(gang: Gang, values: Iterable[Value]) -> list[str]:
    """Those of the first item that is running, as i64s."""
    builder, bits, item, texts = gang.builder, f"i{gang.width}", "0", []
    if gang.mask:
        item = builder.fresh(
            builder.call(bits, f"llvm.cttz.{bits}", (bits, gang.bits(gang.mask)), ("i1", "true"))
        )
    for value in values:
        text = value.text
        if gang.width > 1 and not value.is_uniform:
            held = gang.held_as(value._replace(stride=None))
            text = builder.fresh(f"extractelement {held} {gang.spread(value)}, {bits} {item}")
        texts.append(arithmetic.convert(gang, text, value.type, int64, 1))
    return texts


def fail(builder: Builder, ring: str, tag: str, site: str, values: list[str]) -> None:
    """Ends the present block, and the kernel."""
    arguments = ", ".join([f"ptr {ring}", f"i32 {tag}", f"i32 {site}", *(f"i64 {value}" for value in values)])
    builder.declarations[_FAULT] = None
    builder.block.terminator = f"ret i32 {builder.fresh(f'call i32 @fault({arguments})')}"
