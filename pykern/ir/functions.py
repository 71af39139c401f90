"""Operations written in terms of simpler ones, once for every back end and for any number of lanes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache

from pykern.ir import build
from pykern.ir.build import apply, choose
from pykern.ir.nodes import Call, Expression, Function, Variable
from pykern.ir.types import Type

# Gives a value a name inside the function that is being defined.
Let = Callable[[str, Expression], Expression]

# A least-squares fit of erfc(x) * exp(x * x) / t as a polynomial in t - 1/2, where t = 2 / (2 + x) and x < 11.
_SCALED_ERFC = (
    0.510791358,
    0.687160972,
    0.558942709,
    0.145740245,
    -0.172006197,
    -0.102911462,
    0.0971059312,
    0.0463923584,
    -0.0663674308,
    0.0106629422,
)


def call(name: str, *operands: Expression) -> Expression:
    function = _define(name, operands[0].type)
    return Call(function.result.type, operands, function)


@cache
def _define(name: str, type: Type) -> Function:
    body = BODIES[name]
    suffix = "" if type.name in ("int32", "float32") and name not in ("mod", "floordiv") else f"_{type}"
    return define(body.__name__.lstrip("_") + suffix, body, type)


def define(name: str, body: Callable[..., Expression], type: Type) -> Function:
    """The function that `body(let, *parameters)` builds. Its parameters are all of `type`."""
    bindings: list[tuple[Variable, Expression]] = []

    def let(label: str, value: Expression) -> Expression:
        bindings.append((build.variable(label, value.type), value))
        return bindings[-1][0]

    parameters = tuple(build.variable(label, type) for label in list(inspect.signature(body).parameters)[1:])
    return Function(name, parameters, bindings, body(let, *parameters))


def polynomial(variable: Expression, coefficients: Sequence[float]) -> Expression:
    total: Expression = build.constant(coefficients[-1], variable.type)
    for coefficient in coefficients[-2::-1]:
        total = apply("add", apply("mul", total, variable), coefficient)
    return total


def _minimum(let: Let, a: Expression, b: Expression) -> Expression:
    return choose(apply("lt", b, a), b, a)


def _maximum(let: Let, a: Expression, b: Expression) -> Expression:
    return choose(apply("gt", b, a), b, a)


def _from_end(let: Let, index: Expression, length: Expression) -> Expression:
    return choose(apply("lt", index, 0), build.add(index, length), index)


def _wrapping(name: str, *operands: Expression) -> Expression:
    """C leaves signed overflow undefined, and defines unsigned."""
    type = operands[0].type
    return build.cast(apply(name, *(build.cast(operand, type.unsigned) for operand in operands)), type)


def _wrap_add(let: Let, a: Expression, b: Expression) -> Expression:
    return _wrapping("add", a, b)


def _wrap_sub(let: Let, a: Expression, b: Expression) -> Expression:
    return _wrapping("sub", a, b)


def _wrap_mul(let: Let, a: Expression, b: Expression) -> Expression:
    return _wrapping("mul", a, b)


def _wrap_neg(let: Let, a: Expression) -> Expression:
    return _wrapping("neg", a)


def _wrap_abs(let: Let, a: Expression) -> Expression:
    return choose(apply("lt", a, 0), _wrapping("neg", a), a)


def _safe_divisor(let: Let, b: Expression) -> Expression:
    """The hardware traps on 0, and on -1 with the most negative dividend."""
    traps = apply("or", apply("eq", b, 0), apply("eq", b, -1)) if b.type.is_signed else apply("eq", b, 0)
    return let("divisor", choose(traps, build.constant(1, b.type), b))


def _overshoots(let: Let, rest: Expression, b: Expression) -> Expression:
    """Whether truncating gave a remainder of the wrong sign."""
    return let(
        "overshoots", apply("and", apply("ne", rest, 0), apply("ne", apply("lt", rest, 0), apply("lt", b, 0)))
    )


def _floor_mod(let: Let, a: Expression, b: Expression) -> Expression:
    if a.type.is_float:
        rest = let("rest", apply("fmod", a, b))
        return apply("copysign", choose(_overshoots(let, rest, b), apply("add", rest, b), rest), b)
    rest = let("rest", apply("remainder", a, _safe_divisor(let, b)))
    return choose(_overshoots(let, rest, b), build.add(rest, b), rest) if a.type.is_signed else rest


def _floor_divide(let: Let, a: Expression, b: Expression) -> Expression:
    if a.type.is_float:
        rest = let("rest", apply("fmod", a, b))
        truncated = let("truncated", apply("div", apply("sub", a, rest), b))
        near = let("near", choose(_overshoots(let, rest, b), apply("sub", truncated, 1), truncated))
        below, ratio = let("below", apply("floor", near)), let("ratio", apply("div", a, b))
        whole = choose(apply("gt", apply("sub", near, below), 0.5), apply("add", below, 1), below)
        return choose(apply("eq", b, 0), ratio, apply("copysign", whole, ratio))
    divisor = _safe_divisor(let, b)
    result = let("truncated", apply("quotient", a, divisor))
    if a.type.is_signed:
        overshoots = _overshoots(let, let("rest", apply("remainder", a, divisor)), b)
        result = choose(
            apply("eq", b, -1), apply("neg", a), build.subtract(result, build.cast(overshoots, a.type))
        )
    return choose(apply("eq", b, 0), 0, result)


def _is_short(count: Expression) -> Expression:
    return apply("lt", build.cast(count, count.type.unsigned), count.type.bits)


def _shift_left(let: Let, value: Expression, count: Expression) -> Expression:
    return choose(_is_short(count), apply("shl", value, apply("and", count, value.type.bits - 1)), 0)


def _shift_right(let: Let, value: Expression, count: Expression) -> Expression:
    last = value.type.bits - 1
    emptied = apply("shr", value, last) if value.type.is_signed else 0
    return choose(_is_short(count), apply("shr", value, apply("and", count, last)), emptied)


def _range_length(let: Let, start: Expression, stop: Expression, step: Expression) -> Expression:
    first, end, stride = (build.cast(value, start.type.unsigned) for value in (start, stop, step))
    rises = let("rises", apply("gt", step, 0))
    runs = choose(
        rises, apply("lt", start, stop), apply("logical_and", apply("ne", step, 0), apply("gt", start, stop))
    )
    distance = let("distance", choose(rises, apply("sub", end, first), apply("sub", first, end)))
    magnitude = choose(rises, stride, apply("neg", stride))
    return choose(runs, apply("add", apply("quotient", apply("sub", distance, 1), magnitude), 1), 0)


def _exp_minus_one(let: Let, x: Expression) -> Expression:
    series = apply("mul", x, polynomial(x, [1 / math.factorial(power + 1) for power in range(8)]))
    return choose(apply("lt", apply("abs", x), 0.5), series, apply("sub", apply("exp", x), 1))


def _log_one_plus(let: Let, x: Expression) -> Expression:
    # The second factor undoes the rounding of 1 + x.
    rounded = let("rounded", apply("add", x, 1))
    corrected = apply("mul", apply("log", rounded), apply("div", x, apply("sub", rounded, 1)))
    return choose(apply("or", apply("eq", rounded, 1), apply("eq", x, math.inf)), x, corrected)


def _safe_tanh(let: Let, x: Expression) -> Expression:
    # tanh(10) rounds to 1, and exp would overflow further out.
    bounded = call("min", apply("abs", x), build.constant(10, x.type))
    grown = let("grown", call("expm1", apply("mul", bounded, 2)))
    return apply("copysign", apply("div", grown, apply("add", grown, 2)), x)


def _complementary_erf(let: Let, x: Expression) -> Expression:
    size = let("size", apply("abs", x))
    t = let("t", apply("div", 2, apply("add", size, 2)))
    scaled = apply("mul", t, polynomial(let("centred", apply("sub", t, 0.5)), _SCALED_ERFC))
    tail = let("tail", apply("mul", scaled, apply("exp", apply("neg", apply("mul", size, size)))))
    return choose(apply("lt", x, 0), apply("sub", 2, tail), tail)


def _error_function(let: Let, x: Expression) -> Expression:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(9)]
    series = apply("mul", x, polynomial(let("square", apply("mul", x, x)), terms))
    far = apply("copysign", apply("sub", 1, call("erfc", apply("abs", x))), x)
    return choose(apply("lt", apply("abs", x), 0.8), series, far)


def _cube_root(let: Let, x: Expression) -> Expression:
    size = let("size", apply("abs", x))
    guess = let("guess", apply("exp2", apply("div", apply("log2", size), 3)))
    # One step of Newton's method recovers what the logarithm lost.
    step = apply("div", apply("sub", apply("div", size, apply("mul", guess, guess)), guess), 3)
    is_ordinary = apply("and", apply("gt", size, 0), apply("lt", size, math.inf))
    return choose(is_ordinary, apply("copysign", apply("add", guess, step), x), x)


def _hypotenuse(let: Let, x: Expression, y: Expression) -> Expression:
    larger = let("larger", apply("fmax", apply("abs", x), apply("abs", y)))
    scale = let("scale", choose(apply("gt", larger, 0), larger, 1))
    a, b = let("a", apply("div", x, scale)), let("b", apply("div", y, scale))
    length = apply("mul", scale, apply("sqrt", apply("add", apply("mul", a, a), apply("mul", b, b))))
    return choose(apply("eq", larger, math.inf), larger, length)


def _stirling_series(let: Let, x: Expression) -> Expression:
    """What Stirling's formula lacks of the logarithm of gamma, for x of at least 4."""
    inverse = let("inverse", apply("div", 1, x))
    return apply(
        "mul", inverse, polynomial(apply("mul", inverse, inverse), (1 / 12, -1 / 360, 1 / 1260, -1 / 1680))
    )


def _half_turn_sine(let: Let, x: Expression) -> Expression:
    """sin(pi * x), with no error from a large x."""
    whole = let("whole", apply("rint", x))
    sine = let("sine", apply("sin", apply("mul", apply("sub", x, whole), math.pi)))
    return let("signed_sine", choose(apply("eq", apply("fmod", whole, 2), 0), sine, apply("neg", sine)))


def _gamma(let: Let, x: Expression) -> Expression:
    size = let("size", call("min", apply("abs", x), build.constant(40, x.type)))
    is_small = let("is_small", apply("lt", size, 4))
    raised = let("raised", choose(is_small, apply("add", size, 4), size))
    # Half of the power at a time, which does not overflow before the result does.
    root = let("root", apply("pow", raised, apply("sub", apply("mul", raised, 0.5), 0.25)))
    scale = apply("mul", apply("exp", _stirling_series(let, raised)), math.sqrt(2 * math.pi))
    part = let("part", apply("mul", apply("mul", root, apply("exp", apply("neg", raised))), scale))
    # So `part * root / skipped` is gamma(size) times size where that is small, and gamma(size) elsewhere.
    skipped = let("skipped", choose(is_small, polynomial(size, (6, 11, 6, 1)), 1))
    positive = apply("div", apply("mul", part, root), choose(is_small, apply("mul", skipped, size), 1))
    sine = _half_turn_sine(let, x)
    mirror = apply("div", apply("mul", skipped, math.pi), choose(is_small, sine, apply("mul", sine, size)))
    negative = choose(apply("eq", sine, 0), math.nan, apply("div", apply("div", mirror, part), root))
    return choose(apply("lt", x, 0), negative, apply("copysign", positive, x))


def _log_gamma(let: Let, x: Expression) -> Expression:
    size = let("size", apply("abs", x))
    logarithm = let("logarithm", apply("log", size))
    leading = apply("mul", apply("sub", size, 0.5), apply("sub", logarithm, 1))
    far = let(
        "far",
        apply("add", leading, apply("add", _stirling_series(let, size), (math.log(2 * math.pi) - 1) / 2)),
    )
    mirror = apply("log", apply("div", math.pi, apply("abs", _half_turn_sine(let, x))))
    far = choose(apply("lt", x, 0), apply("sub", apply("sub", mirror, logarithm), far), far)
    near = choose(
        apply("lt", size, 1e-8), apply("neg", logarithm), apply("log", apply("abs", call("gamma", x)))
    )
    is_pole = apply(
        "or", apply("eq", size, math.inf), apply("and", apply("le", x, 0), apply("eq", x, apply("rint", x)))
    )
    is_zero = apply("or", apply("eq", x, 1), apply("eq", x, 2))
    return choose(is_pole, math.inf, choose(is_zero, 0, choose(apply("lt", size, 8), near, far)))


BODIES: dict[str, Callable[..., Expression]] = {
    "add": _wrap_add,
    "sub": _wrap_sub,
    "mul": _wrap_mul,
    "neg": _wrap_neg,
    "abs": _wrap_abs,
    "min": _minimum,
    "max": _maximum,
    "from_end": _from_end,
    "mod": _floor_mod,
    "floordiv": _floor_divide,
    "lshift": _shift_left,
    "rshift": _shift_right,
    "range_length": _range_length,
    # These are accurate to float32.
    "expm1": _exp_minus_one,
    "log1p": _log_one_plus,
    "tanh": _safe_tanh,
    "erf": _error_function,
    "erfc": _complementary_erf,
    "gamma": _gamma,
    "lgamma": _log_gamma,
    "cbrt": _cube_root,
    "hypot": _hypotenuse,
}
