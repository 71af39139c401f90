import math
import random

import numpy as np
import pytest

import pykern as pk
from pykern import tile as tl

OFFSETS = np.concatenate(
    [np.arange(-8, 8), np.random.default_rng(0).integers(-(2**63), 2**63, 4080, np.int64)]
)


@pk.kernel
def draw(seed, offsets, bits, uniform, normal):
    i = pk.global_id(0)
    bits[i] = pk.randint(seed, offsets[i])
    uniform[i] = pk.rand(seed, offsets[i])
    normal[i] = pk.randn(seed=seed, offset=offsets[i])


@pytest.mark.parametrize("seed", [pytest.param(7, marks=pytest.mark.sweep), 2**64 - 3])
def test_every_device_gives_the_hosts_bits(device, seed):
    outputs = [np.zeros(len(OFFSETS), dtype) for dtype in (np.uint32, np.float32, np.float32)]
    draw[len(OFFSETS)](seed, OFFSETS, *outputs)
    for output, function in zip(outputs, (pk.randint, pk.rand, pk.randn)):
        np.testing.assert_array_equal(output, function(seed, OFFSETS), strict=True)


def test_tiles_vectors_and_constants(device):
    @pk.kernel(group=32)
    def several(seed, tiled, lanes, constant):
        at = tl.arange(0, 64)
        tl.store(tiled, at, pk.where(pk.rand(seed, at) > 0.5, pk.randn(seed + 1, at), 0.0))
        i = pk.local_id(0)
        lanes[i, 0:4] = pk.randn(seed, pk.int4(0, 1, 2, 3) + 4 * i)
        constant[i] = pk.rand(-1, 2**40)

    tiled, lanes, constant = (np.zeros(shape, np.float32) for shape in (64, (32, 4), 32))
    several[32](5, tiled, lanes, constant)
    at = np.arange(64)
    np.testing.assert_array_equal(tiled, np.where(pk.rand(5, at) > 0.5, pk.randn(6, at), 0))
    np.testing.assert_array_equal(lanes.ravel(), pk.randn(5, np.arange(128)))
    np.testing.assert_array_equal(constant, pk.rand(2**64 - 1, 2**40))


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.rand(),
        lambda: np.random.normal(0, 1),
        lambda: np.random.default_rng(1).random(),
        lambda: np.random.seed(1),
        lambda: GENERATOR.random(),
        lambda: random.random(),
        lambda: random.gauss(0, 1),
    ],
)
def test_a_generator_with_a_state_is_refused(source):
    @pk.kernel
    def drawn(out):
        out[0] = source()

    with pytest.raises(pk.CompileError, match=r"pk\.rand\(seed, offset\)"):
        drawn.source("ir", np.zeros(1, np.float32))


def test_a_float_is_no_seed_or_offset():
    @pk.kernel
    def drawn(out):
        out[0] = pk.rand(1, math.sqrt(out[0]))

    with pytest.raises(pk.CompileError, match=r"offset of pk\.rand must be an integer"):
        drawn.source("ir", np.zeros(1, np.float32))
    with pytest.raises(pk.LaunchError, match="integers"):
        pk.rand(0.5, 1)
    with pytest.raises(pk.LaunchError, match="cannot pair"):
        pk.rand([1, 2], [1, 2, 3])


@pytest.mark.parametrize("language", ["cuda", "opencl"])
def test_nvidia_takes_both_halves_from_one_product(language):
    arrays = [np.zeros(1, dtype) for dtype in (np.int64, np.uint32, np.float32, np.float32)]
    assert "mul.wide.u32" in draw.source(language, 1, *arrays, device="NVIDIA H100")
