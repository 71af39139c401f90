"""float32 functions made of plain arithmetic, so that they run across a whole vector.

docs/cpu.md states their errors. The polynomials are Chebyshev fits to the remainder of each series.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from pykern.ir import build
from pykern.ir.build import Operand, apply, bitcast
from pykern.ir.functions import polynomial
from pykern.ir.nodes import Expression, Function, Variable
from pykern.ir.types import Type, float32, int32

# Adding this rounds a small float to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**23
# The high part has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS = 0x3F3504F3

# (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2, and (tanh(x) - x) / x**3 in x**2 for |x| <= 0.625.
_EXP = (0.5, 0.166665767, 0.0416665542, 0.00836323288, 0.00139262508)
_TANH = (-0.333333289, 0.133327697, -0.0538509096, 0.020997179, -0.00609671417)


class _Formula:
    def __init__(self, type: Type) -> None:
        self.type = type
        self.bindings: list[tuple[Variable, Expression]] = []

    def let(self, value: Expression) -> Variable:
        self.bindings.append((build.variable("step", value.type), value))
        return self.bindings[-1][0]

    def exp(self, x: Expression) -> Expression:
        x = self.let(apply("min", apply("max", x, -104.0), 89.0))
        shifted = self.let(_madd(x, math.log2(math.e), _ROUNDER))
        whole = self.let(apply("sub", shifted, _ROUNDER))
        return self._scaled_exp(_madd(whole, -_LN2_LOW, _madd(whole, -_LN2_HIGH, x)), shifted)

    def exp2(self, x: Expression) -> Expression:
        x = self.let(apply("min", apply("max", x, -151.0), 129.0))
        shifted = self.let(apply("add", x, _ROUNDER))
        fraction = apply("sub", x, apply("sub", shifted, _ROUNDER))
        return self._scaled_exp(apply("mul", fraction, math.log(2)), shifted)

    def _scaled_exp(self, rest: Expression, shifted: Expression) -> Expression:
        """exp(rest) * 2 ** (shifted - _ROUNDER), scaled in two steps to reach subnormals and infinity."""
        rest = self.let(rest)
        result = apply("add", _madd(apply("mul", rest, rest), polynomial(rest, _EXP), rest), 1.0)
        exponent = self.let(apply("sub", bitcast(shifted, int32), 0x4B400000 - 2 * 127))
        half = self.let(apply("shr", exponent, 1))
        for biased in (half, apply("sub", exponent, half)):
            result = apply("mul", result, bitcast(apply("shl", biased, 23), float32))
        return result

    def log(self, x: Expression) -> Expression:
        exponent, rest = self._split_log(x)
        return _log_edges(x, _madd(exponent, _LN2_HIGH, _madd(exponent, _LN2_LOW, rest)))

    def log2(self, x: Expression) -> Expression:
        exponent, rest = self._split_log(x)
        return _log_edges(x, _madd(rest, math.log2(math.e), exponent))

    def _split_log(self, x: Expression) -> tuple[Expression, Expression]:
        """e and log(m), where x = m * 2 ** e and m is within a factor of sqrt(2) of 1."""
        subnormal = self.let(apply("lt", x, 2.0**-126))
        normal = apply("where", subnormal, apply("mul", x, 2.0**23), x)
        bits = self.let(apply("sub", bitcast(normal, int32), _SQRT_HALF_BITS))
        exponent = self.let(build.cast(apply("shr", bits, 23), self.type))
        mantissa = bitcast(apply("add", apply("and", bits, (1 << 23) - 1), _SQRT_HALF_BITS), float32)
        excess = self.let(apply("sub", mantissa, 1.0))
        # log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2 s = f - s f.
        ratio = self.let(apply("div", excess, apply("add", excess, 2.0)))
        square = self.let(apply("mul", ratio, ratio))
        tail = apply("mul", square, polynomial(square, (2 / 3, 2 / 5, 2 / 7, 2 / 9)))
        return (
            self.let(apply("where", subnormal, apply("sub", exponent, 23.0), exponent)),
            _madd(ratio, apply("sub", tail, excess), excess),
        )

    def tanh(self, x: Expression) -> Expression:
        size = self.let(apply("abs", x))
        square = self.let(apply("mul", x, x))
        small = _madd(apply("mul", size, square), polynomial(square, _TANH), size)
        grown = self.exp(apply("mul", apply("min", size, 10.0), 2.0))
        large = apply("sub", 1.0, apply("div", 2.0, apply("add", grown, 1.0)))
        return apply("copysign", apply("where", apply("lt", size, 0.625), small, large), x)


def _madd(left: Expression, right: Operand, addend: Operand) -> Expression:
    # Not "fma", which a machine without the instruction would emulate slowly.
    return apply("add", apply("mul", left, right), addend)


def _log_edges(x: Expression, result: Expression) -> Expression:
    result = apply("where", apply("lt", x, math.inf), result, x)
    return apply(
        "where",
        apply("le", x, 0.0),
        apply("where", apply("eq", x, 0.0), build.constant(-math.inf, x.type), math.nan),
        result,
    )


_FORMULAS: dict[str, Callable[[_Formula, Expression], Expression]] = {
    "exp": _Formula.exp,
    "exp2": _Formula.exp2,
    "log": _Formula.log,
    "log2": _Formula.log2,
    "tanh": _Formula.tanh,
}


@cache
def function(name: str, type: Type) -> Function | None:
    """What stands in for the operation, if anything does."""
    if type.scalar is not float32 or name not in _FORMULAS:
        return None
    formula, x = _Formula(type), build.variable("x", type)
    result = _FORMULAS[name](formula, x)
    return Function(name, (x,), formula.bindings, result)
