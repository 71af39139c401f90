"""The random operations as functions of integer and float arithmetic. `ir/philox.py` explains the steps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from pykern.ir import build, functions, philox
from pykern.ir.build import Operand, apply, bitcast
from pykern.ir.functions import Let
from pykern.ir.nodes import Call, Expression, Function, Operation
from pykern.ir.types import Type, float32, int32, uint32


def lowered(operation: Operation, has_wide_product: bool) -> Expression:
    function = _function(operation.name, operation.operands[0].type, has_wide_product)
    return Call(operation.type, operation.operands, function)


@cache
def _function(name: str, type: Type, has_wide_product: bool) -> Function:
    def body(let: Let, seed: Expression, offset: Expression) -> Expression:
        if type.lanes > 1:
            scalar, pairs = (
                _function(name, type.scalar, has_wide_product),
                zip(*map(build.lanes_of, (seed, offset))),
            )
            return build.vector([Call(scalar.result.type, pair, scalar) for pair in pairs])
        named = partial(_numbered, let, {})
        words = _words(named, seed, offset, has_wide_product, 2 if name == "randn" else 1)
        if name == "randn":
            return _normal(named, *words)
        return words[0] if name == "randint" else apply("mul", _magnitude(named, words[0]), philox.UNIT)

    return functions.define(name + str(type.lanes) * (type.lanes > 1), body, type)


def _numbered(let: Let, counts: dict[str, int], label: str, value: Expression) -> Expression:
    counts[label] = counts.get(label, 0) + 1
    return let(f"{label}{counts[label]}", value)


def _words(
    let: Let, seed: Expression, offset: Expression, has_wide_product: bool, count: int
) -> list[Expression]:
    """The first `count` words of the block.

    A vector unit multiplies the low halves of 64-bit lanes. So there a word stays in such a lane, with whatever
    the upper half holds, and no round has to shuffle.
    """
    held = uint32 if has_wide_product else seed.type

    def halves(label: str, value: Expression) -> list[Expression]:
        return [let(label, build.cast(half, held)) for half in (value, apply("shr", value, 32))]

    def product(word: Expression, multiplier: int) -> tuple[Expression, Expression]:
        if build.is_constant(word, 0):
            return word, word
        if has_wide_product:
            low, high = build.lanes_of(let("product", apply("mul_wide", word, multiplier)))
            return high, low
        whole = let("product", apply("mul", apply("and", word, philox.WORD), multiplier))
        return apply("shr", whole, 32), whole

    keys, zero = halves("key", seed), build.constant(0, held)
    words = [*halves("word", offset), zero, zero]
    for done in range(philox.ROUNDS):
        mixed = []
        for side in (0, 1) if done < philox.ROUNDS - 1 else (0,):
            high, low = product(words[2 - 2 * side], philox.MULTIPLIERS[1 - side])
            key = apply("add", keys[side], done * philox.KEY_STEPS[side] & philox.WORD)
            mixed += [let("word", apply("xor", high, apply("xor", words[1 + 2 * side], key))), low]
        words = mixed
    return [build.cast(word, uint32) for word in words[:count]]


def _magnitude(let: Let, word: Expression) -> Expression:
    signed = let("bits", bitcast(word, int32))
    return build.cast(apply("xor", signed, apply("shr", signed, 31)), float32)


def _polynomial(variable: Expression, coefficients: Sequence[float]) -> Operand:
    total: Operand = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = apply("fma", total, variable, coefficient)
    return total


def _normal(let: Let, first: Expression, second: Expression) -> Expression:
    uniform = apply("fmax", apply("mul", _magnitude(let, first), philox.UNIT), philox.LEAST)
    bits = let("bits", apply("add", bitcast(uniform, uint32), philox.ONE_BITS - philox.SQRT_HALF_BITS))
    exponent = apply("sub", build.cast(bitcast(apply("shr", bits, 23), int32), float32), 127)
    mantissa = bitcast(apply("add", apply("and", bits, philox.FRACTION), philox.SQRT_HALF_BITS), float32)
    excess = let("excess", apply("sub", mantissa, 1))
    rest = let("rest", apply("mul", excess, _polynomial(excess, philox.LOG)))
    square = let("square", apply("fma", exponent, philox.LOG_STEP, rest))
    guess = apply("sub", philox.INVERSE_ROOT_BITS, apply("shr", bitcast(square, uint32), 1))
    inverse = let("inverse", bitcast(guess, float32))
    radius, half_inverse = let("radius", apply("mul", square, inverse)), apply("mul", inverse, 0.5)
    for _ in range(philox.ROOT_STEPS):
        half_inverse = let("inverse", half_inverse)
        lack = let("lack", apply("fma", apply("neg", radius), half_inverse, 0.5))
        radius = let("radius", apply("fma", radius, lack, radius))
        half_inverse = apply("fma", half_inverse, lack, half_inverse)
    centred = apply("fma", _magnitude(let, second), philox.UNIT, -0.5)
    turn = let("turn", apply("sub", apply("abs", centred), 0.25))
    sine = apply("mul", turn, _polynomial(let("square", apply("mul", turn, turn)), philox.SINE))
    return apply("mul", radius, sine)
