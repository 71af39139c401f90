"""Random programs on tiles of any rank, against NumPy: `python -m tests.fuzz.tiles FIRST COUNT --devices cpu`.

The elements are small integers, which every type holds exactly. NumPy runs the same text.
"""

import argparse
import functools
import itertools
import math
import random
import sys
from types import SimpleNamespace

import numpy as np

import pykern as pk

HEADING = """\
TABLE = np.array([[3, 1, 4, 1, 5, 2, 6], [2, 6, 5, 3, 5, 0, 0]])

def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale % 7, (shift * next_scale + next_shift) % 7

def last_nonzero(earlier, later):
    if later == 0:
        return earlier
    return later

def kernel(a, out, turns):
    k = 0
"""
VIEWS = ("permute", "reshape", "broadcast", "slice", "slice", "item", "flip", "cat", "join")
ALONG = ("reduction", "reduction", "argmax", "reduce", "cumsum", "scan", "sort", "gather")
KINDS = (*VIEWS, *ALONG, "add", "dot", "dot", "table", "loop", "branch")
LARGEST = 1024


class Program:
    def __init__(self, seed):
        self.random, self.lines, self.count, self.indent = random.Random(seed), [], 0, "    "
        self.choose = choose = self.random.choice
        self.dtype = choose(
            [
                np.float32,
                np.float32,
                np.float16,
                np.float16,
                np.int32,
                np.int8,
                np.int64,
                pk.bfloat16.dtype.type,
            ]
        )
        self.group, self.turns = choose([16, 32, 64, 128, 128, 256]), choose([0, 1, 3])
        self.shape = self.split(choose([4, 32, 64, 256, 512, LARGEST]))
        result = self.tile(self.shape, choose([1, 2, 2, 3]))
        self.lines.append(f"    tl.store(out, ({', '.join(self.positions(self.shape))},), {result})")
        self.text = HEADING + "\n".join(self.lines)

    def split(self, count):
        sides = [1] * self.choose([1, 2, 2, 3, 3, 4])
        weights = [self.random.random() for _ in sides]
        for axis in self.random.choices(range(len(sides)), weights, k=count.bit_length() - 1):
            sides[axis] *= 2
        return tuple(sides)

    def positions(self, shape):
        return [
            f"tl.arange(0, {side})[:{', None' * (len(shape) - 1 - axis)}]" for axis, side in enumerate(shape)
        ]

    def factor(self, shape):
        """By how much a tile of that shape may grow."""
        return min(self.choose([1, 2, 2, 4, 8, 32, 256]), max(LARGEST // math.prod(shape), 1))

    def tile(self, shape, depth):
        """The name of a new tile, with elements from 0 to 6."""
        kind = self.choose(KINDS if depth else ("load", "load", "load", "index"))
        axis = self.random.randrange(len(shape))
        value = getattr(self, f"_{kind}")(shape, axis, lambda shape: self.tile(tuple(shape), depth - 1))
        self.count += 1
        name = f"t{self.count}"
        self.lines.append(f"{self.indent}{name} = {value if kind in VIEWS else f'({value}).astype(a.dtype)'}")
        return name

    def _load(self, shape, axis, inner):
        positions = self.positions(shape)
        column = positions.pop(self.choose([-1, -1, axis]))
        row = " + ".join(["k", *(f"{self.choose([1, 3, 8])} * {position}" for position in positions)])
        return f"tl.load(a, (({row}) % 41, {self.choose(['0', '0', '4', '8 * k', 'k - 1'])} + {column}))"

    def _index(self, shape, axis, inner):
        terms = [f"{self.choose([1, 2, 5])} * {position}" for position in self.positions(shape)]
        return f"(k + {' + '.join(terms)}) % 7"

    def _permute(self, shape, axis, inner):
        order = self.random.sample(range(len(shape)), len(shape))
        return f"tl.permute({inner(shape[order.index(at)] for at in range(len(shape)))}, {order})"

    def _reshape(self, shape, axis, inner):
        return f"tl.reshape({inner(self.split(math.prod(shape)))}, {shape})"

    def _smaller(self, shape):
        return [self.choose([1, side, side]) for side in shape[self.random.randrange(len(shape)) :]]

    def _broadcast(self, shape, axis, inner):
        return f"tl.broadcast_to({inner(self._smaller(shape))}, {shape})"

    def _with(self, shape, axis, side):
        return (*shape[:axis], side, *shape[axis + 1 :])

    def _slice(self, shape, axis, inner):
        count, factor = shape[axis], self.factor(shape)
        step = self.choose([1, self.random.randint(1, factor), factor])
        spare = count * factor - (count - 1) * step - 1
        start = self.choose([0, spare, self.random.randint(0, spare)])
        key = f"{start}:{start + (count - 1) * step + 1}:{step}"
        if self.random.random() < 0.3:
            key = f"{start + (count - 1) * step}:{start - 1 if start else ''}:{-step}"
        return f"{inner(self._with(shape, axis, count * factor))}[{':, ' * axis}{key}]"

    def _grown(self, shape):
        """A shape with one more axis, and which that is."""
        axis = self.random.randint(0, len(shape))
        return (*shape[:axis], self.factor(shape), *shape[axis:]), axis

    def _item(self, shape, axis, inner):
        grown, axis = self._grown(shape)
        side = grown[axis]
        return f"{inner(grown)}[{':, ' * axis}{self.choose([self.random.randrange(-side, side), f'turns % {side}'])}]"

    def _flip(self, shape, axis, inner):
        return f"tl.flip({inner(shape)}, {axis})"

    def _cat(self, shape, axis, inner):
        half = self._with(shape, axis, shape[axis] // 2)
        return f"tl.cat({inner(half)}, {inner(half)}, {axis})" if shape[axis] > 1 else inner(shape)

    def _join(self, shape, axis, inner):
        half = self._with(shape, len(shape) - 1, shape[-1] // 2)
        return f"tl.interleave({inner(half)}, {inner(half)})" if shape[-1] > 1 else inner(shape)

    def _reduced(self, shape, inner, call):
        """`call(tile, axis)` along a new axis, or of a whole tile."""
        if self.random.random() < 0.25:
            return f"({call(inner(self.split(self.factor([1]))), None)} % 7 + {inner(shape)}) % 7"
        grown, axis = self._grown(shape)
        return f"{call(inner(grown), axis)} % 7"

    def _reduction(self, shape, axis, inner):
        return self._reduced(shape, inner, f"tl.{self.choose(['sum', 'max', 'min'])}({{}}, {{}})".format)

    def _argmax(self, shape, axis, inner):
        call = f"tl.{self.choose(['argmax', 'argmin'])}({{}}, {{}}, {self.choose([True, False])})"
        return self._reduced(shape, inner, call.format)

    def _reduce(self, shape, axis, inner):
        calls = (
            "tl.reduce(({0} % 6 + 1, {0}), {1}, compose)[1]",
            "tl.reduce({0}, {1}, last_nonzero)",
            "tl.xor_sum({0}.astype(np.int32), {1})",
        )
        return self._reduced(shape, inner, self.choose(calls).format)

    def _cumsum(self, shape, axis, inner):
        return f"tl.cumsum({inner(shape)}, {axis}, {self.choose([False, False, True])}) % 7"

    def _scan(self, shape, axis, inner):
        reverse = self.choose([False, False, True])
        if self.random.random() < 0.4:
            return f"tl.associative_scan({inner(shape)}, {axis}, last_nonzero, {reverse})"
        tiles = f"{inner(self._smaller(shape))} % 6 + 1, {inner(shape)}"
        return f"tl.associative_scan(({tiles}), {axis}, compose, {reverse})[1]"

    def _sort(self, shape, axis, inner):
        if self.random.random() < 0.3:
            source = inner(self._with(shape, axis, shape[axis] * self.factor(shape)))
            return f"tl.topk({source}, {shape[axis]}, {axis})"
        return f"tl.sort({inner(shape)} - 3, {axis}, {self.choose([False, True])}) + 3"

    def _gather(self, shape, axis, inner):
        side = self.factor(self._with(shape, axis, 1))
        index = (
            f"({inner(shape)}.astype(np.int32) * 37 + {self.positions(shape)[axis]}) % {2 * side} - {side}"
        )
        return f"tl.gather({inner(self._with(shape, axis, side))}, {index}, {axis})"

    def _add(self, shape, axis, inner):
        return f"({inner(self._smaller(shape))} + {inner(shape)}) % 7"

    def _dot(self, shape, axis, inner):
        if len(shape) < 2:
            return inner(shape)
        *batch, rows, columns = shape
        depth = min(
            self.choose([2, 16, 16, 32]), max(2 * LARGEST // (math.prod(batch) * max(rows, columns)), 1)
        )
        batches = self.random.sample([batch, self.choose([batch, batch and self._smaller(batch), []])], 2)
        return f"({inner([*batches[0], rows, depth])} @ {inner([*batches[1], depth, columns])}) % 7"

    def _table(self, shape, axis, inner):
        index = f"{inner(shape)}.astype(np.int32)"
        return self.choose([f"TABLE[turns % 2, {index} - 3]", f"tl.load(TABLE, (1, {index} + 2))"])

    def _nested(self, heading, shape, inner, update):
        name = inner(shape)
        self.lines.append(f"{self.indent}{name} = {name} + tl.zeros({shape}, a.dtype)")
        self.lines.append(f"{self.indent}{heading}:")
        self.indent += "    "
        value = update.format(name, inner(shape))
        self.lines.append(f"{self.indent}{name} = ({value}).astype(a.dtype)")
        self.indent = self.indent[4:]
        return name

    def _loop(self, shape, axis, inner):
        update = self.choose(["{} + {}", f"tl.flip({{}}, {axis}) + {{}}", f"tl.cumsum({{}}, {axis}) + {{}}"])
        return self._nested("for k in range(turns)", shape, inner, f"({update}) % 7")

    def _branch(self, shape, axis, inner):
        return self._nested("if (k + turns) % 2", shape, inner, "{1}")


def _load(array, indices):
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(index >= 0) & (index < size) for index, size in zip(indices, array.shape)], 0)
    return array[tuple(index % size for index, size in zip(indices, array.shape))] * inside


def _scan(tiles, axis, function, reverse=False):
    is_tuple = isinstance(tiles, tuple)
    stack = np.stack(np.broadcast_arrays(*tiles) if is_tuple else [tiles], -1)
    rows = np.moveaxis(stack, axis, -2)[..., :: -1 if reverse else 1, :]
    for row in map(rows.__getitem__, np.ndindex(rows.shape[:-2])):
        running = itertools.accumulate(row.tolist(), lambda left, right: np.ravel(function(*left, *right)))
        row[:] = list(running)
    return tuple(np.moveaxis(stack, -1, 0)) if is_tuple else stack[..., 0]


def _reduce(tiles, axis, function):
    if axis is None:
        tiles, axis = tuple(map(np.ravel, tiles)) if isinstance(tiles, tuple) else tiles.ravel(), 0
    scanned = _scan(tiles, axis, function)
    return [tile.take(-1, axis) for tile in scanned] if isinstance(tiles, tuple) else scanned.take(-1, axis)


def _place(function, tile, axis, is_first):
    last = (tile.size if axis is None else tile.shape[axis]) - 1
    return function(tile, axis) if is_first else last - function(np.flip(tile, axis), axis)


def _sort(tile, axis, descending):
    return np.flip(np.sort(tile, axis), axis) if descending else np.sort(tile, axis)


NUMPY = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in ("arange", "zeros", "reshape", "broadcast_to", "flip", "sum", "max", "min")
    },
    load=_load,
    store=np.ndarray.__setitem__,
    permute=np.transpose,
    cat=lambda first, second, axis: np.concatenate((first, second), axis),
    interleave=lambda first, second: np.stack((first, second), -1).reshape(*first.shape[:-1], -1),
    gather=np.take_along_axis,
    argmax=functools.partial(_place, np.argmax),
    argmin=functools.partial(_place, np.argmin),
    xor_sum=np.bitwise_xor.reduce,
    reduce=_reduce,
    associative_scan=_scan,
    cumsum=lambda tile, axis, reverse=False: _scan(tile, axis, np.add, reverse),
    sort=_sort,
    topk=lambda tile, count, axis: _sort(tile, axis, True).take(range(count), axis),
)


def check(seed, device):
    """Whether the device could run it. Intel's CPU runtime has too little stack for the largest programs."""
    program = Program(seed)
    a = np.random.default_rng(seed).integers(0, 7, (39, program.choose([200, 200, 131])))
    actual, expected, scope = (
        np.full(program.shape, -1, program.dtype),
        np.zeros(program.shape),
        {"tl": NUMPY, "np": np},
    )
    exec(program.text, scope)
    scope["kernel"](a.astype(float), expected, program.turns)
    what = f"seed {seed}, {program.dtype.__name__}, group {program.group}, {program.turns} turns:\n{program.text}"
    try:
        kernel = pk.from_source("import pykern.tile as tl\n" + program.text, "kernel")
        kernel[program.group](
            a.astype(program.dtype), actual, program.turns, group=program.group, device=device
        )
    except Exception as error:
        if isinstance(error, pk.LaunchError) and "runs this kernel with at most" in str(error):
            return False
        error.add_note(what)
        raise
    np.testing.assert_array_equal(actual, expected, what)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--devices", default="interpret")
    options, failures, too_large = parser.parse_args(), 0, 0
    for device, seed in itertools.product(
        options.devices.split(","), range(options.first, options.first + options.count)
    ):
        try:
            too_large += not check(seed, device)
        except Exception as error:
            failures += 1
            print(f"seed {seed} on {device}: {error!r}", *getattr(error, "__notes__", ()), sep="\n")
    print(f"{options.count} programs on {options.devices}: {failures} failed, {too_large} were too large")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
