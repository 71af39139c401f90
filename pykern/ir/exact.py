"""Where integers meet floats and Python rounds nothing: comparisons, and the rounding of a quotient."""

from __future__ import annotations

import math

from pykern.ir import build
from pykern.ir.build import apply, choose
from pykern.ir.functions import Let
from pykern.ir.nodes import Constant, Expression
from pykern.ir.types import Type, holds

# Each comparison, and the one that says the same of its operands swapped.
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})


def compare(let: Let, name: str, whole: Expression, real: Expression) -> Expression:
    """An integer against a float with as many lanes."""
    is_held = isinstance(whole, Constant) and build.constant(whole.value, real.type).value == whole.value
    if is_held or holds(real.type, whole.type):
        return apply(name, build.cast(whole, real.type), real)
    whole, real = let("whole", whole), let("real", real)
    # Rounding keeps the order, so it can only make a tie. The float is then whole, or just past the last integer.
    near = let("near", build.cast(whole, real.type))
    is_tie = apply("and", apply("eq", near, real, exact=True), apply("lt", real, whole.type.maximum + 1))
    untied = apply(name, near, real)
    if name not in ("lt", "le", "ne"):
        untied = apply("and", untied, apply("ne", near, real))
    else:
        untied = apply("or", untied, apply("eq", near, real))
    return choose(is_tie, apply(name, whole, build.cast(real, whole.type)), untied)


def compare_integer(name: str, whole: Expression, bound: float) -> Expression:
    """An integer against a constant float."""
    type = whole.type
    if type.minimum <= bound <= type.maximum and (name not in ("eq", "ne") or bound % 1 == 0):
        return apply(name, whole, math.ceil(bound) if name in ("lt", "ge") else math.floor(bound))
    is_true = name == "ne" or (name != "eq" and (bound > 0 if name in ("lt", "le") else bound < 0))
    return apply("ge" if is_true else "lt", whole, type.minimum)


def rounded_quotient(let: Let, name: str, dividend: Expression, divisor: Expression) -> Expression:
    """One of the `ROUNDINGS` of a quotient of integers. The divisor is not 0."""
    if name == "floor":
        return apply("floordiv", dividend, divisor)
    dividend = let("dividend", dividend)
    below, rest = (
        let("below", apply("floordiv", dividend, divisor)),
        let("rest", apply("mod", dividend, divisor)),
    )
    rises = apply("ne", rest, 0)
    if name == "trunc":
        rises = apply("and", rises, apply("lt", below, 0))
    elif name == "rint":
        lacking = let("lacking", apply("sub", divisor, rest))
        is_past = choose(apply("gt", divisor, 0), apply("gt", rest, lacking), apply("lt", rest, lacking))
        is_odd = apply("ne", apply("and", below, 1), 0)
        rises = choose(apply("eq", rest, lacking), is_odd, is_past)
    return apply("add", below, build.cast(rises, below.type))


def saturated(value: Expression, type: Type) -> Expression:
    """An integer as the nearest one of `type`, which is what becomes of a float."""
    if value.type.minimum < type.minimum:
        value = apply("max", value, type.minimum)
    if value.type.maximum > type.maximum:
        value = apply("min", value, type.maximum)
    return build.cast(value, type)
