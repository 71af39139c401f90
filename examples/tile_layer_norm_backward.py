"""The gradients of layer normalisation.

Each group walks over its share of the rows, and sums the gradients of the scale and the shift in registers. A second
kernel adds up the groups' sums, so there is no lock, and every run gives the same bits.
"""

import numpy as np

import pykern as pk
import pykern.tile as tl


@pk.kernel
def rows_kernel(x, dy, scale, means, spreads, dx, partial, width: pk.Const):
    columns, length = tl.arange(0, width), x.shape[1]
    weights = tl.load(scale, columns).to(pk.float32)
    dscale = dshift = tl.zeros(width, pk.float32)
    for row in range(pk.group_id(0), x.shape[0], pk.group_count(0)):
        normal = (tl.load(x, (row, columns)).to(pk.float32) - means[row]) * spreads[row]
        # Beyond the end of the row this is 0, and so is every term that is summed.
        slope = tl.load(dy, (row, columns)).to(pk.float32)
        weighted = weights * slope
        along, level = tl.sum(normal * weighted) / length, tl.sum(weighted) / length
        tl.store(dx, (row, columns), (weighted - normal * along - level) * spreads[row])
        dscale += slope * normal
        dshift += slope
    tl.store(partial, (0, pk.group_id(0), columns), dscale)
    tl.store(partial, (1, pk.group_id(0), columns), dshift)


@pk.kernel(group=128)
def totals_kernel(partial, totals):
    which, columns = pk.group_id(1), pk.group_id(0) * 32 + tl.arange(0, 32)
    total = tl.zeros((128, 32), pk.float32)
    for first in range(0, partial.shape[1], 128):
        total += tl.load(partial, (which, first + tl.arange(0, 128)[:, None], columns))
    tl.store(totals, (which, columns), tl.sum(total, 0))


def layer_norm_backward(x, dy, scale, means, spreads, dx, totals, groups=512, group=None, device=None):
    """Returns a function that fills `dx`, and the two rows of `totals` with the gradients of the scale and the shift.

    `means` and `spreads` are each row's mean and 1 / sqrt(variance + epsilon), from the forward pass.
    """
    width, groups = 1 << (x.shape[1] - 1).bit_length(), min(groups, x.shape[0])
    group = group or min(max(width // 16, 32), 512)
    partial = pk.array(np.zeros((2, groups, x.shape[1]), np.float32), device=device)
    arguments = x, dy, scale, means, spreads, dx, partial, width
    rows = rows_kernel.bind(groups * group, *arguments, group=group, static_shapes=True)
    add_up = totals_kernel.bind((tl.cdiv(x.shape[1], 32) * 128, 2), partial, totals, static_shapes=True)

    def run():
        rows()
        add_up()

    return run


if __name__ == "__main__":
    x, dy = np.random.randn(2, 40, 300).astype(np.float32)
    dx, totals = np.empty_like(x), np.empty((2, 300), np.float32)
    layer_norm_backward(x, dy, np.ones(300, np.float32), x.mean(1), 1 / x.std(1), dx, totals, groups=8)()
    print("largest error in the shift's gradient:", np.abs(totals[1] - dy.sum(0)).max())
