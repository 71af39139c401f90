"""Fused attention with an online softmax. The scores never reach memory, so it needs none beyond its output."""

import math

import numpy as np

import pykern as pk
from pykern import tile as tl


@pk.kernel
def attention_kernel(
    q: pk.Array, k: pk.Array, v: pk.Array, out: pk.Array, queries: pk.Const, keys: pk.Const, width: pk.Const
):
    """Each array is (heads, length, features). A group serves a block of one head's queries."""
    head, features = pk.group_id(1), tl.arange(0, width)[None, :]
    rows = pk.group_id(0) * queries + tl.arange(0, queries)[:, None]
    query = tl.load(q, (head, rows, features))
    scale = math.log2(math.e) * pk.rsqrt(float(q.shape[2]))
    largest = tl.full((queries, 1), -math.inf, pk.float32)
    weight = tl.zeros((queries, 1), pk.float32)
    total = tl.zeros((queries, width), pk.float32)
    for first in range(0, k.shape[1], keys):
        positions = first + tl.arange(0, keys)
        scores = (query @ tl.load(k, (head, positions[:, None], features)).T).to(pk.float32)
        if first + keys > k.shape[1]:
            scores = pk.where(positions[None, :] < k.shape[1], scores, -math.inf)
        peak = max(largest, tl.max(scores, axis=1, keep_dims=True) * scale)
        shares, decay = pk.exp2(scores * scale - peak), pk.exp2(largest - peak)
        weight = weight * decay + tl.sum(shares, axis=1, keep_dims=True)
        total = tl.dot(shares.to(v.dtype), tl.load(v, (head, positions[:, None], features)), total * decay)
        largest = peak
    tl.store(out, (head, rows, features), total * (1 / weight))


def attention(q, k, v, out, block=(32, 32), group=64):
    """Returns a function that computes `out = softmax(q @ k.T / sqrt(features)) @ v` for each head."""
    width = 1 << (max(q.shape[2], v.shape[2]) - 1).bit_length()
    grid = tl.cdiv(q.shape[1], block[0]) * group, q.shape[0]
    return attention_kernel.bind(grid, q, k, v, out, *block, width, group=group)


if __name__ == "__main__":
    q, k, v = np.random.randn(3, 4, 100, 32).astype(np.float16)
    out = np.empty_like(q)
    attention(q, k, v, out)()
    shares = np.exp(q.astype(float) @ k.astype(float).mT / math.sqrt(32))
    print("largest error:", np.abs(out - shares / shares.sum(-1, keepdims=True) @ v).max())
