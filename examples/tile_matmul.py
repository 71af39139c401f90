"""A matrix product with tiles. It runs on the matrix units where the device has them."""

import numpy as np

import pykern as pk
from pykern import tile as tl


@pk.kernel
def matmul_kernel(a: pk.Array, b: pk.Array, c: pk.Array, height: pk.Const, width: pk.Const, depth: pk.Const):
    rows = pk.group_id(0) * height + tl.arange(0, height)[:, None]
    columns = pk.group_id(1) * width + tl.arange(0, width)[None, :]
    total = tl.zeros((height, width), pk.accum)
    for first in range(0, a.shape[1], depth):
        shared = first + tl.arange(0, depth)
        total += tl.load(a, (rows, shared[None, :])) @ tl.load(b, (shared[:, None], columns))
    tl.store(c, (rows, columns), total)


def matmul(a, b, c, block=(64, 64, 16), group=128):
    """Returns a function that computes `c = a @ b`."""
    grid = tl.cdiv(c.shape[0], block[0]) * group, tl.cdiv(c.shape[1], block[1])
    return matmul_kernel.bind(grid, a, b, c, *block, group=group)


if __name__ == "__main__":
    a, b = (np.random.rand(*shape).astype(np.float16) for shape in ((200, 96), (96, 130)))
    c = np.empty((200, 130), np.float32)
    matmul(a, b, c)()
    print("largest error:", np.abs(c - a.astype(float) @ b.astype(float)).max())
