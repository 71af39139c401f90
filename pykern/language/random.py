"""Random numbers with no state: each is a function of a seed and an offset, the same on every device.

They take integers of up to 64 bits, and vectors and tiles of them. Outside a kernel they take NumPy arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pykern.errors import LaunchError
from pykern.ir import philox


def _on_host(generator: Callable[..., np.ndarray], seed: Any, offset: Any) -> Any:
    try:
        operands = np.broadcast_arrays(seed, offset)
    except ValueError as error:
        raise LaunchError(f"{generator.__name__} cannot pair its seeds with its offsets: {error}") from None
    if any(operand.dtype.kind not in "biu" for operand in operands):
        raise LaunchError(
            f"{generator.__name__} takes a seed and an offset that are integers of up to 64 bits"
        )
    flat = generator(*(operand.astype(np.uint64).ravel() for operand in operands))
    return flat.reshape(operands[0].shape)[()]


def rand(seed: Any, offset: Any) -> Any:
    """A float32 that is uniform in [0, 1). Give each draw an offset of its own."""
    return _on_host(philox.rand, seed, offset)


def randn(seed: Any, offset: Any) -> Any:
    """A float32 from the standard normal distribution."""
    return _on_host(philox.randn, seed, offset)


def randint(seed: Any, offset: Any) -> Any:
    """32 random bits, as a uint32: the first word of Philox4x32-10."""
    return _on_host(philox.randint, seed, offset)
