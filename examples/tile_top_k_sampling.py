"""Draws a token from the `k` likeliest of each row of logits, for a vocabulary of any size.

One pass finds the k-th largest logit. The other adds Gumbel noise to those that reach it and takes the largest, which
picks each with its share of the softmax.
"""

import math

import numpy as np

import pykern as pk
import pykern.tile as tl


@pk.kernel
def sample_kernel(logits, tokens, k: int, temperature: float, seed: int, most: pk.Const, block: pk.Const):
    row, length = pk.group_id(0), logits.shape[1]

    def scores(at):
        return tl.load(logits, (row, at), other=-math.inf).to(pk.float32)

    best = tl.full(most, -math.inf, pk.float32)
    for first in range(0, length, block):
        best = tl.topk(tl.cat(best, tl.topk(scores(first + tl.arange(0, block)), most)), most)
    least, highest, token = best[k - 1], -math.inf, 0
    for first in range(0, length, block):
        at = first + tl.arange(0, block)
        own, noise = scores(at), -pk.log(-pk.log(max(pk.rand(seed, row * length + at), 2.0**-32)))
        peak, place = tl.max(
            pk.where(own >= least, own / temperature + noise, -math.inf), return_indices=True
        )
        if peak > highest:
            highest, token = peak, first + place
    if pk.local_id(0) == 0:
        tokens[row] = token


def sample(logits, tokens, k, temperature, seed, block=512, group=64):
    """Returns a function that draws a token for each row. Logits that tie with the k-th take part too."""
    most = 1 << (k - 1).bit_length()
    arguments = logits, tokens, k, temperature, seed, most, max(block, most)
    return sample_kernel.bind(logits.shape[0] * group, *arguments, group=group)


if __name__ == "__main__":
    logits, tokens = np.random.randn(16, 2000).astype(np.float32), np.empty(16, np.int32)
    sample(logits, tokens, k=5, temperature=0.8, seed=1)()
    print("rank of each token:", *(logits > logits[np.arange(16), tokens, None]).sum(1))
