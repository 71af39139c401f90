"""The kernels that the export tests write out."""

import pykern as pk


def relu(value):
    return max(value, 0)


@pk.kernel
def center(src: pk.Tensor, dst: pk.Tensor, weights, scale: float, activation: pk.Const = relu):
    x, y = pk.global_id(0), pk.global_id(1)
    total = pk.accum4(0)
    for s in range(src.Slices()):
        total += src.Read(x, y, s)
    mean = (total.x + total.y + total.z + total.w) / src.Channels()
    for s in range(src.Slices()):
        dst.Write(activation(src.Read(x, y, s) - mean) * scale * weights[y, -1], x, y, s)


@pk.kernel(group=16)
def row_sums(src: pk.Tensor, sums):
    y, total = pk.group_id(0), 0.0
    for x in range(pk.local_id(0), src.Width(), 16):
        total += src.ReadPerChannel(x, y, 1)
    sums[pk.batch_id(), y] = pk.group_sum(total)


@pk.kernel
def mixed(out, flag: bool, wide: pk.int64, src: pk.Tensor, half: pk.float16, count: int):
    out[pk.global_id(0)] = flag + wide + src.Read(0, 0, 0).x * half + count
