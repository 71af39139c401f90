"""What the random operations mean, in NumPy. `transforms/legalise/random.py` builds the same steps for devices.

Philox4x32-10 is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3". The seed is its
key and the offset the first half of its counter, low words first. Both are uint64.

A normal number comes of Box and Muller's transform. No two devices agree on the last bit of a logarithm, a root or a
cosine, so these are made of fused multiply-adds, with no product that a compiler could fuse with a sum.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
WORD = 0xFFFFFFFF

# The float below 2 ** -31, so that no 31 bits round up to 1.
UNIT = (1 - 2.0**-24) * 2.0**-31
# Stands for a uniform 0, which has no logarithm.
LEAST = 2.0**-32
ONE_BITS, SQRT_HALF_BITS, FRACTION = 0x3F800000, 0x3F3504F3, (1 << 23) - 1
# Less half of a float's bits, this is its inverse root within 4%.
INVERSE_ROOT_BITS, ROOT_STEPS = 0x5F3759DF, 3
LOG_STEP = -2 * math.log(2)
# Chebyshev fits of -2 log(1 + f) / f for 1 + f within sqrt(2) of 1, and of sin(2 pi t) / t in t * t for |t| <= 1/4.
LOG = (
    *(-2.0, 0.99999977, -0.666666907, 0.500031582, -0.400018789),
    *(0.332167388, -0.283993002, 0.265320628, -0.25613221, 0.149023725),
)
SINE = (6.28318528, -41.3416806, 81.6024764, -76.5811726, 39.7598271)


def block(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    """Four words for a counter of four and a key of two. Each is held in a uint64."""
    words = list(counter)
    for count in range(ROUNDS):
        keys = [(part + count * step) & WORD for part, step in zip(key, KEY_STEPS)]
        first, second = words[0] * MULTIPLIERS[0], words[2] * MULTIPLIERS[1]
        words = [
            second >> 32 ^ words[1] ^ keys[0],
            second & WORD,
            first >> 32 ^ words[3] ^ keys[1],
            first & WORD,
        ]
    return words


def _words(seed: np.ndarray, offset: np.ndarray) -> list[np.ndarray]:
    words = block((offset & WORD, offset >> 32, 0, 0), (seed & WORD, seed >> 32))
    return [word.astype(np.uint32) for word in words[:2]]


def _magnitude(word: np.ndarray) -> np.ndarray:
    """Of 31 bits. Folding the sign in, rather than shifting a bit out, gives Triton's numbers."""
    signed = word.view(np.int32)
    return (signed ^ signed >> 31).astype(np.float32)


def _fma(*operands: Any) -> np.ndarray:
    """Rounded once: a sum that float64 cannot hold is made odd, so that it is no tie for float32."""
    left, right, addend = (np.asarray(operand, np.float32).astype(np.float64) for operand in operands)
    product = left * right
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    is_false_tie = (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(is_false_tie, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)


def _polynomial(variable: np.ndarray, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = _fma(total, variable, coefficient)
    return total


def randint(seed: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return _words(seed, offset)[0]


def rand(seed: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return _magnitude(randint(seed, offset)) * UNIT


def randn(seed: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return normal(*_words(seed, offset))


def normal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    bits = np.maximum(_magnitude(first) * UNIT, LEAST).view(np.uint32) + (ONE_BITS - SQRT_HALF_BITS)
    exponent = (bits >> 23).astype(np.float32) - 127
    excess = ((bits & FRACTION) + SQRT_HALF_BITS).view(np.float32) - 1
    square = _fma(exponent, LOG_STEP, excess * _polynomial(excess, LOG))
    inverse = (INVERSE_ROOT_BITS - (square.view(np.uint32) >> 1)).view(np.float32)
    radius, half_inverse = square * inverse, inverse * 0.5
    for _ in range(ROOT_STEPS):
        lack = _fma(-radius, half_inverse, 0.5)
        radius, half_inverse = _fma(radius, lack, radius), _fma(half_inverse, lack, half_inverse)
    turn = np.abs(_fma(_magnitude(second), UNIT, -0.5)) - 0.25
    return radius * (turn * _polynomial(turn * turn, SINE))
