"""Totals of int32, which NumPy would take in 64 bits and a tensor cannot hold so."""

from __future__ import annotations

from typing import Any

import numpy as np

from pykern.errors import CheckError
from pykern.ops.op import Op
from pykern.ops.unary import cast
from pykern.runtime.memory import Tensor


class ExactOp(Op):
    """An op on a tensor `x`, whose call raises rather than give an int32 that has wrapped."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = super().__call__(*arguments, **keywords)
        if not isinstance(result, Tensor) or result.dtype != np.int32:
            return result
        given = self.bound(arguments, keywords).arguments
        # Wrapping moves a result by 2**32 or more, and rounding to float32 by far less.
        estimate = super().__call__(**given | {"x": cast(given["x"], np.float32)}).numpy()
        has_wrapped = np.abs(estimate - result.numpy()) > 2.0**31
        if has_wrapped.any():
            raise CheckError(
                f"{self.name}: a result of about {estimate[has_wrapped][0]:.4g} does not fit in int32",
                "A tensor holds at most 32 bits. Convert it to float32 with pk.ops.cast, "
                "or use a kernel on an int64 pk.array.",
            )
        return result
