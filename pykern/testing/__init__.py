"""For pytest suites: fixtures over devices and precisions, and a comparison that follows the precision.

Put `pytest_plugins = ["pykern.testing"]` in the top conftest.py. A test that takes `device` then runs on
each device that is present, or on those that `--devices` or PYKERN_TEST_DEVICES lists, which must be.
A test that takes `precision` runs under "f32", "f32_f16" and "f16".
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.interop import pytorch
from pykern.ir.precision import Precision
from pykern.ir.types import BY_DTYPE

__all__ = ["assert_close", "tolerance"]

# In a module of its own, so that the Metal emulator runs without pytest.
pytest_plugins = ["pykern.testing.plugin"]

# About 80 roundings of a float, and 2 and 20 of a half: only "f16" rounds at every step of a sum. 2 of a bfloat16.
_TOLERANCES = {Precision.F32: 1e-5, Precision.F32_F16: 2e-3, Precision.F16: 2e-2, Precision.F32_BF16: 1.6e-2}


def tolerance(precision: Precision | str) -> float:
    """The relative error that `assert_close` allows."""
    return _TOLERANCES[Precision(precision)]


def _on_host(item: Any) -> np.ndarray:
    if hasattr(item, "detach"):  # a reference from PyTorch may need gradients, or be on a GPU
        return pytorch.as_numpy(item.detach().cpu())
    return np.asarray(item.numpy() if hasattr(item, "numpy") else item)


def assert_close(actual: Any, expected: Any, precision: Precision | str | None = None) -> None:
    """Checks the shape, and each value to within `tolerance(precision)`.

    An error counts against the expected value plus the mean magnitude of them all, since a sum that
    cancels is only as exact as its terms. Integers, infinities and NaN must match exactly. The precision
    defaults to a tensor's own, or to the first that stores the dtype, or to "f32".
    """
    __tracebackhide__ = True
    result, reference = _on_host(actual), _on_host(expected)
    if result.shape != reference.shape:
        raise AssertionError(f"the shape is {result.shape}, not {reference.shape}")
    if result.dtype.names:
        assert reference.dtype.names == result.dtype.names, "the fields differ"
        for name in result.dtype.names:
            assert_close(result[name], reference[name], precision)
        return
    if result.dtype.kind == "c":
        # Together, so that a part which should vanish is judged by the size of the other.
        result, reference = (np.stack([side.real, side.imag], -1) for side in (result, reference))
    type = BY_DTYPE.get(result.dtype.newbyteorder("="))
    if not (type and type.is_float):
        np.testing.assert_array_equal(result, reference)
        return
    default = getattr(actual, "precision", None) or next(
        (each for each in Precision if each.flt is type), "f32"
    )
    allowed, wide = tolerance(precision or default), reference.astype(np.float64)
    finite = np.abs(wide[np.isfinite(wide)])
    floor = allowed * (finite.mean() if finite.size else 0) + type.smallest
    np.testing.assert_allclose(result.astype(np.float64), wide, rtol=allowed, atol=floor)
