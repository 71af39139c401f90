"""From a seed to a case. Odd seeds are about indices, and even ones mix the whole language."""

import itertools
import random
import re
from functools import cache

import numpy as np

from tests.fuzz.arithmetic import FLOATS, LIMITS, TYPES
from tests.fuzz.cases import Case, Options, evaluate
from tests.fuzz.edges import Edges
from tests.fuzz.expressions import IMAGE_SHAPE, SMALL
from tests.fuzz.fitting import Fitter
from tests.fuzz.history import Undecided
from tests.fuzz.oracle import Reference
from tests.fuzz.programs import ITEMS, SLOTS, TOTALS, Program, indented

_STORAGES = (
    "buffer",
    "buffer",
    "dense",
    "dense",
    "image_buffer",
    "texture_2d",
    "texture_array",
    "texture_3d",
)
_EDGE_PARAMETERS = (*"abcm", "at", "vast", "image", "out", "o", "tiled", "counts", "canvas", *"nkspq")


def generate(seed, has_float64=True):
    """The first program from `seed` on which all devices must agree."""
    chooser = random.Random(seed)
    options = Options(
        group=chooser.choice((None, None, None, None, 8, 8 if seed % 2 else 16)),
        memory=chooser.choice((*["resident"] * 8, "contiguous", "strided")),
        storage=chooser.choice(_STORAGES),
        precision=chooser.choice(("f32", "f32", "f32_f16")),
    )
    make = _about_indices if seed % 2 else _mixed
    for attempt in itertools.count():
        text, launches = make(
            random.Random(f"{seed} {attempt}"), options.group, has_float64 and uses_float64(seed)
        )
        if launches:
            return Case(seed, options, text, launches)


def uses_float64(seed):
    return seed % 8 == 0


def _text(helpers, lines, parameters):
    words = set(re.findall(r"(?<![.\w])\w+(?![\w=])", "\n".join(lines)))
    head = f"def case({', '.join(name for name in parameters if name in words)}):"
    return "\n\n".join([*helpers, "\n".join([head, *indented(lines)])])


def _about_indices(chooser, group, float64):
    axes = 1 if group else chooser.choice((1, 1, 1, 2))
    text = _text(*Edges(chooser, group, axes).parts(), _EDGE_PARAMETERS)
    return text, Fitter(chooser, Reference(text, group), group, axes).launches()


def _mixed(chooser, group, float64):
    program, arguments = Program(chooser, group, float64), _mixed_arguments(float64)
    text = _text(*program.parts(), arguments)
    try:
        launch = evaluate(
            Reference(text, group), (ITEMS - (0 if group else chooser.choice((0, 3))),), arguments
        )
    except Undecided:
        return text, []
    # A launch that raises shows nothing of its values, nor of any fault but one.
    troubles = len(launch.faults | launch.doubts)
    return text, [launch] * (not troubles or chooser.random() < 0.7 / troubles**2)


@cache
def _mixed_arguments(float64):
    return {
        "wholes": np.zeros((ITEMS, SLOTS), np.int64),
        "reals": np.zeros((ITEMS, SLOTS), np.float64 if float64 else np.float32),
        "totals": np.zeros(TOTALS, np.int32),
        "rows": np.zeros((ITEMS, 4), np.int32),
        "image": (np.random.default_rng(0).integers(-24, 25, IMAGE_SHAPE) / 4).astype(np.float32),
        **{f"{type}s": _input_array(type) for type in TYPES[1:]},
        "count": 5,
        "negative": -3,
    }


def _input_array(type):
    generator = np.random.default_rng(list(type.encode()))
    if type in FLOATS:
        small = generator.integers(-24, 25, SMALL) / 4
        awkward = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 1.5, 2.5, -2.5, 127.5, 255.5]
        awkward += [-129, 1024, -1, 1] if type == "float16" else [2.0**31, -(2.0**31), 2.0**32, -(2.0**40)]
        return np.array([*small, *awkward], type)
    lowest, highest = LIMITS[type]
    small = generator.integers(max(lowest, -12), 13, SMALL).tolist()
    awkward = [lowest, lowest + 1, highest, highest - 1, highest // 2, highest // 2 + 1, highest // 3, 0]
    awkward += [max(lowest, number) for number in (-1, -1, 1, 7, 31, 32, 64, -33)]
    return np.array(small + awkward, type)
