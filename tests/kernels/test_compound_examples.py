"""The examples on complex numbers, records and tuples, against NumPy in float64."""

import numpy as np
import pytest

from examples import fft, grouped_matmul, nbody


def test_fft(device):
    signals = np.random.default_rng(0).normal(size=(3, 128)).astype(np.float32).view(np.complex64)
    np.testing.assert_allclose(fft.fft(signals), np.fft.fft(signals.astype(complex)), rtol=0, atol=2e-5)


def test_nbody(device):
    bodies = np.random.default_rng(0).random((37, 7), np.float32).view(nbody.BODY)[:, 0]
    steps = [nbody.Physics(0.01), nbody.Physics(0.02, softening=0.2)]
    position, velocity, mass = (bodies[name].astype(float) for name in nbody.BODY.names)
    for dt, softening in steps:
        position += dt / 2 * velocity
        gaps = position - position[:, None]
        velocity += dt * np.einsum("ij,ijk->ik", mass / ((gaps**2).sum(-1) + softening**2) ** 1.5, gaps)
        position += dt / 2 * velocity
    after = nbody.simulate(bodies, steps)
    np.testing.assert_allclose(after["position"], position, rtol=0, atol=1e-6)
    np.testing.assert_allclose(after["velocity"], velocity, rtol=0, atol=1e-5)


@pytest.mark.parametrize("kernel", [grouped_matmul.grouped_kernel, grouped_matmul.unrolled_kernel])
def test_grouped_matmul(device, kernel):
    generator, sizes = np.random.default_rng(0), ((40, 19, 7), (3, 33, 50), (16, 16, 16))
    lefts = [generator.random((m, k), np.float32) for m, k, _ in sizes]
    rights = [generator.random((k, n), np.float32) for _, k, n in sizes]
    for a, b, c in zip(lefts, rights, grouped_matmul.grouped_matmul(lefts, rights, 16, kernel), strict=True):
        np.testing.assert_allclose(c, a.astype(float) @ b, rtol=1e-5)
