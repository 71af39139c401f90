"""Launches of a kernel from `edges.py`: with the shapes that just hold it, and with one thing changed."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from tests.fuzz.arithmetic import LIMITS
from tests.fuzz.cases import OUTPUTS, TENSORS, evaluate
from tests.fuzz.edges import LARGE, SLOTS
from tests.fuzz.expressions import Chooser
from tests.fuzz.history import Undecided

_RANKS = {"a": 1, "b": 1, "c": 1, "at": 1, "m": 2, "image": 3, "o": 1, "tiled": 1, "counts": 1, "canvas": 3}
_MOST_ELEMENTS = 1200


class Setting(NamedTuple):
    grid: tuple
    scalars: dict
    shapes: dict
    # Whether some elements are at the ends of their type.
    is_extreme: bool


class Fitter(Chooser):
    def __init__(self, random, reference, group, axes):
        super().__init__(random)
        self.reference, self.group, self.axes = reference, group, axes
        self.names = [name for name in _RANKS if name in reference.parameters]
        # Rows that become a multiple of 4, or stop being one, would compile again.
        self.has_whole_rows = self.chance(0.2)
        self.pools = {name: self.pool(name) for name in self.names}

    def pool(self, name):
        """Its first elements fill the array, so that a longer one starts alike. The second has extremes."""
        generator = np.random.default_rng(self.random.getrandbits(32))
        types = ("int8", "uint8", "int16", "int32", "int32", "int32", "int64", "int64")
        # Metal has few atomics of 64 bits.
        type = "int32" if name in TENSORS else self.pick(*types[: 6 if name in ("counts", "o") else 8])
        if name in OUTPUTS:
            return [np.zeros(_MOST_ELEMENTS, type)] * 2
        low, high = LIMITS[type]
        least, most = (-1, 7) if name == "at" else (-60, 100)
        calm = generator.integers(max(low, least), most, _MOST_ELEMENTS).astype(type)
        ends = [value for value in (low, low + 1, high - 1, high, high // 2, *LARGE) if low <= value <= high]
        is_extreme = generator.random(_MOST_ELEMENTS) < 0.4 * (name != "at")
        return calm, np.where(is_extreme, generator.choice(np.array(ends, type), _MOST_ELEMENTS), calm)

    def launches(self):
        """Mostly none for a kernel that always faults, or much of which never runs."""
        settings = (self.fit(self.setting()) for _ in range(3))
        calm = next((pair for pair in settings if pair and (not pair[1].faults or self.chance(0.03))), None)
        if not calm or not self.chance(self.reference.coverage**3):
            return []
        found = [calm, *map(self.attempt, self.neighbours(calm[0])), self.fit(self.setting(is_odd=True))]
        found += self.enlarged(calm[0])
        # A launch with many faults shows only that one of them is found.
        launches = [pair[1] for pair in found if pair]
        blunt = [launch for launch in launches if len(launch.faults) > 1]
        return [launch for launch in launches if len(launch.faults) < 2] + blunt[: self.chance(0.5)]

    def setting(self, is_odd=False):
        if self.group:
            grid = (self.group * self.pick(1, 2, 2),)
        else:
            grid = (
                (self.pick(1, 3, 5, 8, 9, 17),)
                if self.axes == 1
                else (self.pick(2, 3, 5), self.pick(1, 2, 3))
            )
        numbers = range(-3, 4) if is_odd else range(1, 8)
        scalars = {name: self.pick(*numbers) for name in "nkpq"} | {
            "s": self.pick(1, 2, 3, -1, -2, *[0] * is_odd)
        }
        lengths = (0, 0, 1, 2) if is_odd else (1, 2, 3, 5, 6, 7, 10)
        shapes = {
            name: self.legal(name, [self.pick(*lengths) for _ in range(_RANKS[name])]) for name in self.names
        }
        if "tiled" in shapes:
            shapes["tiled"] = (self.pick(5, 12, 40),)
        return Setting(grid, scalars, shapes | {"out": (math.prod(grid), SLOTS)}, False)

    def legal(self, name, shape):
        """The least shape from `shape` up that the same compiled kernel takes."""
        shape = [max(length, int(name in TENSORS)) for length in shape]
        while len(shape) > 1 and name != "out" and (shape[-1] % 4 == 0) != self.has_whole_rows:
            shape[-1] += 1
        return tuple(shape)

    def attempt(self, setting):
        """The setting and its launch, unless CPython cannot say what that should give."""
        arguments = {
            "vast": np.empty((0, min(abs(setting.scalars["q"]), 1 << 59) | 1), np.int8),
            **setting.scalars,
        }
        for name, shape in setting.shapes.items():
            pool = (
                self.pools[name][setting.is_extreme] if name != "out" else np.zeros(_MOST_ELEMENTS, np.int64)
            )
            arguments[name] = pool[: math.prod(shape)].reshape(shape)
        with contextlib.suppress(Undecided):
            return setting, evaluate(self.reference, setting.grid, arguments)

    def resized(self, setting, name, axis, length):
        shape = list(setting.shapes[name])
        shape[axis] = length
        fits = length >= 0 and math.prod(size or 1 for size in self.legal(name, shape)) <= _MOST_ELEMENTS
        return setting._replace(shapes=setting.shapes | {name: self.legal(name, shape)}) if fits else setting

    def fit(self, setting):
        """Lengthens each axis to what the kernel reaches. That may change how far it reaches, so it takes a few rounds."""
        found = self.attempt(setting)
        for _ in range(3):
            for (name, axis), length in found[1].needs.items() if found else ():
                if name in setting.shapes:
                    setting = self.resized(setting, name, axis, length)
            if not found or setting == found[0]:
                break
            found = self.attempt(setting)
        return found

    def neighbours(self, setting):
        shorter = [
            self.resized(setting, name, axis, length - 1)
            for name, shape in setting.shapes.items()
            for axis, length in enumerate(shape)
            if name != "out" or (axis == 0 and self.chance(0.1))
        ]
        moved = [
            setting._replace(scalars=setting.scalars | {name: setting.scalars[name] + self.pick(1, -1)})
            for name in "nks"
            if name in self.reference.parameters
        ]
        grid = setting.grid[0] + (self.group or 1), *setting.grid[1:]
        moved.append(self.resized(setting._replace(grid=grid), "out", 0, math.prod(grid)))
        shorter = [other for other in shorter if other != setting]
        return [*self.random.sample(shorter, min(len(shorter), 3)), self.pick(*moved)]

    def enlarged(self, setting):
        """With large numbers: some that are often at an edge, and then those that take this kernel to one."""
        names = [name for name in "pq" if name in self.reference.parameters]
        if not names and "vast" not in self.reference.parameters:
            return [self.attempt(setting._replace(is_extreme=True))] * self.chance(0.4)
        large = {name: self.pick(*LARGE, 2**63 - 3, 2 - 2**63) + self.pick(0, 0, 1, -1, -2) for name in "pq"}
        found = [self.attempt(setting._replace(scalars=setting.scalars | large, is_extreme=self.chance(0.5)))]
        for edge in (2**31, 2**63)[: self.pick(1, 1, 2) * bool(names)]:
            found += self.straddling(setting, self.pick(*names), self.pick(1, 1, -1), edge)
        return found

    def straddling(self, setting, name, sign, edge):
        """Two launches whose largest integers lie either side of `edge`, as nearly as a few tries find them."""

        def attempt(size):
            return self.attempt(setting._replace(scalars=setting.scalars | {name: sign * size}))

        sizes = [1 << 12, 1 << 14]
        tries = list(map(attempt, sizes))
        for _ in range(3):
            if not all(tries) or (rise := tries[-1][1].peak - tries[-2][1].peak) == 0:
                break
            peak, run = tries[-1][1].peak, sizes[-1] - sizes[-2]
            if len(sizes) == 2 and peak > 8 * tries[0][1].peak:
                size = math.isqrt(edge * sizes[-1] ** 2 // peak)  # it grows as a square
            else:
                size = sizes[-1] + (edge - 1 - peak) * run // rise
            if size == sizes[-1] or not 0 < size < 2**63 - 1:
                break
            sizes.append(size)
            tries.append(attempt(size))
        return [tries[-1], attempt(sizes[-1] + 1)] if sizes[2:] else []
