"""Compound arguments in launches that are warm, bound, tuned, pickled or part of a graph."""

import copy
import dataclasses
import pickle
from typing import NamedTuple

import numba
import numpy as np
import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.runtime import launcher

pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)
POINT = np.dtype([("x", "f4"), ("z", "c8")], align=True)


@dataclasses.dataclass
class Step:
    dt: float
    shift: complex = 0j

    def of(self, x):
        return self.dt * x


class Pair(NamedTuple):
    first: object
    second: object = None


@pk.kernel
def move(points, step, *extras: pk.Array):
    point = points[pk.global_id(0)]
    point.x += step.of(1) + sum(extra[0] for extra in extras)
    point.z += step.shift


@pk.kernel
def add(out, pair: Pair):
    i = pk.global_id(0)
    out[i] = pair.first[i] + (0 if pair.second is None else pair.second)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *values, **more: calls.append(1) or original(*values, **more))
    return calls


@pytest.mark.parametrize("place", [np.array, pk.array])
def test_new_values_are_a_warm_launch(device, monkeypatch, place):
    one, first = np.ones(1, np.float32), place(np.zeros(4, POINT))
    move[4](first, Step(0.5), one)
    prepared, points = counted(monkeypatch, launcher, "prepare"), place(np.zeros(4, POINT))
    move[4](points, Step(2.0, 1j), one)
    move[4](points, Step(0.25, 3 + 0j), 2 * one)
    assert np.asarray(points).tolist() == [(5.25, 3 + 1j)] * 4
    assert not prepared
    compiled = counted(monkeypatch, compilation, "_new")
    move[4](points, Step(1, 2), one)
    assert np.asarray(points).tolist() == [(7.25, 5 + 1j)] * 4
    assert not compiled


def test_a_warm_launch_sees_another_form(device):
    out, real = np.zeros(2, np.complex64), np.array([1, 2], np.float32)
    for pair in 2 * [Pair(real), Pair(real, 2.0), Pair(real, 2j), Pair(real * 1j, 2.0), Pair((5, 6j), 2.0)]:
        add[2](out, pair)
        np.testing.assert_array_equal(out, np.array(pair.first) + (pair.second or 0))


def test_a_changed_method_recompiles(device, monkeypatch):
    points = np.zeros(1, POINT)
    move[1](points, Step(2.0))
    monkeypatch.setattr(Step, "of", lambda self, x: 10 * self.dt)
    move[1](points, Step(2.0))
    assert points["x"] == 22
    hiding = Step(2.0)
    hiding.of = abs
    with pytest.raises(pk.CompileError, match="'of' is not a field of Step"):
        move[1](points, hiding)


def test_a_bound_launch_follows_a_dataclass(device):
    points, step = pk.array(np.zeros(2, POINT)), Step(1.0)
    launch = move.bind(2, points, step, static_shapes=True)
    launch()
    step.dt, step.shift = 0.5, 1j
    launch()
    launch()
    assert points.numpy().tolist() == [(2, 2j)] * 2


def test_tuning_leaves_the_arguments_alone(device):
    tuned, points = pk.autotune(group=[1, 2], key=["points"])(move), np.zeros(4, POINT)
    tuned[4](points, Step(1.0, 1j), np.ones(1, np.float32))
    assert points.tolist() == [(2, 1j)] * 4
    rest = pk.from_source("def kernel(*arrays, size: pk.Const = 1):\n    arrays[0][0].x = size")
    pk.autotune(size=[7])(rest)[1](points, None)
    assert points["x"][0] == 7


def test_pickles(device):
    kernel = pk.from_source(
        "def kernel(out, both: tuple[pk.Const, complex], *rest: pk.Const):\n"
        "    out[0][rest[0]] = both[1] * len(both[0])"
    )
    points = pickle.loads(pickle.dumps(pk.array(np.ones(1, POINT))))
    kernel[1](points, ("a", 1), "z")
    pickle.loads(pickle.dumps(kernel))[1](points, ("abc", 1j), "z")
    assert copy.deepcopy(points).numpy().tolist() == [(1, 3j)]


def test_a_graph(device):
    @pk.kernel
    def blend(dst, table, *terms):
        x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
        dst.Write(sum(weight * src.Read(x, y, s) for weight, src in terms) + table[x].z.imag, x, y, s)

    table, graph = np.array([(0, 1j), (0, 2j)], POINT), pk.Graph()
    a, b = graph.input((1, 2, 4)), graph.input((1, 2, 4))
    dst = pk.empty_like(a)
    blend[dst.grid](dst, table, (2.0, a), (3.0, pk.ops.relu(b)))
    data = np.arange(8, dtype=np.float32).reshape(1, 2, 4)
    (result,) = graph.compile(dst, device=device).run(data, data - 4)
    np.testing.assert_array_equal(result, 2 * data + 3 * np.maximum(data - 4, 0) + [[1], [2]])


def test_numba_is_told_what_it_cannot_pass(device):
    @numba.njit
    def caller(out):
        add[1](out, out)

    with pytest.raises(Exception, match="'out' is a tuple, a record, complex or None"):
        caller(np.zeros(1, complex))


@pk.kernel
def typed(pair: tuple[int, pk.Array], z: pk.complex64 | None = None):
    pass


def endless():
    step = dataclasses.make_dataclass("Link", ["following"])(None)
    step.following = step
    return step


UNION = np.dtype({"names": ["x", "z"], "formats": ["f4", "c8"], "offsets": [0, 0]})
ONE = np.zeros(1, POINT)
REFUSALS = {
    "'pair' takes a tuple, not list": lambda: typed[1]([1, ONE]),
    "'pair' takes a tuple of 2, not of 1": lambda: typed[1]((1,)),
    r"'pair\[0\]' takes an integer": lambda: typed[1]((1.5, ONE)),
    "'z' takes a number, not str": lambda: typed[1]((1, ONE), "1j"),
    "the argument 'pair' is missing": lambda: typed[1](),
    r"'extras\[0\]' takes a NumPy array": lambda: move[1](ONE, Step(1.0), 1.0),
    r"takes \*extras only by position": lambda: move[1](ONE, Step(1.0), extras=()),
    "'step.dt' takes a number, not str": lambda: move[1](ONE, Step("1")),
    "'pair.first' is a str": lambda: add[1](ONE, Pair("x")),
    "hold too much, at 'pair.first": lambda: add[1](ONE, Pair(tuple(range(9999)))),
    "hold too much, at 'step.following": lambda: move[1](ONE, endless()),
    "no field that a kernel can use": lambda: move[1](np.zeros(1, [("x", "O")]), Step(1.0)),
    "is a masked array": lambda: move[1](np.ma.zeros(1, POINT), Step(1.0)),
    "which is read-only": lambda: move[1](np.broadcast_to(ONE, 1), Step(1.0)),
    "'points.x' and 'points.z' overlap": lambda: move[1](np.zeros(1, UNION), Step(1.0)),
    "the fields of .* overlap": lambda: pk.array(np.zeros(1, UNION)),
    "the field 'name' has the dtype": lambda: pk.array(np.zeros(1, [("name", "S2")])),
    "DLPack has no structured arrays": lambda: np.from_dlpack(pk.array(ONE)),
    "has the dtype complex128": lambda: pk.tensor(np.zeros((1, 1, 1), complex)),
}


def test_refusals(device):
    for message, launch in REFUSALS.items():
        with pytest.raises(pk.LaunchError, match=message):
            launch()
