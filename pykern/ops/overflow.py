"""Totals of integers, which may need more bits than their terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.ops.op import Op
from pykern.runtime.memory import Tensor


class WideningOp(Op):
    """An op on a tensor `x` with a `dtype=`. Without one, a call gives int64 if the result needs it."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        x: Any = arguments[0] if arguments else keywords.get("x")
        may_widen = isinstance(x, Tensor) and x.dtype.kind in "iu" and x.dtype.itemsize < 8
        if not may_widen or keywords.get("dtype") is not None:
            return super().__call__(*arguments, **keywords)
        wide = super().__call__(*arguments, **keywords | {"dtype": np.int64})
        totals = wide.numpy()
        if (totals.astype(x.dtype) != totals).any():
            return wide
        return super().__call__(*arguments, **keywords)
