"""A fuzz case: a kernel's text, some launches of it, and what CPython makes of each."""

from typing import NamedTuple

import numpy as np

from tests.fuzz.arithmetic import Number
from tests.fuzz.history import history
from tests.fuzz.memory import Array, Tensor

# The arguments that a kernel may write, and those of them in which its items could race.
WATCHED = ("o", "tiled", "canvas")
OUTPUTS = ("wholes", "reals", "totals", "rows", "out", "counts", *WATCHED)
TENSORS = ("image", "canvas")


class Launch(NamedTuple):
    grid: tuple
    # By name: ints and NumPy arrays.
    arguments: dict
    # For each output, its values and their slack.
    expected: dict
    # As in `History`.
    faults: frozenset
    doubts: frozenset
    needs: dict
    peak: int


class Options(NamedTuple):
    group: int | None
    # Arrays are "resident" on the device, or NumPy's: "contiguous" or "strided".
    memory: str
    # Of the tensors.
    storage: str
    precision: str


class Case(NamedTuple):
    seed: int
    options: Options
    text: str
    launches: list


def evaluate(reference, grid, arguments):
    """Raises `Undecided` if devices may rightly differ."""
    arguments = {name: arguments[name] for name in reference.parameters}
    values = {name: _for_cpython(name, value) for name, value in arguments.items()}
    reference.run(grid, values.values())
    expected = {
        name: (
            np.array([number.value for number in numbers], arguments[name].dtype),
            np.array([number.slack for number in numbers]),
        )
        for name in OUTPUTS
        if name in values and not history.faults
        for numbers in [values[name].cells.values[:-1]]
    }
    faults, doubts = frozenset(history.faults), frozenset(history.doubts)
    return Launch(grid, arguments, expected, faults, doubts, history.needs, history.peak)


def _for_cpython(name, value):
    if isinstance(value, int):
        return Number("int", value)
    array = Array.of(name, value, name in WATCHED)
    return Tensor(array) if name in TENSORS else array
