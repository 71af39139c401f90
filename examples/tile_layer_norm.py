"""Layer normalisation with tiles: a group holds one row, so memory is read once."""

import numpy as np

import pykern as pk
from pykern import tile as tl


@pk.kernel
def layer_norm_kernel(
    x: pk.Array, scale: pk.Array, shift: pk.Array, y: pk.Array, epsilon: float, width: pk.Const
):
    row, columns, length = pk.group_id(0), tl.arange(0, width), x.shape[1]
    values = tl.load(x, (row, columns)).to(pk.float32)
    centred = pk.where(columns < length, values - tl.sum(values) / length, 0)
    spread = pk.rsqrt(tl.sum(centred * centred) / length + epsilon)
    tl.store(y, (row, columns), centred * spread * tl.load(scale, columns) + tl.load(shift, columns))


def layer_norm(x, scale, shift, y, epsilon=1e-5, group=None):
    """Returns a function that normalises each row of `x` into `y`."""
    width = 1 << (x.shape[1] - 1).bit_length()
    group = group or min(max(width // 16, 32), 512)
    # With the length compiled in, the tests at the end of a row mostly fold away.
    return layer_norm_kernel.bind(
        x.shape[0] * group, x, scale, shift, y, epsilon, width, group=group, static_shapes=True
    )


if __name__ == "__main__":
    x = np.random.rand(8, 1000).astype(np.float32)
    y = np.empty_like(x)
    layer_norm(x, np.ones(1000, np.float32), np.zeros(1000, np.float32), y)()
    print("mean and deviation of a row:", y[0].mean(), y[0].std())
