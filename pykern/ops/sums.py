"""Long float32 sums. Added in turn, a million terms would keep three digits of their seven."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pykern import core as pk

# A chain of more additions than this is summed in runs of `RUN` terms.
LONGEST_CHAIN, RUN = 2048, 512


def carried(total: Any, part: Any) -> tuple[Any, Any]:
    """`total + part`, and what rounding dropped from it, with which the next run starts."""
    rounded = total + part
    return rounded, pk.where(pk.isfinite(rounded), part - (rounded - total), 0)


def summed(
    term: Callable[[Any], Any], start: Any, stop: Any, step: Any, in_runs: bool, run: int = RUN
) -> Any:
    """The sum of the vectors `term(i)` over a range. In runs, its error does not grow with the length."""
    part = pk.float4(0)
    if in_runs:
        total = pk.float4(0)
        for first in range(start, stop, run * step):
            for index in range(first, first + min(run * step, stop - first), step):
                part += term(index)
            total, part = carried(total, part)
        part += total
    else:
        for index in range(start, stop, step):
            part += term(index)
    return part
