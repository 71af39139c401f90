"""Convolution as an implicit matrix product on tiles: positions by taps and channels, times weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pykern import core as pk
from pykern.errors import LaunchError
from pykern.language import tile as tl
from pykern.ops.convolution.filters import padded
from pykern.ops.convolution.problem import Problem
from pykern.ops.plan import Step, Value, Weights
from pykern.ops.tiling import Tiling, candidate_tilings, choose_tiling, has_matrix_units
from pykern.targets.description import DeviceDescription


@pk.kernel(checked="arithmetic")
def convolve_tiles(
    src: pk.Tensor, weights: pk.Array, bias: pk.Array, dst: pk.Tensor, window: pk.Const, tile: pk.Const
) -> None:
    """`weights` is (taps x inputs, outputs), with each tap's inputs padded to a multiple of the tile's depth."""
    height, width, depth = tile
    # Groups that read the same positions are neighbours, and so find them in the cache.
    block, part = divmod(pk.group_id(0), max(tl.cdiv(dst.Channels(), width), 1))
    position = block * height + tl.arange(0, height)[:, None]
    outputs = part * width + tl.arange(0, width)[None, :]
    # Positions follow the order of memory. One beyond the last has a coordinate that is out of range.
    if src.storage == "dense":
        line, x = divmod(position, dst.Width())
        b, y = divmod(line, dst.Height())
    else:
        pixel, b = divmod(position, dst.Batch())
        y, x = divmod(pixel, dst.Width())
    total = tl.zeros((height, width), pk.float32)
    steps = tl.cdiv(src.Channels(), depth)
    for step in range(window.taps * steps):
        tap, first = divmod(step, max(steps, 1)) if window.taps > 1 else (0, step)
        at_y, at_x = window.y.source(y, tap // window.x.size), window.x.source(x, tap % window.x.size)
        shared = tl.arange(0, depth)
        inputs = tl.load(src, (b, at_y, at_x, first * depth + shared[None, :]))
        total += inputs @ tl.load(weights, (step * depth + shared[:, None], outputs))
    tl.store(dst, (b, y, x, outputs), total + tl.load(bias, outputs))


def pays(device: DeviceDescription, problem: Problem) -> bool:
    """With few channels most of a tile is padding, and memory sets the pace in any case."""
    return (
        problem.groups == 1
        and has_matrix_units(device, problem.src)
        and min(problem.src.channels, problem.dst.channels) >= 16
        and problem.positions >= 16
    )


def candidates(device: DeviceDescription, problem: Problem) -> Iterator[Tiling]:
    if problem.groups == 1 and has_matrix_units(device, problem.src):
        yield from candidate_tilings(device, problem.positions, problem.dst.channels, problem.src.channels)


def tiled_step(
    device: DeviceDescription,
    src: Value,
    weights: np.ndarray,
    bias: np.ndarray,
    dst: Value,
    problem: Problem,
    forced: dict[str, Any],
) -> Step:
    """`weights` is OHWI."""
    if problem.groups > 1:
        raise LaunchError(f"the method 'tiles' takes no groups, and there are {problem.groups}")
    outputs, _, _, inputs = weights.shape
    tiling = replace(choose_tiling(device, problem.positions, outputs, inputs), **forced)
    tiling.check(device, problem.src.dtype.itemsize)
    height, width, depth = tiling.tile
    matrix = padded(weights.reshape(outputs, -1, inputs).transpose(1, 2, 0), 1, depth, 8)
    packed = np.ascontiguousarray(matrix, problem.src.dtype).reshape(-1, matrix.shape[2])
    groups = tl.cdiv(problem.positions, height) * tl.cdiv(outputs, width)
    return Step(
        convolve_tiles,
        (groups * tiling.items,),
        (src, Weights(packed), Weights(padded(bias, 4).astype(np.float32)), dst, problem.window, tiling.tile),
        group=(tiling.items,),
        flops=2 * problem.positions * weights.size,
    )
