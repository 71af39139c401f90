"""Winograd's F(4x4, 3x3): a 3x3 convolution in a quarter of the multiplications.

Each 6x6 window of the input becomes 36 values, one in each row of a tensor that has a column for each tile.
A 1x1 convolution with weights for each row follows, and its 36 results become 4x4 outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pykern import core as pk
from pykern.ops.convolution.direct import convolution_step, resolve
from pykern.ops.convolution.filters import at_full_width, padded
from pykern.ops.convolution.kernel import vector
from pykern.ops.convolution.problem import Problem
from pykern.ops.plan import Step, Value
from pykern.ops.window import Window
from pykern.targets.convolution import ceil_div
from pykern.targets.description import DeviceDescription
from pykern.targets.vendors import vendor_of

Matrix = tuple[tuple[float, ...], ...]


def _powers(count: int) -> np.ndarray:
    """Powers of the interpolation points. These lose less to rounding than the usual 0, ±1 and ±2."""
    points = np.sqrt(2) * np.array([0, 0.5, -0.5, 1, -1])
    at_infinity = np.arange(count) == count - 1
    return np.column_stack([points ** np.arange(count)[:, None], at_infinity])


def _constant(matrix: np.ndarray) -> Matrix:
    # Rounding makes the zeros and ones exact, so that they cost nothing.
    return tuple(map(tuple, matrix.round(14).tolist()))


INPUT = _constant(np.linalg.inv(_powers(6)))
OUTPUT = _constant(_powers(4))
_FILTER = _powers(3).T


def combine(factors: Sequence[float], texels: Sequence[Any]) -> Any:
    """A constant row of a matrix times a column of texels."""
    terms = [n for n in range(len(factors)) if factors[n] != 0]
    return sum(texels[n] * factors[n] for n in terms)


def blend(matrix: Matrix, row: int, texels: Sequence[Any]) -> Any:
    """The same for a row that is chosen at run time."""
    return sum(texels[n] * tuple(line[n] for line in matrix)[row] for n in range(6))


def find_window(tiles: pk.Tensor, across: int) -> tuple[int, int, int, int]:
    """This work item's tile and batch element, and the x and y of the tile's first output."""
    tile, b = pk.global_id(0) // tiles.Batch(), pk.global_id(0) % tiles.Batch()
    return tile, b, 4 * (tile % across), 4 * (tile // across)


def window_column(src: pk.Tensor, x: int, y: int, s: int, b: int, window: Window) -> Sequence[Any]:
    x, y = x - window.x.before, y - window.y.before
    return [pk.float4(src.Read(x, y + i, s, b=b, border="zero")) for i in range(6)]


def tile_column(src: pk.Tensor, tile: int, j: int, s: int, b: int) -> Sequence[Any]:
    return [pk.float4(src.Read(tile, 6 * i + j, s, b=b)) for i in range(6)]


def tiles_across(src: pk.Tensor, window: Window) -> int:
    return max(1, (src.Width() + window.x.before + window.x.after + 1) // 4)


@pk.kernel
def winograd_input_tile(src: pk.Tensor, dst: pk.Tensor, window: pk.Const) -> None:
    """One work item makes all 36 values of a tile."""
    tile, b, x, y = find_window(dst, tiles_across(src, window))
    s = pk.global_id(2)
    columns = [window_column(src, x + j, y, s, b, window) for j in range(6)]
    for i in pk.unroll(range(6)):
        row = [combine(INPUT[i], column) for column in columns]
        for j in pk.unroll(range(6)):
            dst.Write(combine(INPUT[j], row), tile, 6 * i + j, s, b=b)


@pk.kernel
def winograd_input_row(src: pk.Tensor, dst: pk.Tensor, window: pk.Const) -> None:
    """One work item makes a row of 6 values."""
    tile, b, x, y = find_window(dst, tiles_across(src, window))
    i, s = pk.global_id(1), pk.global_id(2)
    row = [blend(INPUT, i, window_column(src, x + j, y, s, b, window)) for j in range(6)]
    for j in pk.unroll(range(6)):
        dst.Write(combine(INPUT[j], row), tile, 6 * i + j, s, b=b)


def write_row(dst: pk.Tensor, row: Sequence[Any], bias: Any, x: int, y: int, s: int, b: int) -> None:
    for j in pk.unroll(range(4)):
        if x + j < dst.Width() and y < dst.Height():
            dst.Write(combine(OUTPUT[j], row) + bias, x + j, y, s, b=b)


@pk.kernel
def winograd_output_tile(src: pk.Tensor, bias: pk.Array, dst: pk.Tensor) -> None:
    """One work item makes all 4x4 outputs of a tile."""
    tile, b, x, y = find_window(src, ceil_div(dst.Width(), 4))
    s = pk.global_id(2)
    columns = [tile_column(src, tile, j, s, b) for j in range(6)]
    shift = vector(bias, s)
    for i in pk.unroll(range(4)):
        write_row(dst, [combine(OUTPUT[i], column) for column in columns], shift, x, y + i, s, b)


@pk.kernel
def winograd_output_row(src: pk.Tensor, bias: pk.Array, dst: pk.Tensor) -> None:
    """One work item makes a row of 4 outputs."""
    tile, b, x, y = find_window(src, ceil_div(dst.Width(), 4))
    i, s = pk.global_id(1), pk.global_id(2)
    row = [blend(OUTPUT, i, tile_column(src, tile, j, s, b)) for j in range(6)]
    write_row(dst, row, vector(bias, s), x, y + i, s, b)


@dataclass(frozen=True)
class Transforms:
    """What one work item of each transform makes."""

    input_transform: Literal["tile", "row"] = "row"
    output_transform: Literal["tile", "row"] = "row"


def applies(problem: Problem) -> bool:
    axes = problem.window.y, problem.window.x
    return problem.groups == 1 and all((axis.size, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)


def pays(device: DeviceDescription, problem: Problem) -> bool:
    """Whether there are enough channels and tiles to earn back the two transforms."""
    return applies(problem) and vendor_of(device).winograd_pays(problem, product(problem))


def default_transforms(device: DeviceDescription, problem: Problem) -> Transforms:
    unit = vendor_of(device).winograd_transform if device.is_gpu else "tile"
    return Transforms(unit, unit)


def product(problem: Problem) -> Problem:
    """The 1x1 convolution between the transforms."""
    tiles = ceil_div(problem.dst.height, 4) * ceil_div(problem.dst.width, 4)
    # The output transform magnifies rounding errors, so sums that are meant to be float32 stay so throughout.
    precision = "f16" if problem.dst.precision == "f16" else "f32"
    src, dst = (
        pk.TensorDescriptor((end.batch, 36, tiles, 4 * end.slices), precision)
        for end in (problem.src, problem.dst)
    )
    return Problem(src, dst, Window(), weights_per_row=True)


def winograd_steps(
    device: DeviceDescription,
    src: Value,
    weights: np.ndarray,
    bias: np.ndarray,
    dst: Value,
    problem: Problem,
    transforms: Transforms,
    forced: dict[str, Any],
) -> tuple[Step, ...]:
    inner, precision = product(problem), problem.dst.precision
    windows, sums = Value(inner.src), Value(inner.dst)
    outputs, _, _, inputs = weights.shape
    taps = weights.transpose(1, 2, 0, 3).reshape(9, -1)
    sets = (np.kron(_FILTER, _FILTER) @ taps).reshape(36, outputs, 1, inputs)
    biases = at_full_width(padded(bias, 4), problem.dst)

    first = winograd_input_tile if transforms.input_transform == "tile" else winograd_input_row
    first_grid = inner.columns, 1 if transforms.input_transform == "tile" else 6, inner.src_slices
    last = winograd_output_tile if transforms.output_transform == "tile" else winograd_output_row
    last_grid = inner.columns, 1 if transforms.output_transform == "tile" else 4, inner.dst_slices
    return (
        Step(
            first, first_grid, (src, windows, problem.window), _group(device, first_grid), precision=precision
        ),
        convolution_step(windows, sets, np.zeros(outputs), sums, inner, resolve(device, inner, forced)),
        Step(last, last_grid, (sums, biases, dst), _group(device, last_grid), precision=precision),
    )


def _group(device: DeviceDescription, grid: tuple[int, int, int]) -> tuple[int, int, int] | None:
    if not device.is_gpu:
        return None
    groups = vendor_of(device).winograd_groups[grid[1]]
    # A kernel this heavy in registers may be refused the device's largest groups.
    return next((group for group in groups if np.prod(group) <= device.max_group_size // 2), (1, 1, 1))
