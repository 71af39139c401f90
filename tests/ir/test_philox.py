"""The generator against PyTorch's own Philox, and its floats against float64 and their distributions."""

import importlib.util
import math
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from pykern.ir import philox

PEER = """
#include <ATen/core/PhiloxRNGEngine.h>
#include <cstdio>
int main() {
    unsigned long long seed, high, low;
    while (scanf("%llu %llu %llu", &seed, &high, &low) == 3) {
        at::philox_engine engine(seed, high);
        engine.set_offset(low);
        for (int word = 0; word < 4; word++) printf("%u ", engine());
    }
}
"""


@pytest.mark.sweep
def test_blocks_are_pytorchs(tmp_path):
    torch = importlib.util.find_spec("torch")
    assert torch, "needs pykern-dsl[test-torch]"
    (tmp_path / "peer.cpp").write_text(PEER)
    headers = Path(torch.origin).with_name("include")
    subprocess.run(["c++", "-std=c++20", f"-I{headers}", "peer.cpp", "-o", "peer"], cwd=tmp_path, check=True)
    cases = np.random.default_rng(0).integers(0, 2**64, (1000, 3), np.uint64)
    cases[0], cases[1], cases[500:, 1] = 0, 2**64 - 1, 0
    printed = subprocess.check_output(tmp_path / "peer", input=" ".join(map(str, cases.flat)), text=True)
    expected = np.array(printed.split(), np.uint64).reshape(-1, 4)
    key, high, low = ([column & philox.WORD, column >> 32] for column in cases.T)
    np.testing.assert_array_equal(np.stack(philox.block(low + high, key), 1), expected)
    np.testing.assert_array_equal(pk.randint(cases[500:, 0], cases[500:, 2]), expected[500:, 0])


def test_normals_are_box_and_mullers():
    edges = np.array([0, 1, 2, 2**29, 2**30, 2**31 - 1, 2**31, 2**32 - 1], np.uint32)
    corners = np.reshape(np.meshgrid(edges, edges), (2, -1))
    words = np.hstack([corners, np.random.default_rng(0).integers(0, 2**32, (2, 50_000), np.uint32)])
    uniform = np.minimum(words, ~words).astype(np.float32) * np.float32(philox.UNIT)
    assert uniform.min() == 0 and uniform.max() < 1
    first, second = uniform.astype(np.float64)
    radius = np.sqrt(-2 * np.log(np.maximum(first, 2.0**-32)))
    assert (abs(philox.normal(*words) - radius * np.cos(2 * np.pi * second)) <= 5e-7 * radius).all()


def test_a_fused_sum_is_rounded_once():
    # The product falls just short of half a step of the sum, by less than float64 can keep.
    left, right, addend = 1 + 2.0**-23, (1 - 2.0**-23) * 2.0**-24, 1 + 2.0**-23
    assert Fraction(left) * Fraction(right) < Fraction(1, 2**24)
    assert philox._fma(left, right, addend) == addend != np.float32(left * right + addend)


@pytest.mark.parametrize(
    ("function", "below"),
    [
        (pk.rand, lambda value: value),
        (pk.randint, lambda value: value / 2**32),
        (pk.randn, lambda value: (1 + pk.erf(value / math.sqrt(2))) / 2),
    ],
)
def test_distributions(function, below):
    count = 50_000
    for values in (function(3, np.arange(count)), function(np.arange(count), 3)):
        # Kolmogorov and Smirnov's statistic, at a level of one in a thousand.
        distance = abs(below(np.sort(values).astype(np.float64)) - np.arange(count) / count).max()
        assert distance * math.sqrt(count) < 1.95
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) * math.sqrt(count) < 3.3
