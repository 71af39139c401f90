"""Where a model's time goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pykern.graph.program import Dispatch
from pykern.runtime.driver import Device
from pykern.runtime.progress import shown

# A launch is repeated until one measurement lasts about this long, which hides the cost of measuring.
_SECONDS, _MOST_REPEATS, _ROUNDS = 2e-3, 50, 3


class Timing(NamedTuple):
    """One kernel. `nbytes` counts each tensor that it reads or writes once, weights included."""

    name: str
    shape: tuple[int, ...]
    seconds: float
    nbytes: int
    flops: int


class Profile(tuple[Timing, ...]):
    """A `Timing` for each kernel, in the order of a run. It prints as a table."""

    def __repr__(self) -> str:
        from tabulate import tabulate

        seconds, nbytes = sum(row.seconds for row in self), sum(row.nbytes for row in self)
        total = Timing(f"total of {len(self)}", (), seconds, nbytes, sum(row.flops for row in self))
        rows = [
            (
                row.name,
                "x".join(map(str, row.shape)),
                row.seconds * 1e6,
                100 * row.seconds / seconds,
                row.nbytes / row.seconds / 1e9,
                row.flops / row.seconds / 1e9 if row.flops else None,
            )
            for row in (*self, total)
            if self
        ]
        return tabulate(rows, ("kernel", "output", "us", "%", "GB/s", "GFLOP/s"), floatfmt=".1f")


def measure(
    dispatches: Sequence[Dispatch], launches: Sequence[Callable[[], None]], device: Device
) -> Profile:
    return Profile(
        Timing(dispatch.label, dispatch.shape, _seconds(launch, device), dispatch.nbytes, dispatch.flops)
        for dispatch, launch in shown(zip(dispatches, launches), "profiling", len(launches))
    )


def _seconds(launch: Callable[[], None], device: Device) -> float:
    once = max(device.time(launch), 1e-9)
    if once > 50 * _SECONDS:
        return once
    repeats = max(1, min(int(_SECONDS / once), _MOST_REPEATS))
    work = device.sequence([launch] * repeats)
    return max(min(device.time(work) for _ in range(_ROUNDS)) / repeats, 1e-9)
