"""The benchmarks' Triton peers. Triton needs its kernels in a file."""

import triton
import triton.language as tl


@triton.jit
def scale(src, dst, factor, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(dst + at, tl.load(src + at, mask=at < count) * factor, mask=at < count)


@triton.jit
def softmax(src, dst, channels, block: tl.constexpr):
    start, at = tl.program_id(0) * channels, tl.arange(0, block)
    row = tl.load(src + start + at, mask=at < channels, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(dst + start + at, weights / tl.sum(weights, 0), mask=at < channels)


@triton.jit
def layer_norm(x, weight, bias, out, width: tl.constexpr, block: tl.constexpr):
    start, at = tl.program_id(0) * width, tl.arange(0, block)
    inside = at < width
    row = tl.load(x + start + at, mask=inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    result = centred * scale * tl.load(weight + at, mask=inside) + tl.load(bias + at, mask=inside)
    tl.store(out + start + at, result, mask=inside)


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
