"""Poisson's equation on a square, solved in float64 by conjugate gradients. The vectors stay on the device."""

import numpy as np

import pykern as pk
from pykern import tile as tl

GROUP = 64


@pk.kernel
def laplacian(padded: pk.Array, out: pk.Array):
    x, y = pk.global_id()
    out[y, x] = (
        4 * padded[y + 1, x + 1]
        - padded[y, x + 1]
        - padded[y + 2, x + 1]
        - padded[y + 1, x]
        - padded[y + 1, x + 2]
    )


@pk.kernel(group=GROUP)
def add_products(a: pk.Array, b: pk.Array, total: pk.Array):
    row = pk.group_id(0)
    share = sum(a[row, x] * b[row, x] for x in range(pk.local_id(0), a.shape[1], GROUP))
    tl.atomic_add(total, 0, pk.group_sum(share))


@pk.vectorize
def axpy(a, x, y):
    return a * x + y


def dot(a, b):
    total = pk.zeros(1, np.float64)
    add_products.blocks[len(a)](a, b, total)
    return total[0]


def solve(charge, tolerance=1e-12):
    """The potential that is zero beyond the edges, and the number of steps that it took."""
    height, width = charge.shape
    residual = pk.array(np.asarray(charge, np.float64))
    potential, image = pk.zeros_like(residual), pk.empty_like(residual)
    # The direction is a view inside a border of zeros, so the stencil needs no tests at the edges.
    padded = pk.zeros((height + 2, width + 2), np.float64)
    direction = padded[1:-1, 1:-1]
    direction[...] = residual
    square = first_square = dot(residual, residual)
    steps = 0
    while square > tolerance**2 * first_square:
        laplacian[width, height](padded, image)
        length = square / dot(direction, image)
        axpy(length, direction, potential, out=potential)
        axpy(-length, image, residual, out=residual)
        square, last_square = dot(residual, residual), square
        axpy(square / last_square, direction, residual, out=direction)
        steps += 1
    return np.asarray(potential), steps


if __name__ == "__main__":
    potential, steps = solve(np.ones((128, 128)))
    print(f"{steps} steps; the potential in the middle is {potential[64, 64]:.10f}")
