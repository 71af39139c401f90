"""The Triton peers of benchmarks/compiler.py. Triton needs its kernels in a file."""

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
