"""Where a model's time goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pykern.graph.progress import shown
from pykern.graph.schedule import Task
from pykern.ops.plan import Weights
from pykern.runtime.driver import Device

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
        return tabulate(rows, ("kernel", "output", "µs", "%", "GB/s", "GFLOP/s"), floatfmt=".1f")


def measure(tasks: Sequence[Task], launches: Sequence[Callable[[], None]], device: Device) -> Profile:
    pairs = shown(zip(tasks, launches), "profiling", len(tasks))
    return Profile(_timing(task, _seconds(launch, device)) for task, launch in pairs)


def _seconds(launch: Callable[[], None], device: Device) -> float:
    once = max(device.time(launch), 1e-9)
    if once > 50 * _SECONDS:
        return once
    repeats = max(1, min(int(_SECONDS / once), _MOST_REPEATS))
    work = device.sequence([launch] * repeats)
    return max(min(device.time(work) for _ in range(_ROUNDS)) / repeats, 1e-9)


def _timing(task: Task, seconds: float) -> Timing:
    weights = sum(
        item.data.nbytes for item in {item for item in task.step.arguments if isinstance(item, Weights)}
    )
    tensors = sum(value.descriptor.nbytes for value in (*task.read, *task.written))
    shape = task.written[-1].descriptor.shape if task.written else ()
    return Timing(task.label, shape, seconds, weights + tensors, task.step.flops)
