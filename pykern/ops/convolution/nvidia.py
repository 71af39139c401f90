"""The convolution's parameters on NVIDIA GPUs: a short list of proven ones, ranked by a model of their time."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

from pykern.ops.convolution.parameters import Parameters, Problem, ceil_div
from pykern.targets.description import DeviceDescription


def _entries(weights: Any, inputs: Any, *rows: tuple[int, ...]) -> list[Parameters]:
    # Slices are launched fastest, so that the groups which read the same inputs run together.
    return [
        Parameters(
            (positions, 1, slices), (across, 1, deep), split, unroll, "spatial", (2, 0, 1), weights, inputs
        )
        for positions, slices, across, deep, split, unroll in rows
    ]


# Each row: a block's positions and slices, the work items along each, split and unroll.
_ENTRIES = [
    *_entries(
        "local",
        "local",
        (8, 2, 8, 16, 1, 4),
        (8, 2, 16, 8, 1, 4),
        (8, 2, 8, 8, 2, 2),
        (8, 2, 8, 4, 4, 2),
        (8, 2, 4, 8, 4, 2),
        (6, 2, 8, 16, 1, 4),
        (4, 2, 32, 4, 1, 4),
        (4, 2, 16, 4, 1, 2),
        (4, 2, 8, 8, 2, 4),
        (4, 2, 8, 4, 4, 4),
        (4, 2, 4, 8, 4, 4),
        (4, 2, 4, 4, 16, 2),
        (4, 1, 8, 8, 4, 4),
        (4, 1, 8, 6, 4, 4),
        (4, 1, 8, 4, 8, 4),
        (4, 1, 4, 4, 16, 2),
        (2, 1, 8, 4, 4, 2),
        (2, 1, 8, 4, 8, 4),
        (2, 1, 8, 2, 16, 4),
    ),
    *_entries("local", "global", (2, 6, 128, 1, 1, 2), (2, 4, 128, 1, 1, 4), (1, 4, 128, 1, 1, 8)),
    *_entries(
        "global",
        "global",
        (1, 1, 128, 1, 1, 4),
        (1, 2, 128, 1, 1, 2),
        (2, 1, 8, 1, 32, 4),
        (4, 1, 16, 1, 32, 2),
        (4, 2, 8, 1, 32, 2),
    ),
]

# What a further pair of launches costs, and how many texels a compute unit moves in a cycle.
_TRANSFORM_CYCLES = 18000
_TEXELS_PER_CYCLE = 0.9


@lru_cache(maxsize=1024)
def ranked(device: DeviceDescription, problem: Problem) -> tuple[Parameters, ...]:
    """The entries that are worth timing, the most promising first."""
    fitting = [p for entry in _ENTRIES if (p := entry.suited_to(problem)).objection(device, problem) is None]
    costs = {p: cycles(device, problem, p) for p in fitting}
    order = sorted(costs, key=costs.__getitem__)
    return tuple(p for p in order[:12] if costs[p] <= 2 * costs[order[0]])


def winograd_pays(device: DeviceDescription, problem: Problem, product: Problem) -> bool:
    moved = sum(
        end.nbytes // end.dtype.itemsize // 4 for each in (problem, product) for end in (each.src, each.dst)
    )
    transforms = _TRANSFORM_CYCLES + moved / device.compute_units / _TEXELS_PER_CYCLE
    direct, inner = (cycles(device, each, ranked(device, each)[0]) for each in (problem, product))
    return inner + transforms < direct


def cycles(device: DeviceDescription, problem: Problem, p: Parameters) -> float:
    """An estimate for the busiest compute unit: the instructions that it issues, and the waits left over.

    The coefficients are a least-squares fit to some 2,900 timings of varied layers on an H200.
    """
    volume, lanes = p.positions * p.slices, min(4, problem.src.channels)
    inputs, weights = p.unroll * p.positions, p.unroll * lanes * p.slices
    from_local = inputs * (p.inputs == "local") + weights * (p.weights == "local")
    input_loads = p.staged_inputs / p.items or inputs
    weight_loads = p.staged_weights / p.items or weights
    stage = p.unroll * 4 * lanes * volume + 3.7 * from_local + 9 * (input_loads + weight_loads)
    if problem.window.taps > 1:
        stage += 18 * input_loads  # finding the tap, and testing the border
    stages = ceil_div(problem.steps, p.stage)
    instructions = stages * stage + 31 * volume + 1.6 * (volume + p.split) * (p.split > 1)

    groups = ceil_div(math.prod(p.tiles(problem)), device.compute_units)
    resident = max(1, 65536 // (min(255, 40 + 8 * volume) * p.items))  # as registers allow
    waits = max(1, groups / resident) * (880 + 356 * stages + 0.4 * instructions)
    return groups * p.items / 128 * instructions + waits
