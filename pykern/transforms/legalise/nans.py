"""For NVIDIA: adds a test of the bits to each comparison of floats that its compilers would get wrong.

They bound floats as if there were no NaN, and so take `abs(x) >= 0` or `x * x > -1` for true. They also turn
`x if x < 0 else 0.0` into an instruction that prefers -0.0. Every other comparison is left as it is.
"""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.analysis.reals import LARGER, Facts, Reals, sides
from pykern.ir.nodes import Assign, Block, Constant, Expression, If, Kernel, Operation, Store
from pykern.ir.types import float32, promote
from pykern.targets.description import Target

_ORDERING = {*LARGER, "min", "max"}
_INFINITY = {32: 0x7F800000, 64: 0x7FF << 52}


def guard_comparisons(kernel: Kernel, target: Target) -> None:
    if target.forgets_nan and any(map(_orders_floats, walk.expressions(kernel.body))):
        _Guard(kernel.body).block(kernel.body, {})


def _orders_floats(part: Expression) -> bool:
    return type(part) is Operation and part.name in _ORDERING and part.operands[0].type.is_float


class _Guard:
    def __init__(self, body: Block) -> None:
        self.reals = Reals(body)
        parts = walk.everything(body)
        self.has_negative_zero = any(repr(part.value) == "-0.0" for part in walk.only(parts, Constant))
        # The comparisons that choose between one of their operands and a zero.
        self.extremes: set[Expression] = set()
        for part in parts:
            if type(part) is If:
                for holds, arm in zip((True, False), part.blocks):
                    results = [item.operands[-1] for item in arm if isinstance(item, Assign | Store)]
                    self._note(part.operands[0], holds, results)
            elif type(part) is Operation and part.name in ("select", "where"):
                self._note(part.operands[0], True, [part.operands[1]])
                self._note(part.operands[0], False, [part.operands[2]])

    def _note(self, condition: Expression, holds: bool, results: list[Expression]) -> None:
        test, holds = self.reals.test_of(condition, holds)
        if holds and (pair := sides(test)) and isinstance(test, Operation) and test.name in ("lt", "gt"):
            chosen = [self.reals.number(result) for result in results if result.type.is_float]
            for name, value, zero in (("max", *pair), ("min", *pair[::-1])):
                if self.reals.number(value) in chosen and self._loses_sign(name, zero):
                    self.extremes.add(test)

    def _loses_sign(self, name: str, first: Expression) -> bool:
        """Whether `first` may be a constant zero, to which the instruction would prefer the other zero."""
        is_possible = name == "min" or self.has_negative_zero
        return is_possible and (0, 0, False) in self.reals.ranges(first, {})

    def block(self, block: Block, facts: Facts) -> None:
        for statement in block:
            for at, inner in enumerate(statement.blocks):
                is_branch = isinstance(statement, If)
                self.block(
                    inner, self.reals.given(facts, statement.operands[0], at == 0) if is_branch else facts
                )
            if any(map(_orders_floats, walk.parts(statement))):
                statement.operands = tuple([self._guarded(operand, facts) for operand in statement.operands])

    def _guarded(self, value: Expression, facts: Facts) -> Expression:
        if not value.operands:
            return value
        result = walk.with_operands(
            value, tuple([self._guarded(operand, facts) for operand in value.operands])
        )
        if not (_orders_floats(value) and _orders_floats(result)):
            return result
        assert isinstance(value, Operation) and isinstance(result, Operation)
        if value.name in LARGER:
            return self._tested(result, value, value in self.extremes, facts)
        name, (first, second) = "lt" if value.name == "min" else "gt", result.operands
        plain, written = build.apply(name, second, first), build.apply(name, *value.operands[::-1])
        test = self._tested(plain, written, self._loses_sign(value.name, value.operands[0]), facts)
        return result if test is plain else build.choose(test, second, first)

    def _tested(self, test: Expression, written: Expression, is_extreme: bool, facts: Facts) -> Expression:
        """`test`, with what it needs. It is `written`, over operands that may have guards of their own."""
        pair, operands = sides(written), test.operands
        assert pair and isinstance(written, Operation)
        admits_equal = written.name in ("ge", "le")
        larger, smaller = (self.reals.ranges(side, facts) for side in pair)
        only_nan_fails = (admits_equal and self.reals.number(pair[0]) == self.reals.number(pair[1])) or any(
            (high.may_be_nan or low.may_be_nan)
            and (high.low > low.high or (admits_equal and high.low == low.high))
            for high in larger
            for low in smaller
        )
        magnitudes = [_magnitude(value) for value in operands if not isinstance(value, Constant)]
        for magnitude in magnitudes if only_nan_fails else ():
            test = build.apply("and", test, build.apply("le", magnitude, _INFINITY[magnitude.type.bits]))
        if is_extreme:
            # A true comparison never has two zeros, but no compiler sees that through a sum.
            first, second = map(_magnitude, operands)
            test = build.apply(
                "and", test, build.apply("gt", build.apply("sub", 0, build.apply("add", first, second)), 1)
            )
        return test


def _magnitude(value: Expression) -> Expression:
    """As bits, since the compiler would merge `value == value` into the comparison."""
    value = build.cast(value, promote(value.type, float32))
    bits = value.type.unsigned
    return build.apply("and", build.bitcast(value, bits.scalar), bits.maximum >> 1)
