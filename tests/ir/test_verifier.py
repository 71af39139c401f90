"""Each broken rule is refused. Every other test shows that kernels which keep them pass."""

import pytest

from pykern.compiler.checking import verify_stage
from pykern.compiler.stages import Stage
from pykern.ir import build, matrix_nodes, tile_nodes
from pykern.ir.nodes import (
    Assert,
    Assign,
    Break,
    Buffer,
    Collective,
    Feed,
    For,
    If,
    Kernel,
    Leave,
    Load,
    Operation,
    Region,
    Return,
    Store,
    While,
    WorkItem,
)
from pykern.ir.precision import Precision
from pykern.ir.types import abstract_float, float16, float32, int32
from pykern.targets.description import DeviceDescription, Target

ZERO, ONE, TWO = (build.constant(number, int32) for number in range(3))
ID = WorkItem(int32, (), "global_id")
TEST = build.apply("lt", ID, 3)
X, Y, K = (build.variable(name, int32) for name in "xyk")
LOCAL = Buffer("scratch", int32, "local", (TWO,))
PLACE = Load(int32, (ZERO,), LOCAL)
SUMS, PANELS = matrix_nodes.WarpgroupSums(8, float32), matrix_nodes.Panels(64, 0, True)
HOPPER = Target(DeviceDescription(), matrices="mma", warpgroups=True)


def let(variable, value=ONE):
    return Assign((value,), variable)


def use(value):
    return Store((ZERO, value), LOCAL)


def feed(value=ONE):
    return Feed((value,), (X,))


def count(stop, *body):
    return For((ZERO, stop, ONE), K, [*body])


def columns(length):
    return tile_nodes.TileIndex(int32, (), length)


def product():
    return matrix_nodes.StartProduct((PLACE, PLACE), SUMS, (float16, float16), (PANELS, PANELS), True)


def check(body, stage=Stage.TRACED, is_ssa=False, target=HOPPER):
    verify_stage(Kernel("broken", body, Precision.F32, int32, (32, 1, 1), 32, is_ssa=is_ssa), stage, target)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ([If((TEST,), [let(X)], []), use(X)], "x is not assigned on every path"),
        ([count(ID, let(X)), use(X)], "x is not assigned on every path"),
        ([count(TWO, If((TEST,), [Break(())], []), let(X)), use(X)], "x is not assigned on every path"),
        ([count(TWO, use(K)), use(K)], "k is not assigned on every path"),
        ([let(X), count(X, let(X))], "its body changes its range"),
        ([Return(()), let(X)], "statements follow it"),
        ([Break(())], "outside a loop"),
        ([Leave((), Region((), []))], "it has no region"),
        ([use(ONE)] * 2, "stands in two places"),
        ([let(X, Operation(int32, (ONE, build.constant(1, float32)), "add"))], "ill typed"),
        ([feed()], "it is in SSA form"),
        ([let(X, build.apply("add", columns(4), columns(8)))], "do not fit"),
        ([let(X, columns(6))], r"extent \(1, 6\)"),
        ([tile_nodes.TileDot((columns(8), columns(8), ZERO), X, 4, 8, 4, False)], "do not fit"),
        ([tile_nodes.TileLoad((PLACE, ONE, ZERO), X)], "wrong operand types"),
        ([let(Y, columns(4)), use(tile_nodes.Supplied(int32, (), 0))], "nothing is supplied"),
        ([matrix_nodes.Fragment((ONE,), X, "round")], "wrong operands"),
        ([matrix_nodes.OpenProducts((), (SUMS,))], "undeclared sums"),
        ([matrix_nodes.SetSums((), SUMS), product()], "no batch of products is open"),
        ([matrix_nodes.SetSums((), SUMS), matrix_nodes.OpenProducts((), ()), product()], "never committed"),
        ([matrix_nodes.SimdZero((), matrix_nodes.SimdSums(1, 1))], "SimdZero is left"),
    ],
)
def test_at_any_stage(body, problem):
    with pytest.raises(AssertionError, match=problem):
        check(body)


def test_paths_that_are_sure_to_assign():
    check([count(TWO, let(X)), use(X)])
    check([While((build.TRUE,), [let(X), If((TEST,), [Break(())], [])]), use(X)])
    check([If((TEST,), [Return(())], [let(X)]), use(X)])
    check([feed(), count(ID, If((TEST,), [feed(TWO), Break(())], []), feed(K)), use(X)], is_ssa=True)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ([let(X), let(X)], "x is defined twice"),
        ([If((TEST,), [feed()], [])], "does not feed the merges"),
        ([feed(), count(ID, If((TEST,), [Break(())], []), feed())], "does not feed its loop's merges"),
        ([feed(), use(X)], "no paths meet after it"),
        ([If((TEST,), [feed()], [feed()]) for _ in range(2)], "does not belong to one meeting"),
        ([count(TWO, let(X)), use(X)], "x is not assigned on every path"),
    ],
)
def test_ssa_form(body, problem):
    with pytest.raises(AssertionError, match=problem):
        check(body, is_ssa=True)


@pytest.mark.parametrize(
    ("statement", "stage"),
    [
        (Region((), []), Stage.INLINED),
        (let(X, columns(4)), Stage.UNTILED),
        (Assert((TEST,), ""), Stage.ADDRESSED),
        (use(build.cast(build.cast(ID, abstract_float), int32)), Stage.UNTILED),
        (let(X, WorkItem(int32, (), "grid_size")), Stage.ADDRESSED),
        (Collective((ONE,), X, "group", "sum"), Stage.LOWERED),
        (let(X, build.apply("floordiv", ID, 3)), Stage.LOWERED),
    ],
)
def test_what_a_stage_removes(statement, stage):
    check([statement], Stage(stage - 1))
    with pytest.raises(AssertionError, match="is left"):
        check([statement], stage)
