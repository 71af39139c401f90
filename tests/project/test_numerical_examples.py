import numpy as np
import pytest

from examples import conjugate_gradients, monte_carlo


def test_monte_carlo_gives_black_and_scholes_price_for_one_step(device):
    # 10.4506 is their formula for the example's option, which with one step is a European call.
    price, error = monte_carlo.estimate(1 << 14, 1)
    assert abs(price - 10.4506) < 3 * error < 0.4


@pytest.mark.sweep
def test_monte_carlo_agrees_with_numpys_generator(device):
    draws = np.random.default_rng(0).standard_normal((1 << 16, 8))
    paths = 100 * np.exp(np.cumsum(0.03 / 8 + 0.2 / np.sqrt(8) * draws, axis=1))
    price, error = monte_carlo.estimate(1 << 14, 8)
    assert abs(price - np.maximum(paths.mean(1) - 100, 0).mean() * np.exp(-0.05)) < 3.4 * error < 0.3


def test_conjugate_gradients_reach_float64s_accuracy(device):
    if not device.description.float64:
        pytest.skip("the device has no float64")
    charge = np.random.default_rng(0).random((4, 5))
    down, across = (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1) for n in charge.shape)
    matrix = np.kron(down, np.eye(5)) + np.kron(np.eye(4), across)
    potential, steps = conjugate_gradients.solve(charge)
    np.testing.assert_allclose(potential.ravel(), np.linalg.solve(matrix, charge.ravel()), rtol=1e-11)
    assert steps <= charge.size
