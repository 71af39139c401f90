"""The price of an Asian option by Monte Carlo. A work item follows one path, and the seed fixes the answer."""

import math

import numpy as np

import pykern as pk

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 100.0, 0.05, 0.2, 1.0


@pk.kernel
def simulate(seed: int, steps: int, payoffs: pk.Array):
    path = pk.global_id(0)
    drift = (RATE - VOLATILITY**2 / 2) * YEARS / steps
    shock = VOLATILITY * math.sqrt(YEARS / steps)
    price, total = SPOT, 0.0
    for step in range(steps):
        # Every draw has an offset of its own.
        price *= math.exp(drift + shock * float(pk.randn(seed, path * steps + step)))
        total += price
    payoffs[path] = max(total / steps - STRIKE, 0.0) * math.exp(-RATE * YEARS)


def estimate(paths, steps, seed=0):
    """The price, and its standard error."""
    payoffs = pk.zeros(paths, np.float32)
    simulate[paths](seed, steps, payoffs)
    values = np.asarray(payoffs, np.float64)
    return values.mean(), values.std() / math.sqrt(paths)


if __name__ == "__main__":
    print("price: {:.3f} +- {:.3f}".format(*estimate(1 << 16, 64)))
