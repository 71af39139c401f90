"""Plain kernels, one element for each work item as a newcomer writes them, against PyTorch on the same GPU.

python -m benchmarks.plain [--devices cuda,opencl] [--side 6000]
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pykern as pk
from benchmarks.common import gpu, report, seconds


@pk.kernel
def add(a, b, out):
    i = pk.global_id(0)
    out[i] = a[i] + b[i]


@pk.kernel
def relu(x, out):
    i = pk.global_id(0)
    if i < len(x):
        out[i] = max(x[i], 0.0)


@pk.kernel
def silu(x, out):
    i = pk.global_id(0)
    out[i] = x[i] / (1.0 + math.exp(-x[i]))


@pk.kernel
def invert(image, out):
    x, y = pk.global_id(0), pk.global_id(1)
    out[y, x] = 255 - image[y, x]


@pk.kernel
def add_bias(x, bias, out):
    row, column = pk.global_id(0), pk.global_id(1)
    out[row, column] = x[row, column] + bias[column]


@pk.kernel
def scale_channels(x, scales, out):
    c, y, column = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    out[c, y, column] = x[c, y, column] * scales[c]


@pk.kernel
def grey(image, out):
    x, y = pk.global_id(0), pk.global_id(1)
    out[y, x] = 0.299 * image[y, x, 0] + 0.587 * image[y, x, 1] + 0.114 * image[y, x, 2]


@pk.kernel
def difference(x, out):
    i = pk.global_id(0)
    out[i] = x[i + 1] - x[i]


@pk.kernel
def jacobi(u, out):
    y, x = pk.global_id(0), pk.global_id(1)
    if 0 < y < u.shape[0] - 1 and 0 < x < u.shape[1] - 1:
        out[y, x] = 0.25 * (u[y - 1, x] + u[y + 1, x] + u[y, x - 1] + u[y, x + 1])


@pk.kernel
def gather(table, indices, out):
    i = pk.global_id(0)
    out[i] = table[indices[i]]


@pk.kernel
def embed(table, indices, out):
    row, column = pk.global_id(0), pk.global_id(1)
    out[row, column] = table[indices[row], column]


@pk.kernel
def transpose(x, out):
    i, j = pk.global_id(0), pk.global_id(1)
    out[j, i] = x[i, j]


@pk.kernel
def total(x, out):
    out[0] += x[pk.global_id(0)]


@pk.kernel
def column_sums(x, out):
    column, row = pk.global_id(0), pk.global_id(1)
    out[column] += x[row, column]


@pk.kernel
def row_sums(x, out):
    column, row = pk.global_id(0), pk.global_id(1)
    out[row] += x[row, column]


@pk.kernel
def histogram(keys, counts):
    counts[keys[pk.global_id(0)]] += 1


class Problem(NamedTuple):
    name: str
    kernel: pk.Kernel
    grid: Any
    # PyTorch's tensors. The kernel takes them, and then zeros like the result.
    inputs: tuple[Any, ...]
    peer: Callable[..., Any]
    limit: float = 1e-6


def problems(torch: Any, side: int) -> Iterator[Problem]:
    def floats(*shape: int) -> Any:
        return torch.rand(shape, device="cuda") - 0.25

    def integers(stop: int, *shape: int, dtype: Any = torch.int32) -> Any:
        return torch.randint(stop, shape, device="cuda", dtype=dtype)

    def smoothed(u: Any) -> Any:
        return torch.nn.functional.pad(
            (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4, (1,) * 4
        )

    count, wide, weights = side * side, side + 40, torch.tensor([0.299, 0.587, 0.114], device="cuda")
    x, y, matrix = floats(count), floats(count), floats(side, wide)
    image = integers(256, 2 * side, wide, dtype=torch.uint8)
    yield Problem("add", add, count, (x, y), torch.add)
    yield Problem("add, half", add, count, (x.half(), y.half()), torch.add, 1e-3)
    yield Problem("relu", relu, count - 3, (x[:-3],), torch.relu)
    yield Problem("silu, half", silu, count, (x.half(),), torch.nn.functional.silu, 1e-3)
    yield Problem("invert, uint8", invert, (wide, 2 * side), (image,), lambda image: 255 - image, 0)
    yield Problem("bias, rows first", add_bias, (side, wide), (matrix, floats(wide)), torch.add)
    planes = floats(64, side // 8, side // 8 + 1), floats(64)
    yield Problem(
        "scale, three axes", scale_channels, planes[0].shape, planes, lambda x, s: x * s[:, None, None]
    )
    colours = (integers(256, side, side, 3, dtype=torch.uint8),)
    yield Problem("grey, from uint8", grey, (side, side), colours, lambda image: image.float() @ weights)
    yield Problem("difference", difference, count - 1, (x,), torch.diff)
    yield Problem("stencil, rows first", jacobi, (side, wide), (matrix,), smoothed)
    keys = floats(16 * side), integers(16 * side, count)
    yield Problem("gather", gather, count, keys, lambda table, at: table.index_select(0, at), 0)
    rows = floats(8 * side, 768).half(), integers(8 * side, count // 768)
    yield Problem(
        "embedding, half", embed, (count // 768, 768), rows, lambda table, at: table.index_select(0, at), 0
    )
    yield Problem("transpose", transpose, (side, wide), (matrix,), lambda x: x.T.contiguous(), 0)
    yield Problem("sum", total, count, (x,), lambda x: x.sum(0, keepdim=True), 1e-5)
    yield Problem("column sums", column_sums, (wide, side), (matrix,), lambda x: x.sum(0), 1e-5)
    yield Problem("row sums", row_sums, (wide, side), (matrix,), lambda x: x.sum(1), 1e-5)
    for name, keys in (("uint8", image.ravel()), ("3,000 bins", integers(3000, count))):
        yield Problem(f"histogram, {name}", histogram, len(keys), (keys,), torch.bincount, 0)


def own_seconds(torch: Any, problem: Problem, device: Any, budget: float = 0.02) -> float:
    """Stops the benchmark if the result is not PyTorch's."""
    expected = problem.peer(*problem.inputs)
    arrays = [*problem.inputs, torch.zeros_like(expected)]
    arrays = [pk.array(tensor.cpu().numpy(), device) for tensor in arrays]
    launch = problem.kernel.bind(
        tuple(problem.grid) if isinstance(problem.grid, tuple) else problem.grid, *arrays
    )
    launch()
    actual, expected = torch.from_numpy(arrays[-1].numpy()).cuda().double(), expected.double()
    if not (error := float((actual - expected).norm() / expected.norm())) <= problem.limit:
        raise SystemExit(f"{problem.name} is wrong: relative error {error:.2g}, allowed {problem.limit:.2g}")
    return seconds(launch, device.synchronize, budget)


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cuda,opencl")
    parser.add_argument(
        "--side", type=int, default=6000, help="each problem has about its square in elements"
    )
    options = parser.parse_args()
    devices, rows = [gpu(name) for name in options.devices.split(",")], []
    for problem in problems(torch, options.side):
        theirs = seconds(lambda problem=problem: problem.peer(*problem.inputs), torch.cuda.synchronize)
        rows.append(
            [problem.name, theirs * 1e6, *(theirs / own_seconds(torch, problem, one) for one in devices)]
        )
    columns = [*zip(*rows)][2:]
    rows += [
        ["geometric mean", None, *map(statistics.geometric_mean, columns)],
        ["worst", None, *map(min, columns)],
    ]
    report(
        "Speed, as a multiple of PyTorch's", ["kernel", "PyTorch, µs", *(one.name for one in devices)], rows
    )


if __name__ == "__main__":
    main()
