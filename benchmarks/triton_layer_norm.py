"""The Triton peer of the layer normalisation in benchmarks/cuda.py."""

import triton
import triton.language as tl


@triton.jit
def layer_norm(x, weight, bias, out, width: tl.constexpr, block: tl.constexpr):
    start, at = tl.program_id(0) * width, tl.arange(0, block)
    inside = at < width
    row = tl.load(x + start + at, mask=inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    result = centred * scale * tl.load(weight + at, mask=inside) + tl.load(bias + at, mask=inside)
    tl.store(out + start + at, result, mask=inside)
