"""Strides and uniformity, against what the items of a group really compute."""

import itertools
from collections import Counter, defaultdict

import pytest

from pykern.ir import walk
from pykern.ir.analysis.strides import Spacing, Strides
from pykern.ir.analysis.uniformity import within_group
from pykern.transforms.simplify import simplify
from pykern.transforms.ssa import into_ssa, out_of_ssa
from tests.ir import programs


def meetings(kernel):
    """Each statement on each trip, with the items of one group that reach it and their variables, by local id."""
    everyone = programs.items(kernel)
    for first in range(0, len(everyone), 4):
        met = defaultdict(dict)
        for number, item in enumerate(everyone[first : first + 4]):
            for statement, trips, variables in item.steps:
                met[statement, trips][number] = item, variables
        yield from ((statement, present) for (statement, _), present in met.items())


@pytest.mark.parametrize("passes", [(), (into_ssa,)])
def test_uniformity(passes):
    checked = 0
    for seed in range(120):
        kernel = programs.draw(seed)
        for step in passes:
            step(kernel)
        dependence = within_group(kernel)
        for statement, present in meetings(kernel):
            # A loop's own test is where its items part.
            assert len(present) == 4 or statement in dependence.divergence or statement.blocks, seed
            for variable in set(walk.read_by(statement)) - dependence.variables:
                assert len({variables[variable] for _, variables in present.values()}) == 1, seed
                checked += 1
    assert checked > 1000


@pytest.mark.parametrize("passes", [(into_ssa, simplify), (into_ssa, simplify, out_of_ssa)])
def test_strides(passes):
    checked = Counter()
    for seed in range(120):
        kernel = programs.draw(seed)
        for step in passes:
            step(kernel)
        strides = Strides(kernel, 0)
        for statement, present in meetings(kernel):
            for part in (*statement.operands, *walk.read_by(statement)):
                stride = strides.of(part)
                values = {
                    number: item.value(part, variables) for number, (item, variables) in present.items()
                }
                steps = {
                    right - left
                    for (at, left), (to, right) in itertools.pairwise(values.items())
                    if to == at + 1
                }
                if steps and stride is not Spacing.UNEVEN:
                    assert len(steps) == 1 if stride is Spacing.EVEN else steps == {stride}, seed
                    checked[stride] += 1
    assert all(checked[stride] > 5 for stride in (0, 1, -1, 2, Spacing.EVEN)), checked
