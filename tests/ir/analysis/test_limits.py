"""Every bound that `Limits` gives, against the values that random kernels on Python's integers really have."""

import contextlib
import operator

import pytest

from pykern.ir import build, nodes, walk
from pykern.ir.analysis.affine import ZERO
from pykern.ir.analysis.limits import Limits
from pykern.ir.analysis.paths import Paths
from pykern.ir.terms import FUNCTIONS
from pykern.ir.types import int8, int32, int64, uint32
from pykern.transforms.ssa import into_ssa
from tests.ir import programs

LAUNCHES = [*programs.LAUNCHES, programs.Launch(4, 6, 2**40 + 1), programs.Launch(4, 2, -(2**62))]


class Generator(programs.Generator):
    """Adds what matters in 64 bits: large constants and shifts, wrapping types, sums in loops, and run-time steps."""

    def __init__(self, seed):
        super().__init__(seed, int64)

    def integer(self, known, depth=2):
        pick, chance = self.random.choice, self.random.random()
        if not depth or chance > 0.3:
            return super().integer(known, depth)
        first, second = self.integer(known, depth - 1), self.integer(known, depth - 1)
        if chance < 0.06:
            return build.apply("add", first, build.apply("rshift", second, pick((1, 31, 56, 62))))
        if chance < 0.12:
            return build.apply(pick(("add", "mul", "floordiv", "mod")), first, pick((2**31, -(2**40), 3**38)))
        if chance < 0.17:
            return build.apply(pick(("or", "xor")), first, pick((second, build.apply("not", second))))
        if chance < 0.2:
            return build.cast(build.cast(first, pick((int8, int32))), int64)
        if chance < 0.25:
            name = pick(("add", "sub", "mul", "and", "min", "mod", "floordiv", "lshift", "rshift"))
            return build.cast(
                build.apply(name, *(build.cast(side, uint32) for side in (first, second))), int64
            )
        operands = first, pick((self.leaves[-2], second))
        return nodes.Bounded(int64, operands, "a view", pick((True, False)))

    def loop(self, known, depth):
        *before, loop = super().loop(known, depth)
        total, pick = self.random.choice(self.names[:3]), self.random.choice
        step = build.apply(
            pick(("add", "sub", "mul", "rshift", "max")), total, self.integer(known, pick((0, 1)))
        )
        loop.body.insert(pick((1, len(loop.body))), nodes.Assign((step,), total))
        if isinstance(loop, nodes.For) and self.random.random() < 0.3:
            start, end = pick(self.leaves), build.variable("last", int64)
            before.append(nodes.Assign((build.apply("add", start, pick((3, -3))),), end))
            loop.operands = start, end, self.leaves[-1]
        return [*before, loop]


class FaultError(Exception):
    pass


class Item(programs.Item):
    """Stops at its first fault. If it `goes_on`, an index out of range is none."""

    def __init__(self, kernel, launch, number, goes_on):
        self.goes_on = goes_on
        with contextlib.suppress(FaultError):
            super().__init__(kernel, launch, number)

    def reach(self, statement, trips):
        values = super().reach(statement, trips)
        if isinstance(statement, nodes.For) and not values[2]:
            raise FaultError
        return values

    def value(self, node, variables):
        if isinstance(node, nodes.Bounded):
            index, length = (self.value(operand, variables) for operand in node.operands)
            place = index + length if index < 0 and node.wraps else index
            if not (0 <= place < length or (self.goes_on and length >= 0)):
                raise FaultError
            return place
        if not (isinstance(node, nodes.Operation) and node.type.is_integer) or node.name == "select":
            return super().value(node, variables)
        name, operands = node.name, [self.value(operand, variables) for operand in node.operands]
        if (name in ("floordiv", "mod") and not operands[1]) or ("shift" in name and operands[1] < 0):
            raise FaultError
        if "shift" in name:
            result = getattr(operator, name)(operands[0], min(operands[1], 64))
        else:
            bits = {"or": operator.or_, "xor": operator.xor, "not": operator.invert}
            result = (programs.MEANINGS | bits)[name](*operands)
        wrapped = (result - node.type.minimum) % 2**node.type.bits + node.type.minimum
        if wrapped != result and node.type is int64:
            raise FaultError
        return wrapped


def worked_out(form, launch, known):
    for term in form.terms.keys() - known.keys():
        if isinstance(subject := term.subject, nodes.Source):
            known[term] = {programs.SIZE: launch.size, programs.NUMBER: launch.number}.get(
                subject, launch.grid
            )
        else:
            known[term] = FUNCTIONS[subject[0]](*(worked_out(part, launch, known) for part in subject[1:]))
    return form.constant + sum(factor * known[term] for term, factor in form.terms.items())


def claims(kernel, stops):
    """For each statement: integers, each with sums that it is never below and sums that it is never above."""
    paths, found = Paths(kernel, frozenset(), stops), {}
    limits = Limits(paths)
    for statement in walk.statements(kernel.body):
        parts = [*statement.operands, *walk.read_by(statement)]
        found[statement] = [
            (
                part,
                *(
                    [
                        limits.above(part, ZERO, sign, path, False) * sign
                        for path in (None, paths.at[statement])
                    ]
                    for sign in (1, -1)
                ),
            )
            for part in dict.fromkeys(parts)
            if part.type.is_integer and not isinstance(part, nodes.Constant)
        ]
    return found


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.sweep) for first in range(10, 400, 10))]
)
def test_every_bound_holds_in_every_run(first):
    tight = 0
    for seed in range(first, first + 10):
        kernel, stops = Generator(seed).kernel(), seed % 4 > 0
        into_ssa(kernel)
        found = claims(kernel, stops)
        for launch in LAUNCHES:
            known = {}
            ranges = {
                statement: [
                    (
                        part,
                        max(worked_out(low, launch, known) for low in lows),
                        min(worked_out(high, launch, known) for high in highs),
                    )
                    for part, lows, highs in own
                ]
                for statement, own in found.items()
            }
            for number in (0, 1, launch.grid - 1):
                item = Item(kernel, launch, number, not stops)
                for statement, _, variables in item.steps:
                    for part, low, high in ranges[statement]:
                        try:
                            value = item.value(part, variables)
                        except FaultError:
                            continue
                        assert low <= value <= high, (seed, launch, number)
                        tight += low < high and value in (low, high)
    assert tight > 200
