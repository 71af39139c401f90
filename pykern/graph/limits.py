"""The largest graph that pykern takes. A file that asks for more is refused before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pykern.errors import ModelError

TENSOR_ELEMENTS = 1 << 28
# All constants together, once sparse ones are dense.
CONSTANT_ELEMENTS = 1 << 29
# The inputs, the outputs and all that is alive at once between them.
LIVE_ELEMENTS = 1 << 30
TENSORS = 1 << 16
NODES = 1 << 13
OPERANDS = 1 << 10
OPTION_BYTES = 1 << 16


def check_count(what: str, count: int, limit: int) -> int:
    if count > limit:
        raise ModelError(f"{count:,} {what} are more than the limit of {limit:,}")
    return count


def check_shape(what: str, shape: Sequence[int]) -> None:
    if any(size < 0 for size in shape):
        raise ModelError(f"{what} has the shape {tuple(shape)}, with a negative size")
    if math.prod(max(size, 1) for size in shape) > TENSOR_ELEMENTS:
        raise ModelError(
            f"{what} has the shape {tuple(shape)}, beyond the limit of {TENSOR_ELEMENTS:,} elements"
        )
