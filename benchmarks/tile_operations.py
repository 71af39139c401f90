"""Dropout, layer norm's backward pass, cumsum, argmax and a row sort against Triton, on an NVIDIA GPU.

Run `python -m benchmarks.tile_operations [CASE ...]`. Both sides use the same method and the same PyTorch tensors, and
each gets the better of the same two group sizes. Every result is checked.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import pykern as pk
import pykern.tile as tl
from benchmarks import common, triton_kernels
from examples.tile_dropout import dropout
from examples.tile_layer_norm_backward import layer_norm_backward

_ROWS = 16384


class Case(NamedTuple):
    name: str
    groups: tuple[int, int]
    # Each takes a group's size, and gives a function that fills the `results`.
    ours: Callable[[int], Callable[[], object]]
    peer: Callable[[int], Callable[[], object]]
    results: list[Any]
    expected: list[Any]
    # Of the relative error.
    limit: float


@pk.kernel
def cumsum(x, y, width: pk.Const):
    at = pk.group_id(0), tl.arange(0, width)
    tl.store(y, at, tl.cumsum(tl.load(x, at)))


@pk.kernel
def argmax(x, y, width: pk.Const):
    place = tl.argmax(tl.load(x, (pk.group_id(0), tl.arange(0, width)), other=-np.inf))
    if pk.local_id(0) == 0:
        y[pk.group_id(0)] = place


@pk.kernel
def sort(x, y, width: pk.Const):
    at = pk.group_id(0), tl.arange(0, width)
    tl.store(y, at, tl.sort(tl.load(x, at, other=np.inf)))


def dropout_case() -> Case:
    x, rate, seed = torch.randn(1 << 26, device="cuda"), 0.25, 7
    y, count = torch.empty_like(x), len(x)
    kept = torch.from_numpy(pk.rand(seed, np.arange(1 << 18)) >= rate).cuda()
    launch = partial(triton_kernels.dropout[count // 1024,], x, y, count, rate, seed, 1024)
    return Case(
        "dropout, 2^26 float32",
        (128, 256),
        lambda group: dropout(x, y, rate, seed, group=group),
        lambda group: partial(launch, num_warps=group // 32),
        [y],
        [x[: len(kept)].double() * kept / (1 - rate)],
        1e-6,
    )


def layer_norm_case(width: int = 4096, groups: int = 512) -> Case:
    x, dy = torch.randn((2, _ROWS, width), device="cuda", dtype=torch.float16)
    scale, dx, totals = torch.randn_like(x[0]), torch.empty_like(x), torch.empty((2, width), device="cuda")
    inputs = [operand.double().requires_grad_() for operand in (x, scale, scale)]
    torch.nn.functional.layer_norm(inputs[0], (width,), *inputs[1:], eps=0).backward(dy.double())
    arguments = x, dy, scale, x.float().mean(1), 1 / x.float().std(1, correction=0), dx
    sums = torch.empty((2, groups, width), device="cuda")

    def peer(group: int) -> None:
        triton_kernels.layer_norm_backward[groups,](*arguments, sums, _ROWS, width, num_warps=group // 32)
        triton_kernels.column_totals[width // 32, 2](sums, totals, groups, width)

    return Case(
        f"layer norm backward, {_ROWS} x {width} half",
        (256, 512),
        lambda group: layer_norm_backward(*arguments, totals, groups, group, "cuda"),
        lambda group: partial(peer, group),
        [dx, *totals],
        [operand.grad for operand in inputs],
        1e-3,
    )


def row_case(kernel: Any, width: int, groups: tuple[int, int], reference: Any, limit: float) -> Case:
    x, name = torch.randn((_ROWS, width), device="cuda"), kernel.__name__
    expected = reference(x.double())
    y = torch.empty_like(expected, dtype=torch.float32 if expected.is_floating_point() else torch.int32)
    return Case(
        f"{name}, {_ROWS} x {width} float32",
        groups,
        lambda group: kernel.bind(_ROWS * group, x, y, width, group=group, static_shapes=True),
        lambda group: partial(getattr(triton_kernels, name)[_ROWS,], x, y, width, num_warps=group // 32),
        [y],
        [expected],
        limit,
    )


CASES: dict[str, Callable[[], Case]] = {
    "dropout": dropout_case,
    "layer_norm": layer_norm_case,
    "cumsum": partial(row_case, cumsum, 4096, (128, 256), lambda x: x.cumsum(1), 1e-5),
    "argmax": partial(row_case, argmax, 4096, (128, 256), lambda x: x.argmax(1), 0),
    "sort": partial(row_case, sort, 1024, (32, 128), lambda x: x.sort(1).values, 0),
}


def best_seconds(case: Case, build: Callable[[int], Callable[[], object]], who: str) -> tuple[float, int]:
    times = []
    for group in case.groups:
        for result in case.results:
            result.zero_()
        times.append((common.seconds(build(group), torch.cuda.synchronize), group))
        for result, expected in zip(case.results, case.expected):
            error = float((result[: len(expected)] - expected).double().norm() / expected.double().norm())
            if not error <= case.limit:
                raise SystemExit(f"{who} {case.name} is wrong: relative error {error:.2g}")
    return min(times)


def main() -> None:
    common.gpu("cuda")
    ratios = []
    for name in sys.argv[1:] or CASES:
        case = CASES[name]()
        ours, our_group = best_seconds(case, case.ours, "Our")
        peer, peer_group = best_seconds(case, case.peer, "Triton's")
        ratios.append(peer / ours)
        print(
            f"{case.name}: {1e6 * ours:.1f} us in groups of {our_group}, "
            f"Triton {1e6 * peer:.1f} us in groups of {peer_group}: {ratios[-1]:.2f}",
            flush=True,
        )
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.2f} of Triton's speed")


if __name__ == "__main__":
    main()
