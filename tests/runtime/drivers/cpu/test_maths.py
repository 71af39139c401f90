"""The errors that docs/cpu.md states for the vectorised float32 functions."""

import numpy as np
import pytest

import pykern as pk

MOST_ULPS = {"exp": 1.5, "exp2": 1.5, "log": 1.5, "log2": 2, "tanh": 2}
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    np.inf,
    -np.inf,
    np.nan,
    1e-45,
    88.72,
    88.73,
    -103.9,
    -104.0,
    128.0,
    -149.0,
    50.0,
]


@pk.kernel
def mapped(function: pk.Const, x, out):
    i = pk.global_id(0)
    out[i] = function(x[i])


def check(name, x):
    actual = np.empty_like(x)
    mapped[len(x)](getattr(pk, name), x, actual, device="cpu")
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        errors = abs(actual[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    assert errors.max() <= MOST_ULPS[name]


def every(step):
    """Floats spread evenly over all bit patterns."""
    return np.arange(0, 1 << 32, step, np.uint64).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("name", MOST_ULPS)
def test_error_is_within_the_stated_bound(name):
    check(name, np.concatenate([np.float32(EDGES), every(8191), np.float32(EDGES)]))


@pytest.mark.sweep
@pytest.mark.parametrize("name", MOST_ULPS)
def test_error_over_many_floats(name):
    check(name, every(251))


def test_powers_of_two_are_exact():
    exponents = np.arange(-149, 128, dtype=np.float32)
    powers, back = np.empty_like(exponents), np.empty_like(exponents)
    mapped[len(powers)](pk.exp2, exponents, powers, device="cpu")
    mapped[len(powers)](pk.log2, powers, back, device="cpu")
    np.testing.assert_array_equal(powers, [2.0 ** int(exponent) for exponent in exponents])
    np.testing.assert_array_equal(back, exponents)
