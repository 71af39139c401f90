"""Totals of integers, which may need more bits than their terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.ops.execution import Executable
from pykern.ops.op import Op
from pykern.runtime.driver import Device
from pykern.runtime.memory import Tensor


class WideningOp(Op):
    """An op on a tensor `x` with a `dtype=`. Without one, an eager call on integers gives int64, as in NumPy."""

    def _prepare(self, device: Device, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Executable:
        x = arguments[0] if arguments else keywords.get("x")
        if isinstance(x, Tensor) and x.dtype.kind in "iu" and keywords.get("dtype") is None:
            keywords = keywords | {"dtype": np.int64}
        return super()._prepare(device, arguments, keywords)
