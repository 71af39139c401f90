"""For NVIDIA: tests for NaN beside each comparison that only a NaN could fail.

Its assembler bounds floats as if there were no NaN, and so takes `abs(x) >= 0` or `x * x > -1` for true.
"""

from __future__ import annotations

import math

from pykern.ir import build, walk
from pykern.ir.nodes import Assign, Block, Constant, Definition, Expression, Kernel, Operation, Swizzle
from pykern.targets.description import Target

# A guess at what the assembler knows. One that is too narrow costs a needless test, and nothing else.
Bounds = tuple[float, float]

_ANYTHING = -math.inf, math.inf
_RESULTS = {
    **dict.fromkeys(("abs", "exp", "exp2", "sqrt", "rsqrt"), (0, math.inf)),
    **dict.fromkeys(("sin", "cos", "tanh"), (-1, 1)),
}
# Which operand a comparison says is the larger.
_LARGER = {"gt": 0, "ge": 0, "lt": 1, "le": 1}


def guard_comparisons(kernel: Kernel, target: Target) -> None:
    if target.forgets_nan and any(map(_compares_floats, walk.expressions(kernel.body))):
        _guard(kernel.body, {})


def _compares_floats(test: Expression) -> bool:
    return isinstance(test, Operation) and test.name in _LARGER and test.operands[0].type.is_float


def _guard(block: Block, known: dict[Expression, Bounds]) -> None:
    def guarded(test: Expression) -> Expression:
        if not _compares_floats(test):
            return test
        assert isinstance(test, Operation)
        larger, smaller = test.operands[_LARGER[test.name]], test.operands[1 - _LARGER[test.name]]
        least, most = _bounds(larger, known)[0], _bounds(smaller, known)[1]
        if least > most or (least == most and test.name in ("ge", "le")):
            for value in (larger, smaller):
                test = test if isinstance(value, Constant) else build.apply("and", test, _is_number(value))
        return test

    for statement in block:
        statement.operands = tuple(walk.transform(operand, guarded) for operand in statement.operands)
        before = known.copy() if statement.blocks else known
        for inner in statement.blocks:
            _guard(inner, after := before.copy())
            known.update({name: bounds for name, bounds in after.items() if bounds != before.get(name)})
        if isinstance(statement, Definition) and statement.target.type.is_float:
            is_plain = isinstance(statement, Assign)
            known[statement.target] = _bounds(statement.operands[0], known) if is_plain else _ANYTHING


def _bounds(value: Expression, known: dict[Expression, Bounds]) -> Bounds:
    if isinstance(value, Constant):
        return value.value, value.value
    if isinstance(value, Swizzle):
        return _bounds(value.operands[0], known)
    if not isinstance(value, Operation) or not value.type.is_float:
        return known.get(value, _ANYTHING)
    if value.name in _RESULTS:
        return _RESULTS[value.name]
    parts = [_bounds(operand, known) for operand in value.operands if operand.type.is_float] or [_ANYTHING]
    (low, high), (other_low, other_high) = parts[0], parts[-1]
    match value.name:
        case "neg":
            return -high, -low
        case "add":
            return low + other_low, high + other_high
        case "sub":
            return low - other_high, high - other_low
        case "mul" if walk.structure(value.operands[0]) == walk.structure(value.operands[1]):
            return 0, math.inf
        case "mul" if any(_is_negation(*pair) for pair in (value.operands, value.operands[::-1])):
            return -math.inf, 0
        case "copysign" if other_low > 0 or other_high < 0:
            return (0, math.inf) if other_low > 0 else (-math.inf, 0)
        case "cast" if value.operands[0].type.is_bool:
            return 0, 1
        case "mul":
            corners = [a * b if a and b else 0 for a in parts[0] for b in parts[1]]
            return min(corners), max(corners)
        case "cast" | "vector" | "select" | "where":
            return min(low for low, _ in parts), max(high for _, high in parts)
    return _ANYTHING


def _is_negation(value: Expression, of: Expression) -> bool:
    is_negated = isinstance(value, Operation) and value.name == "neg"
    return is_negated and walk.structure(value.operands[0]) == walk.structure(of)


def _is_number(value: Expression) -> Expression:
    """By its bits, as the compiler would merge `value == value` into the comparison."""
    bits = value.type.unsigned
    infinity = build.operation("bitcast", bits, (build.constant(math.inf, value.type),))
    magnitude = build.apply("and", build.operation("bitcast", bits, (value,)), bits.maximum >> 1)
    return build.apply("le", magnitude, infinity)
