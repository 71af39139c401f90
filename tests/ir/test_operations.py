"""The typing rules, and every simplification in `build` against the evaluation of what it replaces."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pykern as pk
from pykern.ir import build
from pykern.ir.identities import IDENTITIES
from pykern.ir.nodes import Constant, Operation, Swizzle, Variable
from pykern.ir.operations import OPERATIONS, evaluate, result_type
from pykern.ir.types import SCALARS, aggregate

MASK, PAIR = pk.bool_.with_lanes(4), aggregate(("a", pk.int32), ("b", pk.int32))


@pytest.mark.parametrize(
    ("name", "operands", "stated", "expected"),
    [
        ("add", [pk.half4, pk.half4], None, pk.half4),
        ("add", [pk.float32, pk.float16], None, None),
        ("add", [pk.float32], None, None),
        ("add", [pk.bool_, pk.bool_], None, None),
        ("add", [PAIR, PAIR], None, None),
        ("div", [pk.int32, pk.int32], None, None),
        ("lt", [pk.int4, pk.int4], None, MASK),
        ("logical_and", [pk.bool_, pk.bool_], None, pk.bool_),
        ("logical_and", [MASK, MASK], None, None),
        ("select", [pk.bool_, pk.int4, pk.int4], None, pk.int4),
        ("select", [MASK, pk.int4, pk.int4], None, None),
        ("where", [MASK, pk.int4, pk.int4], None, pk.int4),
        ("where", [pk.bool_, pk.int4, pk.int4], None, None),
        ("dot", [pk.half4, pk.half4], None, pk.float16),
        ("cast", [pk.int4], pk.half4, pk.half4),
        ("cast", [pk.int32], pk.half4, None),
        ("cast", [pk.int32], PAIR, None),
        ("bitcast", [pk.int4], pk.float4, pk.float4),
        ("bitcast", [pk.int32], pk.float64, None),
        ("vector", [pk.int32], pk.int4, pk.int4),
        ("vector", [pk.int32] * 2, pk.int4, None),
        ("vector", [pk.int32] * 2, pk.float2, None),
    ],
)
def test_result_types(name, operands, stated, expected):
    assert result_type(name, operands, stated) is expected


def value_of(expression, values):
    if isinstance(expression, Variable):
        return values[expression]
    if isinstance(expression, Constant):
        return np.full((SAMPLES, expression.type.lanes), expression.value, expression.type.dtype)
    operands = [value_of(operand, values) for operand in expression.operands]
    if isinstance(expression, Swizzle):
        return operands[0][:, expression.lanes]
    with np.errstate(all="ignore"):
        return evaluate(expression.name, expression.type, *operands)


SAMPLES = 16


def unknown(data, type, values):
    variable = build.variable("x", type)
    bits = np.random.default_rng(data.draw(st.integers(0, 999))).integers(256, size=(SAMPLES, type.size))
    values[variable] = bits > 127 if type.is_bool else bits.astype(np.uint8).view(type.dtype)
    edges = [-0.0, 0.0, np.nan, -np.inf, -0.5] if type.is_float else [type.minimum, type.maximum, 0, 1]
    values[variable][: len(edges)] = np.array(edges, type.dtype)[:, None]
    return variable


def assert_same(simplified, plain, values):
    assert simplified.type is plain.type
    # Text tells the zeros apart, and takes every NaN for the same.
    assert repr(value_of(simplified, values).tolist()) == repr(value_of(plain, values).tolist())


def operand_types(name, type):
    return [pk.bool_, type, type] if name in ("select", "where") else [type] * OPERATIONS[name].arity


@pytest.mark.parametrize(
    ("name", "rule"), [(name, rule) for name, rules in IDENTITIES.items() for rule in rules], ids=str
)
@settings(max_examples=3)
@given(data=st.data())
def test_each_identity_applies_and_keeps_the_value(name, rule, data):
    for type in (scalar for scalar in SCALARS if scalar.kind in rule.kinds):
        values, types = {}, operand_types(name, type)
        assert result_type(name, types) is type
        operands = [unknown(data, each, values) for each in types]
        operands[rule.at] = build.constant(rule.value, types[rule.at])
        simplified = build.operation(name, type, tuple(operands), exact=rule.needs_exact)
        assert simplified is operands[rule.keeps]
        assert_same(simplified, Operation(type, tuple(operands), name), values)


@settings(max_examples=300)
@given(st.sampled_from(sorted(IDENTITIES)), st.data())
def test_nothing_else_changes_a_value(name, data):
    type = data.draw(st.sampled_from([each for each in SCALARS if each.kind in OPERATIONS[name].kinds]))
    values = {}
    numbers = [data.draw(st.sampled_from([None, None, 0, -0.0, 1, -1, 2])) for _ in range(3)]
    operands = tuple(
        unknown(data, each, values) if number is None else build.constant(number, each)
        for each, number in zip(operand_types(name, type), numbers)
    )
    simplified = build.operation(name, type, operands, exact=data.draw(st.booleans()))
    assert_same(simplified, Operation(type, operands, name), values)


def test_a_users_product_with_zero_is_kept_for_what_it_may_report():
    assert isinstance(build.apply("mul", build.variable("x", pk.int32), 0), Operation)


@settings(max_examples=60)
@given(st.data())
def test_swizzles_of_vectors_and_swizzles_keep_the_value(data):
    values, count = {}, data.draw(st.sampled_from([1, 4]))
    lanes = [data.draw(st.sampled_from([None, 0.0, -0.0])) for _ in range(count)]
    parts = tuple(
        unknown(data, pk.float32, values) if lane is None else build.constant(lane, pk.float32)
        for lane in lanes
    )
    plain, simplified = Operation(pk.float4, parts, "vector"), build.operation("vector", pk.float4, parts)
    for width in data.draw(st.sampled_from([(1,), (4, 1), (4, 2), (2, 4, 1)])):
        picked = tuple(data.draw(st.integers(0, plain.type.lanes - 1)) for _ in range(width))
        plain = Swizzle(plain.type.with_lanes(width), (plain,), picked)
        simplified = build.swizzle(simplified, *picked)
    assert_same(simplified, plain, values)
