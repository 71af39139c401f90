"""A fuzz case: a kernel's text, its inputs, and what CPython makes of them."""

import itertools
import random
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.fuzz import oracle
from tests.fuzz.arithmetic import FLOATS, LIMITS, Number, Undecided
from tests.fuzz.expressions import IMAGE_SHAPE, SMALL
from tests.fuzz.programs import ITEMS, SIMD, SLOTS, TOTALS, Family, Program

# Seeds that share a quotient by this belong to one family, so that they can share a launch.
BATCH = 10
IMAGE = (np.random.default_rng(0).integers(-24, 25, IMAGE_SHAPE) / 4).astype(np.float32)


class Case(NamedTuple):
    seed: int
    family: Family
    text: str
    # For each output, arrays of the values and of their slack.
    expected: list
    faults: list

    @property
    def name(self):
        return f"case{self.seed}"


@cache
def input_array(type):
    generator = np.random.default_rng(list(type.encode()))
    if type in FLOATS:
        small = generator.integers(-24, 25, SMALL) / 4
        awkward = [
            0.0,
            -0.0,
            np.inf,
            -np.inf,
            np.nan,
            0.5,
            -0.5,
            1.5,
            2.5,
            -2.5,
            127.5,
            255.5,
            -129,
            1024,
            -1,
            1,
        ]
        if type != "float16":
            awkward[-4:] = 2.0**31, -(2.0**31), 2.0**32, -(2.0**40)
        return np.array([*small, *awkward], type)
    lowest, highest = LIMITS[type]
    small = generator.integers(max(lowest, -12), 13, SMALL).tolist()
    awkward = [lowest, lowest + 1, highest, highest - 1, highest // 2, highest // 2 + 1, highest // 3, 0]
    awkward += [max(lowest, number) for number in (-1, -1, 1, 7, 31, 32, 64, -33)]
    return np.array(small + awkward, type)


def output_arrays(family, count):
    real = np.float64 if family.float64 else np.float32
    shape = (count, ITEMS, SLOTS)
    totals, rows = np.zeros((count, TOTALS), np.int32), np.zeros((count, ITEMS, 4), np.int32)
    return [np.zeros(shape, np.int64), np.zeros(shape, real), totals, rows]


def family_of(seed):
    generator = random.Random(seed // BATCH)
    group = generator.choice((None, None, None, None, 8, 16))
    return Family(
        group=group,
        float64=generator.random() < 0.25,
        int="int64" if generator.random() < 0.2 else "int32",
        strided=generator.random() < 0.2,
        storage=generator.choice(
            ("buffer", "dense", "image_buffer", "texture_2d", "texture_array", "texture_3d")
        ),
        precision=generator.choice(("f32", "f32", "f32_f16")),
        grid=ITEMS if group else generator.choice((ITEMS, ITEMS - 3)),
    )


def scalars(family):
    """The last is there only to make the launch compute in 64 bits."""
    return 5, -3, 1 << 40 if family.int == "int64" else 0


def input_arrays(family):
    arrays = map(input_array, family.inputs)
    return [array[::-1].repeat(2)[::-2] if family.strided else array for array in arrays]


@cache
def _oracle_input(type):
    return oracle.Array.of(input_array(type))


def evaluate(seed, text):
    family = family_of(seed)
    outputs = [oracle.Array.of(array) for array in output_arrays(family, 1)]
    numbers = [Number(family.int, value) for value in scalars(family)]
    arguments = [0, *outputs, oracle.Tensor(IMAGE), *map(_oracle_input, family.inputs), *numbers]
    faults = oracle.run(text, f"case{seed}", arguments, family.grid, family.group, SIMD, family.int)
    expected = [
        (
            np.array([number.value for number in array.cells.flat], array.converter.scalar),
            np.array([number.slack for number in array.cells.flat]),
        )
        for array in outputs
    ]
    return Case(seed, family, text, expected, faults)


def generate(seed):
    """The first program from `seed` on which all devices must agree."""
    for attempt in itertools.count():
        program = Program(random.Random(f"{seed} {attempt}"), family_of(seed), f"case{seed}")
        try:
            case = evaluate(seed, program.text())
        except Undecided:
            continue
        if program.wild or not case.faults:
            return case


def batches(first, count):
    for _, seeds in itertools.groupby(range(first, first + count), lambda seed: seed // BATCH):
        yield list(map(generate, seeds))
