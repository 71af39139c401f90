"""Random tile programs over small integers, which every type holds exactly. NumPy runs the same text."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import pykern as pk
from tests.transforms.tiles.nvidia_model import seen

SIDES = (1, 2, 4, 8, 16, 16, 32, 32, 64)
KINDS = ("load", "dot", "dot", "loop", "add", "flip", "reduce", "branch", "index")


class Program:
    def __init__(self, seed, is_large):
        """A large one ends in a product with enough rows for a warpgroup."""
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.sides = (16, 32, 64, 64) if is_large else SIDES
        self.shape = self.random.choice([64, 128]) if is_large else self.side(), self.side()
        result = self.tile(
            *self.shape, 3 - (is_large and seed % 2), "    ", ("dot", "loop") if is_large else KINDS
        )
        self.lines.append(f"    tl.store(out, ({self.indices(*self.shape)}), {result})")
        self.text = "def kernel(a, out, turns):\n    k = 0\n" + "\n".join(self.lines)

    def side(self):
        return self.random.choice(self.sides)

    def indices(self, rows, columns, shift="0"):
        return f"tl.arange(0, {rows})[:, None], {shift} + tl.arange(0, {columns})[None, :]"

    def tile(self, rows, columns, depth, indent, kinds=KINDS):
        def inner(*shape, indent=indent):
            return self.tile(*shape, depth - 1, indent)

        self.count += 1
        name, choose = f"t{self.count}", self.random.choice
        match choose(kinds if depth else ["load"]):
            case "load":
                shift = choose(["0", "8 * k", "8 * k", "4", "k - 1"])
                value = f"tl.load(a, ({self.indices(rows, columns, shift)}))"
            case "index":
                value = f"(tl.arange(0, {rows})[:, None] + k - tl.arange(0, {columns})[None, :]) % 3"
            case "dot":
                side = self.side()
                value = f"({inner(rows, side)} @ {inner(side, columns)}) % 3"
            case "add":
                value = f"({inner(rows, columns)} + {inner(choose([1, rows]), choose([1, columns]))}) % 3"
            case "flip":
                value = f"{inner(columns, rows)}.T"
            case "reduce":
                axis, function = choose([0, 1]), choose(["sum", "max", "min"])
                source = inner(*((rows, self.side()) if axis else (self.side(), columns)))
                value = f"(tl.{function}({source}, {axis}, True) + {inner(rows, columns)}) % 3"
            case "branch":
                self.lines.append(f"{indent}{name} = {inner(rows, columns)}")
                self.lines.append(f"{indent}if (k + turns) % 2:")
                self.lines.append(f"{indent}    {name} = {inner(rows, columns, indent=indent + '    ')}")
                value = name
            case _:
                side, deeper = self.side(), indent + "    "
                self.lines.append(f"{indent}{name} = pk.float32({inner(rows, columns)})")
                self.lines.append(f"{indent}for k in range(turns):")
                product = f"{inner(rows, side, indent=deeper)} @ {inner(side, columns, indent=deeper)}"
                self.lines.append(f"{deeper}{name} = {name} + {product}")
                value = f"{name} % 3"
        self.lines.append(f"{indent}{name} = ({value}).astype(a.dtype)")
        return name


def in_numpy(text, *arguments):
    def load(array, indices):
        inside = np.logical_and(*((index >= 0) & (index < size) for index, size in zip(indices, array.shape)))
        return array[tuple(index % size for index, size in zip(indices, array.shape))] * inside

    def reduction(function):
        return lambda tile, axis, keep: function(tile, axis, keepdims=keep)

    reductions = {name: reduction(getattr(np, name)) for name in ("sum", "max", "min")}
    tl = SimpleNamespace(arange=np.arange, load=load, store=np.ndarray.__setitem__, **reductions)
    scope = {"tl": tl, "pk": np}
    exec(text, scope)
    scope["kernel"](*arguments)


def check(seed, device, is_large=False):
    program = Program(seed, is_large)
    choose = program.random.choice
    a = np.random.default_rng(seed).integers(
        0, 3, (50 + 70 * is_large, choose([56, 56, 52, 41]) + 64 * is_large)
    )
    dtype, group, turns = (
        choose([np.float16, np.float16, np.float16 if is_large else np.float32]),
        choose([128, 2 * program.shape[0]] if is_large else [16, 32, 64, 128]),
        choose([is_large * 2, 1, 5]),
    )
    actual, expected = np.zeros(program.shape, dtype), np.zeros(program.shape)
    in_numpy(program.text, a.astype(float), expected, turns)
    kernel = pk.from_source("from pykern import tile as tl\n" + program.text)
    kernel[group](a.astype(dtype), actual, turns, group=group, device=device)
    np.testing.assert_array_equal(actual, expected, program.text)


def seeds(quick, all):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(quick, all))]


@pytest.mark.parametrize("seed", seeds(6, 150))
def test_on_the_interpreter(seed):
    check(seed, "interpret")


@pytest.mark.parametrize("seed", seeds(12, 250))
def test_as_lowered_for_nvidia(nvidia, seed):
    check(seed, nvidia)


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_as_lowered_for_hopper(hopper, seed):
    check(seed, hopper, is_large=True)
    assert seen["warpgroup"]


@pytest.mark.parametrize("seed", seeds(0, 10))
def test_on_each_device(device, seed):
    check(seed, device)
