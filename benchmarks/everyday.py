"""Everyday kernels, written as a user would with no thought for checks or the width of `int`.

They are the group `everyday` of `against.py`, so they must run on the older checkout's pykern too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pykern as pk
from examples.tile_matmul import matmul_kernel
from pykern import tile as tl

TILE = 16


class Problem(NamedTuple):
    kernel: pk.Kernel
    grid: Any
    arguments: tuple[Any, ...]
    # NumPy's result in float64 or int64, for the first rows of the argument at `output`.
    expected: np.ndarray
    limit: float = 0
    output: int = -1
    group: int | None = None
    # What takes each NumPy array to the device.
    send: Callable[..., Any] = pk.array


# Each takes `side`, and makes a problem of about its square in elements.
PROBLEMS: dict[str, Callable[[int], Problem]] = {}


def problem(make: Callable[[int], Problem]) -> Callable[[int], Problem]:
    PROBLEMS[make.__name__.removeprefix("make_").replace("_", " ")] = make
    return make


def floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random(shape, np.float32) - np.float32(0.25)


def integers(stop: int, *shape: int, dtype: Any = np.int32) -> np.ndarray:
    return np.random.default_rng(stop).integers(0, stop, shape, dtype)


@pk.kernel
def saxpy(a, x, y, out):
    i = pk.global_id(0)
    out[i] = a * x[i] + y[i]


@problem
def make_elementwise(side: int) -> Problem:
    x, y = floats(side * side), floats(side * side, seed=1)
    return Problem(saxpy, len(x), (2.5, x, y, np.zeros_like(x)), 2.5 * x.astype(float) + y, 1e-6)


@pk.kernel
def relu_by_strides(x, out, n):
    for i in range(pk.global_id(0), n, pk.grid_size(0)):
        out[i] = max(x[i], 0.0)


@problem
def make_loop_over_the_grid(side: int) -> Problem:
    x = floats(side * side)
    return Problem(relu_by_strides, len(x) // 8, (x, np.zeros_like(x), len(x)), np.maximum(x, 0), output=1)


@pk.kernel
def jacobi(u, out):
    x, y = pk.global_id(0), pk.global_id(1)
    if 0 < y < u.shape[0] - 1 and 0 < x < u.shape[1] - 1:
        out[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])


@problem
def make_stencil(side: int) -> Problem:
    u = floats(side, side)
    expected = np.pad((u[:-2, 1:-1].astype(float) + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4, 1)
    return Problem(jacobi, (side, side), (u, np.zeros_like(u)), expected, 1e-6)


@pk.kernel
def gather(table, indices, out):
    i = pk.global_id(0)
    out[i] = table[indices[i]]


@problem
def make_gather(side: int) -> Problem:
    table, indices = floats(16 * side), integers(16 * side, side * side)
    return Problem(gather, len(indices), (table, indices, np.zeros(len(indices), "f")), table[indices])


@pk.kernel
def sparse_product(starts, columns, values, x, y):
    row = pk.global_id(0)
    total = 0.0
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@problem
def make_sparse_matrix_times_vector(side: int) -> Problem:
    rows = side * side // 16
    starts = np.cumsum([0, *integers(16, rows) + 1], dtype=np.int32)
    columns, values, x = integers(rows, starts[-1]), floats(starts[-1]), floats(rows, seed=1)
    expected = np.add.reduceat(values.astype(float) * x[columns], starts[:-1])
    return Problem(sparse_product, rows, (starts, columns, values, x, np.zeros_like(x)), expected, 1e-6)


@pk.kernel
def histogram(values, low, high, counts):
    value = values[pk.global_id(0)]
    if low <= value < high:
        pk.atomic_add(counts, int((value - low) / (high - low) * len(counts)), 1)


@problem
def make_histogram(side: int) -> Problem:
    values = (integers(5000, side * side // 4) + 0.5).astype(np.float32)
    expected = np.histogram(values, 4096, (0, 4096))[0]
    return Problem(histogram, len(values), (values, 0.0, 4096.0, np.zeros(4096, np.int32)), expected)


@pk.kernel
def gravity(positions, masses, out):
    i = pk.global_id(0)
    ax = ay = az = 0.0
    for j in range(len(masses)):
        dx = positions[j, 0] - positions[i, 0]
        dy = positions[j, 1] - positions[i, 1]
        dz = positions[j, 2] - positions[i, 2]
        pull = masses[j] * pk.rsqrt(dx * dx + dy * dy + dz * dz + 0.01) ** 3
        ax += dx * pull
        ay += dy * pull
        az += dz * pull
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@problem
def make_n_body(side: int) -> Problem:
    count = side * side // 512
    positions, masses = floats(count, 3), floats(count, seed=1) + 1
    apart = positions.astype(float) - positions[:64, None]
    expected = (apart * (masses / ((apart**2).sum(2) + 0.01) ** 1.5)[..., None]).sum(1)
    return Problem(gravity, count, (positions, masses, np.zeros_like(positions)), expected, 1e-4)


@pk.kernel(group=128)
def softmax(x, out):
    row, first, width = pk.group_id(0), pk.local_id(0), x.shape[1]
    top = -math.inf
    for j in range(first, width, 128):
        top = max(top, x[row, j])
    top = pk.group_max(top)
    total = 0.0
    for j in range(first, width, 128):
        total += math.exp(x[row, j] - top)
    total = pk.group_sum(total)
    for j in range(first, width, 128):
        out[row, j] = math.exp(x[row, j] - top) / total


@problem
def make_softmax(side: int) -> Problem:
    x = floats(side * side // 1024, 1000)
    powers = np.exp(x[:256].astype(float))
    return Problem(softmax, 128 * len(x), (x, np.zeros_like(x)), powers / powers.sum(1, keepdims=True), 1e-5)


@pk.kernel(group=(TILE, TILE))
def staged_product(a, b, c):
    left = pk.local_array((TILE, TILE), pk.float32)
    right = pk.local_array((TILE, TILE), pk.float32)
    column, row = pk.global_id(0), pk.global_id(1)
    x, y = pk.local_id(0), pk.local_id(1)
    total = 0.0
    for step in range((a.shape[1] + TILE - 1) // TILE):
        first = step * TILE
        left[y, x] = a[row, first + x] if row < a.shape[0] and first + x < a.shape[1] else 0.0
        right[y, x] = b[first + y, column] if first + y < b.shape[0] and column < b.shape[1] else 0.0
        pk.barrier()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        pk.barrier()
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = total


def factors(size: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    a, b = floats(size, size), floats(size, size, seed=1)
    return (a, b, np.zeros_like(a)), a[:64].astype(float) @ b


@problem
def make_matmul_with_local_arrays(side: int) -> Problem:
    return Problem(staged_product, (side // 4, side // 4), *factors(side // 4), 1e-5)


@problem
def make_matmul_with_tiles(side: int) -> Problem:
    arrays, expected = factors(size := side // 4)
    grid = tl.cdiv(size, 64) * 128, tl.cdiv(size, 64)
    return Problem(matmul_kernel, grid, (*arrays, 64, 64, 16), expected, 1e-5, output=2, group=128)


@pk.kernel
def transpose(source, height, width, out):
    i = pk.global_id(0)
    row, column = i // height, i % height
    out[row * height + column] = source[column * width + row]


@problem
def make_transpose_with_flat_indices(side: int) -> Problem:
    source = floats(side - 24, side + 8)
    arguments = source.ravel(), *source.shape, np.zeros(source.size, "f")
    return Problem(transpose, source.size, arguments, source.T.ravel())


@pk.kernel
def blur(image, out):
    x, y = pk.global_id(0), pk.global_id(1)
    height, width, channels = image.shape
    for c in range(channels):
        total = 0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                total += int(image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1), c])
        out[y, x, c] = total // 9


@problem
def make_blur_of_bytes(side: int) -> Problem:
    image = integers(256, size := side // 2, size, 3, dtype=np.uint8)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge").astype(np.int16)
    expected = sum(padded[dy : dy + size, dx : dx + size] for dy in range(3) for dx in range(3)) // 9
    return Problem(blur, (size, size), (image, np.zeros_like(image)), expected)


@pk.kernel
def prefix_sums(counts, out):
    column = pk.global_id(0)
    total = 0
    for row in range(counts.shape[0]):
        total += counts[row, column]
        out[row, column] = total


@problem
def make_integer_prefix_sums(side: int) -> Problem:
    counts = integers(1000, 64, side * side // 64)
    return Problem(prefix_sums, counts.shape[1], (counts, np.zeros_like(counts)), counts.cumsum(0))


@pk.kernel
def search(ordered, wanted, out):
    i = pk.global_id(0)
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < wanted[i]:
            low = middle + 1
        else:
            high = middle
    out[i] = low


@problem
def make_binary_search(side: int) -> Problem:
    ordered, wanted = np.sort(floats(4 * side)), floats(side * side // 4, seed=1)
    arguments = ordered, wanted, np.zeros(len(wanted), np.int32)
    return Problem(search, len(wanted), arguments, np.searchsorted(ordered, wanted[:65536]))


@pk.kernel
def escape_times(limit, out):
    x, y = pk.global_id(0), pk.global_id(1)
    real, imaginary = 3.0 * x / out.shape[1] - 2.0, 2.0 * y / out.shape[0] - 1.0
    a = b = 0.0
    count = 0
    while count < limit and a * a + b * b < 4.0:
        a, b = a * a - b * b + real, 2.0 * a * b + imaginary
        count += 1
    out[y, x] = count


@problem
def make_mandelbrot(side: int) -> Problem:
    size = side // 2
    c = 3 * np.arange(size) / size - 2 + 1j * (2 * np.arange(size // 8)[:, None] / size - 1)
    z, expected = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(24):
        expected += (is_inside := abs(z) < 2)
        z = np.where(is_inside, z * z + c, z)
    # Rounding moves a few points on the edge by a step.
    return Problem(escape_times, (size, size), (24, np.zeros((size, size), np.int32)), expected, 2e-3)


@pk.kernel
def average_pool(src: pk.Tensor, dst: pk.Tensor):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    total = pk.float4(0.0)
    for dy in range(2):
        for dx in range(2):
            total += src.Read(2 * x + dx, 2 * y + dy, s)
    dst.Write(total * 0.25, x, y, s)


@problem
def make_pooling_of_a_tensor(side: int) -> Problem:
    image = floats(size := side // 4, size, 16)
    expected = image.reshape(size // 2, 2, size // 2, 2, 16).mean((1, 3), float)
    grid = size // 2, size // 2, 4
    return Problem(average_pool, grid, (image, np.zeros(expected.shape, "f")), expected, 1e-6, send=pk.tensor)
