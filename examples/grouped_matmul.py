"""Matrix products of different shapes in one launch, on tuples of arrays."""

import numpy as np

import pykern as pk
from pykern import tile as tl


def multiply(a, b, c, side, depth):
    """This group's tile of `c = a @ b`, if `c` reaches that far."""
    top, left = pk.group_id(0) * side, pk.group_id(1) * side
    if top < c.shape[0] and left < c.shape[1]:
        rows, columns = top + tl.arange(0, side)[:, None], left + tl.arange(0, side)[None, :]
        total = tl.zeros((side, side), pk.accum)
        for first in range(0, a.shape[1], depth):
            shared = first + tl.arange(0, depth)
            total += tl.load(a, (rows, shared[None, :])) @ tl.load(b, (shared[:, None], columns))
        tl.store(c, (rows, columns), total)


@pk.kernel(group=128)
def grouped_kernel(lefts, rights, results, side: pk.Const = 64, depth: pk.Const = 16):
    which = pk.group_id(2)
    multiply(lefts[which], rights[which], results[which], side, depth)


@pk.kernel(group=128)
def unrolled_kernel(lefts, rights, results, side: pk.Const = 64, depth: pk.Const = 16):
    """Each product gets a loop of its own, which can be pipelined. On a GPU that is several times faster."""
    for which in pk.unroll(range(len(results))):
        if which == pk.group_id(2):
            multiply(lefts[which], rights[which], results[which], side, depth)


def grouped_matmul(lefts, rights, side=64, kernel=unrolled_kernel):
    """`[a @ b for a, b in zip(lefts, rights)]`. Other shapes do not recompile; another number of them does."""
    results = tuple(np.empty((len(a), b.shape[1]), a.dtype) for a, b in zip(lefts, rights))
    height, width = np.max([c.shape for c in results], axis=0)
    grid = tl.cdiv(height, side), tl.cdiv(width, side), len(results)
    kernel.blocks[grid](tuple(lefts), tuple(rights), results, side)
    return results


if __name__ == "__main__":
    sizes = (100, 30, 70), (5, 90, 200), (64, 64, 64)
    lefts = [np.random.rand(m, k).astype(np.float32) for m, k, _ in sizes]
    rights = [np.random.rand(k, n).astype(np.float32) for _, k, n in sizes]
    errors = [np.abs(c - a @ b).max() for a, b, c in zip(lefts, rights, grouped_matmul(lefts, rights))]
    print("largest error:", max(errors))
