"""Bounds on every integer operation, signed and unsigned, at the ends of 8-bit types, where wrapping is common."""

import itertools
import operator
import random
from collections import Counter

import pytest

from pykern.ir import build, nodes
from pykern.ir.analysis.bounds import Bounds
from pykern.ir.precision import Precision
from pykern.ir.types import int8, int32, uint8

MEANINGS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    **{"min": min, "max": max, "and": operator.and_, "or": operator.or_},
    "floordiv": lambda left, right: left // right if right else 0,
    "mod": lambda left, right: left % right if right else 0,
    "lshift": lambda value, count: value << count if 0 <= count < 8 else 0,
    "rshift": lambda value, count: value >> (count if 0 <= count < 8 else 8),
    "shr": operator.rshift,
    "neg": operator.neg,
    "abs": abs,
    "cast": int,
}


def wrapped(value, type):
    return (value - type.minimum) % 256 + type.minimum


def some_values(draw, type):
    low = draw.choice((type.minimum, type.maximum - 5, 0, 1, 2, 61, wrapped(126, type), wrapped(-4, type)))
    return range(low, min(low + draw.choice((1, 3, 6)), type.maximum + 1))


def drawn(draw, type, known):
    """An operation on some of the `known`, and its value in each run."""
    name = draw.choice([name for name in MEANINGS if type.is_signed or name != "abs"])
    operands = [draw.choice([part for part in known if part.type is type or name == "cast"])]
    if name == "cast":
        type = uint8 if operands[0].type is int8 else int8
    elif name == "shr" or (name not in ("neg", "abs") and draw.random() < 0.4):
        operands.append(build.constant(draw.choice((1, 2, 3, 4, 7, *[-2] * (name != "shr"))), type))
    elif name not in ("neg", "abs"):
        operands.append(draw.choice([part for part in known if part.type is type]))
    columns = [known.get(part) or itertools.repeat(part.value) for part in operands]
    true = [*map(MEANINGS[name], *columns)]
    held = [wrapped(value, type) for value in true]
    is_exact = name in ("add", "sub", "mul", "neg") and type.is_signed and held == true
    return nodes.Operation(type, tuple(operands), name, is_exact), held


@pytest.mark.parametrize("type", [int8, uint8])
def test_every_claim_holds_for_every_pair_of_inputs(type):
    narrowed = Counter()
    for seed in range(500):
        draw = random.Random(seed)
        bounds = Bounds(nodes.Kernel("empty", [], Precision.F32, int32, None, 32, is_ssa=True))
        inputs = [nodes.Parameter(type, (), name, nodes.Source(at, "value")) for at, name in enumerate("xy")]
        spans = [some_values(draw, type) for _ in inputs]
        for parameter, span in zip(inputs, spans):
            bounds.assume(build.apply("ge", parameter, span[0]), True)
            bounds.assume(build.apply("gt", parameter, span[-1]), False)
        known = dict(zip(inputs, zip(*itertools.product(*spans))))
        known.update(drawn(draw, type, known) for _ in range(4))
        for part, values in known.items():
            low, high, zeros = bounds.range(part)
            assert all(low <= value <= high and not value % 2 ** min(zeros, 8) for value in values), seed
            narrowed[getattr(part, "name", None)] += high - low < 255
        for left, right in itertools.permutations(known, 2):
            least = min(map(operator.sub, known[right], known[left]))
            assert not bounds.is_at_most(build.cast(left, int32), build.cast(right, int32), least + 1), seed
    assert all(narrowed[name] for name in MEANINGS if type.is_signed or name != "abs"), narrowed
