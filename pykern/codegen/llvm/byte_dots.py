"""The operation "dot_bytes" on a gang's vectors: x86's VNNI, ARM's dot products, or sums of lanes."""

from __future__ import annotations

from functools import partial

from pykern.codegen.llvm.builder import literal, spell
from pykern.codegen.llvm.gang import Gang
from pykern.ir.types import Type, int8, int32

_BYTES = int8.with_lanes(4)


def dot_bytes(gang: Gang, left: Type, right: Type, repeat: int, operands: list[str]) -> str:
    """Each of the `operands` holds `repeat` values."""
    features = gang.builder.features
    if "avxvnni" in features or {"avx512vnni", "avx512vl"} <= features:
        step, make = min(max(repeat, 4), 16 if "avx512vnni" in features else 8), _on_x86
    elif "dotprod" in features and left is right:
        step, make = 4, _on_arm
    else:
        step, make = repeat, _by_lanes

    def part(text: str, type: Type, first: int) -> str:
        """An instruction's worth, for which a short gang is repeated."""
        picks = [(first * type.lanes + lane) % (repeat * type.lanes) for lane in range(step * type.lanes)]
        return text if step == repeat else gang.shuffle(spell(type, repeat), text, picks)

    parts = [
        make(gang, left, right, step, *map(partial(part, first=first), operands, (left, right, int32)))
        for first in range(0, repeat, step)
    ]
    if repeat < step:
        return gang.shuffle(spell(int32, step), parts[0], range(repeat))
    return gang.concatenate(int32, parts, step)


def _on_x86(gang: Gang, left: Type, right: Type, count: int, a: str, b: str, total: str) -> str:
    """The instruction takes one unsigned vector and one signed. Flipping the top bit moves a byte by 128."""
    builder, words, held = gang.builder, spell(int32, count), spell(_BYTES, count)

    def instruction(total: str, unsigned: str, signed: str) -> str:
        factors = [builder.pure(f"bitcast {held} {text} to {words}") for text in (unsigned, signed)]
        function = f"llvm.x86.avx512.vpdpbusd.{32 * count}"
        return builder.pure(builder.call(words, function, *((words, text) for text in (total, *factors))))

    if left is not right:
        return instruction(total, *((b, a) if left.is_signed else (a, b)))
    top = literal(-128, _BYTES, count)
    moved = builder.pure(f"xor {held} {a}, {top}")
    order = 1 if left.is_signed else -1
    result, excess = (
        instruction(total, *(moved, b)[::order]),
        instruction("zeroinitializer", *(top, b)[::order]),
    )
    return builder.pure(f"sub {words} {result}, {excess}")


def _on_arm(gang: Gang, left: Type, right: Type, count: int, a: str, b: str, total: str) -> str:
    words, held = spell(int32, count), spell(_BYTES, count)
    function = f"llvm.aarch64.neon.{'us'[left.is_signed]}dot.v4i32.v16i8"
    return gang.builder.pure(gang.builder.call(words, function, (words, total), (held, a), (held, b)))


def _by_lanes(gang: Gang, left: Type, right: Type, count: int, a: str, b: str, total: str) -> str:
    pure, wide = gang.builder.pure, spell(int32, 4 * count)
    a, b = (
        pure(f"{'zs'[type.is_signed]}ext {spell(type, count)} {text} to {wide}")
        for type, text in ((left, a), (right, b))
    )
    products = pure(f"mul {wide} {a}, {b}")
    for lane in range(4):
        term = gang.shuffle(wide, products, range(lane, 4 * count, 4))
        total = pure(f"add {spell(int32, count)} {total}, {term}")
    return total
