import itertools
from collections import defaultdict

import numpy as np
import pytest

import pykern as pk
from pykern.ir import walk
from pykern.ir.analysis.bounds import Bounds
from pykern.ir.nodes import Source
from pykern.transforms.simplify import simplify
from pykern.transforms.ssa import into_ssa
from tests.ir import programs

SEEDS = [0, *(pytest.param(first, marks=pytest.mark.sweep) for first in (100, 200, 300, 400))]


def claims(kernel, bounds):
    """For each statement: the range of each integer that it is sure to compute, and which is below which."""
    found = defaultdict(lambda: ([], []))
    for statement in bounds.visit(kernel.body):
        parts = [*statement.operands, *(part for part in walk.parts(statement) if not part.operands)]
        parts = [part for part in dict.fromkeys(parts) if part.type.is_integer][:5]
        ranges, orders = found[statement]
        ranges += [(part, bounds.range(part)) for part in parts]
        for (left, right), margin in itertools.product(itertools.permutations(parts, 2), (0, 1)):
            if bounds.is_at_most(left, right, margin):
                orders.append(
                    (left, right, margin, bounds.range(left).high + margin > bounds.range(right).low)
                )
    return found


@pytest.mark.parametrize("first", SEEDS)
@pytest.mark.parametrize("launch", [None, programs.LAUNCHES[1]])
def test_every_claim_holds_in_every_run(first, launch):
    symbolic = 0
    for seed in range(first, first + 100):
        kernel = programs.draw(seed)
        into_ssa(kernel)
        simplify(kernel)
        known = launch and dict(zip((Source(None, "grid"), programs.SIZE, programs.NUMBER), launch))
        found = claims(kernel, Bounds(kernel, known))
        for item in programs.items(kernel, [launch] if launch else programs.LAUNCHES):
            for statement, _, variables in item.steps:
                ranges, orders = found[statement]
                values = {part: item.value(part, variables) for part, _ in ranges}
                for part, (low, high, zeros) in ranges:
                    assert low <= values[part] <= high and not values[part] % 2 ** min(zeros, 8), seed
                for left, right, margin, is_symbolic in orders:
                    assert values[left] + margin <= values[right], seed
                    symbolic += is_symbolic
    assert symbolic > 500


def survives(body):
    """Whether the store of 77, which each body guards, is still in the emitted code."""
    lines = "".join(f"\n    {line}" for line in ["i = pk.global_id(0)", *body.splitlines()])
    array = np.zeros(8, np.int32)
    return "77" in pk.from_source(f"@pk.kernel(checked=False)\ndef guarded(a, b, n: int):{lines}").source(
        "opencl", array, array.copy(), 3
    )


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(len(a)):\n    if not j < len(a): b[j] = 77",
        "for j in range(len(a) - 1, -1, -1):\n    if j >= len(a) or j < 0: b[j] = 77",
        "for j in range(1, len(a) - 1):\n    for k in range(j):\n        if k + 2 >= len(a): b[j] = 77",
        "if i >= pk.grid_size(0): b[i] = 77",
        "if i < len(a) and len(a) <= len(b):\n    if i >= len(b): b[i] = 77",
        "inside = i + 1 < len(a)\nif not inside: return\nif i >= len(a): b[i] = 77",
        "if min(i, len(a) - 1) >= len(a): b[i] = 77",
        "j = i\nif j >= len(a): j = len(a) - 1\nif j >= len(a): b[i] = 77",
        "if len(a) > 0 and a[i] % len(a) >= len(a): b[i] = 77",
        "for j in range(len(a) // 2):\n    if 2 * j + 1 >= len(a): b[j] = 77",
        "b[i] = (77 if i >= n else 1) if i < n else 2",
    ],
)
def test_a_certain_test_goes(body):
    assert not survives(body)


@pytest.mark.parametrize(
    "body",
    [
        "for j in range(len(a)):\n    if j >= len(b): b[j] = 77",
        "for j in range(len(a)):\n    if j + 1 >= len(a): b[j] = 77",
        "if a[i] % len(a) >= len(a): b[i] = 77",
        "if a[0] < n:\n    a[0] = n\n    if a[0] >= n: b[i] = 77",
        "j = 0\nwhile j < n:\n    j += 1\n    if j >= n: b[j] = 77",
    ],
)
def test_an_uncertain_test_stays(body):
    assert survives(body)


def test_chains_longer_than_pythons_stack():
    steps = "k = k + 1\nok = k < n\nif ok: k = k - 1\n" * 350
    assert survives(f"k = i & 7\n{steps}if k > i: b[i] = 77")
