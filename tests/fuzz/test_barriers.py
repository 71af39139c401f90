"""Barriers in uniform branches and loops, among branches that work items take apart. CPython runs the same text.

PoCL rebuilds the control flow round each barrier, and has sent whole groups down their first item's path.
"""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import pykern as pk

ITEMS = 16
UNIFORM = ("count", "count > 2", "count < 0", "pk.group_id(0) == 1")
DIVERGENT = ("p", "q", "not p", "p and v", "p or q", "all((p, v))", "v > 1", "w & 1")
SIMPLE = (
    *("p = v != -2", "q = w > v", "p, q = q, p", "v = w if p else a[i ^ 3]", "w = v if q else a[i]"),
    *("out[i, 0] += v", "out[i, w % 4] |= v", "out[i, 1] = i ^ 12 if v else w", "w += 1"),
)


def block(choose, depth, is_uniform, jumps):
    lines = []
    for _ in range(choose([1, 2, 3]) + depth // 3 * 2):
        kinds = ["simple"] * 2 + ["divergent"] * bool(depth) + ["barrier"] * is_uniform
        kind = choose(kinds + ["if", "if", "for", "while"] * (is_uniform and depth > 0))
        if kind in ("simple", "barrier"):
            lines.append(choose(SIMPLE) if kind == "simple" else "pk.barrier()")
        elif kind == "for":
            lines.append(f"for _ in range({choose(['count', 'count - 3', '2', 'pk.group_id(0)'])}):")
            lines += block(choose, depth - 1, True, ["break", "continue"])
        elif kind == "while":
            lines += [
                f"left{depth} = count - {choose([1, 3])}",
                f"while left{depth}:",
                f"    left{depth} -= 1",
            ]
            lines += block(choose, depth - 1, True, ["break", "continue"])
        else:
            heading = f"if {choose(UNIFORM if kind == 'if' else DIVERGENT)}:"
            for line in [heading, "else:"][: choose([1, 2])]:
                lines += [line, *block(choose, depth - 1, kind == "if", jumps)]
                if kind == "if" and line is heading and (jump := choose([""] * 6 + ["return", *jumps])):
                    lines.append(f"    {jump}")
    return [f"    {line}" for line in lines]


def check(seed, device):
    start = ["def kernel(a, out, count):", "i = pk.global_id(0)", "v = w = a[i]", "p, q = v < 2, i > 2"]
    body = block(random.Random(seed).choice, 3, True, [])
    text = "\n".join(["\n    ".join(start), *body, "    out[i, 2] += v if p else w + q"])
    a = np.random.default_rng(seed).integers(-2, 4, ITEMS, np.int32)
    actual, expected = np.zeros((2, ITEMS, 4), np.int32)
    for i in range(ITEMS):
        ids = SimpleNamespace(global_id=lambda _, i=i: i, group_id=lambda _, i=i: i // 8, barrier=int)
        exec(text, scope := {"pk": ids})
        scope["kernel"](a.tolist(), expected, 3)
    pk.from_source(text)[ITEMS](a, actual, 3, group=8, device=device)
    np.testing.assert_array_equal(actual, expected, text)


# Each of these has gone wrong on PoCL.
FOUND = (14, 6000)
MORE = (30, 159, 1240, 1328, 5335, 6024, 6176, 8176, *range(10))


@pytest.mark.parametrize("seed", [*FOUND, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in MORE)])
def test_work_items_keep_their_own_paths(device, seed):
    check(seed, device)


@pk.kernel(group=8)
def leave_at_different_times(out, count):
    i, rest = pk.global_id(0), 40
    for _ in range(count):
        pk.barrier()
    for k in range(i % 8):
        if k == 3 and i > 8:
            return
        out[i] += 1
    while rest > 1:
        rest //= 2
        if rest < i % 8:
            return
        out[i] += 10


def test_work_items_leave_loops_apart_after_the_last_barrier(device):
    leave_at_different_times[ITEMS](out := np.zeros(ITEMS, np.int32), 3)
    halvings = [sum(rest >= i % 8 for rest in (20, 10, 5, 2, 1)) for i in range(ITEMS)]
    assert out.tolist() == [3 if i > 11 else i % 8 + 10 * halvings[i] for i in range(ITEMS)]
