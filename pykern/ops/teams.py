"""Teams: work items that share one long sum, so that a GPU stays busy when there are few results.

A group is (results, workers): each column of it is a team, and yields one result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pykern import core as pk
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.places import BATCH, CHANNELS, HEIGHT, WIDTH
from pykern.targets.description import DeviceDescription
from pykern.targets.vendors import vendor_of

# Work items that a compute unit needs in flight to hide the latency of memory.
_ITEMS_PER_UNIT = 2048
# Neighbouring texels that fill a cache line.
_LINE = 8


def across_team(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """The vectors of a team's workers, a power of two of them, combined in a tree. Each gets the result."""
    team, worker, workers = pk.local_id(0), pk.local_id(1), pk.group_size(1)
    if workers == 1:
        return value
    shared = pk.local_array((workers, pk.group_size(0)), value.dtype.with_lanes(4))
    shared[worker, team] = value
    pk.barrier()
    for level in pk.unroll(range(1, workers.bit_length())):
        half = workers >> level
        if worker < half:
            shared[worker, team] = combine(shared[worker, team], shared[worker + half, team])
        pk.barrier()
    return shared[0, team]


class Teams(NamedTuple):
    """How to reduce a tensor along some axes. Both lists of axes start with the fastest in memory."""

    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    # Texels in the result, and texels that go into each.
    results: int
    terms: int
    group: tuple[int, int]

    @property
    def workers(self) -> int:
        return self.group[1]

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.results // self.group[0]) * self.group[0], self.workers


def memory_order(src: TensorDescriptor) -> tuple[int, ...]:
    """The axes, fastest first."""
    return (CHANNELS, WIDTH, HEIGHT, BATCH) if src.storage == "dense" else (BATCH, WIDTH, HEIGHT, CHANNELS)


def texel_sizes(src: TensorDescriptor) -> tuple[int, ...]:
    return src.batch, src.height, src.width, src.slices


def power_of_two(count: float) -> int:
    """The smallest one that is at least `count`."""
    return 1 << max(math.ceil(count) - 1, 0).bit_length()


def largest_group(device: DeviceDescription) -> int:
    """A power of two that any kernel here can have, whatever registers it needs."""
    limit = min(vendor_of(device).safe_group_size, device.max_group_size, *device.max_group_shape[:2])
    return power_of_two(limit + 1) // 2


def capacity(device: DeviceDescription) -> int:
    """Work items that keep the device busy."""
    return device.compute_units * _ITEMS_PER_UNIT


def form_teams(
    device: DeviceDescription, src: TensorDescriptor, axes: set[int], most_each: float = math.inf
) -> Teams:
    """Teams whose reads are coalesced, with `most_each` terms a worker if a group can be that large."""
    sizes = texel_sizes(src)
    order = [axis for axis in memory_order(src) if sizes[axis] != 1]
    kept, reduced = (tuple(axis for axis in order if (axis in axes) == wanted) for wanted in (False, True))
    results, terms = (math.prod(sizes[axis] for axis in part) for part in (kept, reduced))
    if not device.is_gpu or not results:
        return Teams(kept, reduced, results, terms, (1, 1))
    # Results that lie side by side in memory belong to neighbouring work items.
    adjacent = math.prod(sizes[axis] for axis in order[: order.index(reduced[0])]) if reduced else results
    limit = largest_group(device)
    columns = min(power_of_two(adjacent), _LINE, limit)
    wanted = max(capacity(device) / results, 32 / columns if columns < _LINE else 1, terms / most_each)
    workers = min(power_of_two(wanted), power_of_two(terms / 2), limit // columns)
    columns = max(columns, min(min(128, limit) // workers, power_of_two(results // device.compute_units)))
    return Teams(kept, reduced, results, terms, (columns, workers))
