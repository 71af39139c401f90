"""The Triton peers of benchmarks/tiles.py. Triton needs its kernels in a file."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, size, height: tl.constexpr, width: tl.constexpr, depth: tl.constexpr):
    """Square matrices whose side is a multiple of every block, so nothing is masked."""
    rows = tl.program_id(0) * height + tl.arange(0, height)[:, None]
    columns = tl.program_id(1) * width + tl.arange(0, width)[None, :]
    shared = tl.arange(0, depth)
    left, right = a + rows * size + shared[None, :], b + shared[:, None] * size + columns
    total = tl.zeros((height, width), tl.float32)
    for _ in range(0, size, depth):
        total = tl.dot(tl.load(left), tl.load(right), total, input_precision="ieee")
        left += depth
        right += depth * size
    tl.store(c + rows * size + columns, total)


@triton.jit
def layer_norm(x, scale, shift, y, length, epsilon, width: tl.constexpr):
    start, columns = tl.program_id(0) * length, tl.arange(0, width)
    inside = columns < length
    values = tl.load(x + start + columns, mask=inside, other=0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 0) / length, 0)
    spread = tl.rsqrt(tl.sum(centred * centred, 0) / length + epsilon)
    result = centred * spread * tl.load(scale + columns, mask=inside) + tl.load(shift + columns, mask=inside)
    tl.store(y + start + columns, result, mask=inside)
