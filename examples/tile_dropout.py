"""Dropout that keeps no mask: the same seed drops the same elements again, in the backward pass too."""

import numpy as np

import pykern as pk
import pykern.tile as tl


@pk.kernel
def dropout_kernel(x: pk.Array, y: pk.Array, rate: float, seed: int, block: pk.Const):
    at = pk.group_id(0) * block + tl.arange(0, block)
    tl.store(y, at, pk.where(pk.rand(seed, at) >= rate, tl.load(x, at) * (1 / (1 - rate)), 0))


def dropout(x, y, rate, seed, block=1024, group=128):
    """Returns a function that zeroes that share of the vector `x` into `y`, and scales up the rest."""
    return dropout_kernel.bind(tl.cdiv(x.shape[0], block) * group, x, y, rate, seed, block, group=group)


if __name__ == "__main__":
    x = np.ones(100_000, np.float32)
    y = np.empty_like(x)
    dropout(x, y, rate=0.25, seed=7)()
    print("share dropped, and mean:", (y == 0).mean(), y.mean())
