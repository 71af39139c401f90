from collections import namedtuple

import numpy as np
import pytest

import pykern as pk
from pykern.ir import build, walk
from pykern.ir.aggregate_nodes import construct, field
from pykern.ir.nodes import Assign, Kernel
from pykern.ir.printer import show_expression
from pykern.ir.verifier import verify
from pykern.transforms.aggregates import split_aggregates
from tests.graph.reference import kernel_names

Found = namedtuple("Found", "value place")


def search(a, limit):
    for j in range(len(a)):
        if a[j] > limit:
            return Found(a[j], (j, True)), 7
    return Found(0, (-1, False)), 7


def test_tuples_that_meet_are_one_value_until_they_are_split(device):
    @pk.kernel
    def first_above(a, out):
        i = pk.global_id(0)
        found, seven = search(a, i)
        low, high = (found.value, i) if found.place[1] else (i, seven)
        out[i] = 1000 * low + 10 * high + found.place[0]

    a, out, expected = np.array([0.5, 2.5, 1], np.float32), np.zeros(5, np.float32), []
    for i in range(5):
        (value, (place, is_found)), seven = search(a, i)
        expected.append(1000 * value + 10 * i + place if is_found else 1000 * i + 10 * seven + place)
    first_above[5](a, out, device=device)
    assert out.tolist() == expected


def test_members_are_assigned_at_once_and_named_after_their_place():
    x, y = build.constant(1, pk.int32), build.constant(2, pk.int32)
    first = construct({"a": x, "inner": construct({"b": y})})
    pair, other = build.variable("pair", first.type), build.variable("other", first.type.fields["inner"])
    swapped = construct({"a": field(field(pair, "inner"), "b"), "inner": construct({"b": field(pair, "a")})})
    body = [Assign((first,), pair), Assign((swapped,), pair), Assign((field(pair, "inner"),), other)]
    kernel = Kernel("swap", body, pk.Precision.F32, pk.int32, None, 32)
    verify(kernel)
    split_aggregates(kernel)
    verify(kernel)
    assert not any(part.type.fields for part in walk.expressions(kernel.body))
    values = {}
    for statement in kernel.body:
        exec(f"{statement.target.name} = {show_expression(statement.operands[0])}", {}, values)
    assert (values["pair_a"], values["pair_inner_b"], values["other_b"]) == (2, 1, 1)


def step(total, count, term):
    if term > 0:
        return total + term, count + 1
    return total, count


def test_a_sum_of_halves_is_seen_through_a_tuple(device):
    @pk.kernel
    def add_up(a, out):
        total, count = a[0], 0
        for j in range(1, len(a)):
            total, count = step(total, count, a[j])
        out[0] = total

    out = np.zeros(1, np.float32)
    add_up[1](np.array([2048, 1, 1, 1], np.float16), out, device=device)
    assert out[0] == 2051


def test_so_is_a_sum_into_memory():
    @pk.kernel
    def add_up(a, out):
        for j in range(len(a)):
            out[0] = step(out[0], 0, a[j])[0]

    with pytest.raises(pk.CompileError, match="would round to half at every step"):
        add_up.source("opencl", *np.ones((2, 4), np.float16))


def test_a_kernel_with_an_aggregate_is_fused():
    @pk.kernel
    def spread(src: pk.Tensor, dst: pk.Tensor):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        v = src.Read(x, y, s)
        low, high = (v.x, v.y) if v.x < v.y else (v.y, v.x)
        dst.Write(v * (high - 2 * low), x, y, s)

    data, graph = np.random.default_rng(0).integers(-9, 9, (2, 3, 4)).astype(np.float32), pk.Graph()
    negated = pk.ops.neg(graph.input(data.shape))
    result = pk.empty_like(negated)
    spread[result.grid](negated, result)
    model = graph.compile([result], "interpret")
    assert any("neg + spread" in name for name in kernel_names(model))
    low, high = np.split(np.sort(-data[..., :2]), 2, -1)
    np.testing.assert_array_equal(model.run(data)[0], -data * (high - 2 * low))
