"""Work items: how they are numbered, and the variables of those that are running together.

A value is an array of shape (items, lanes), or (1, lanes) where all the items agree. It is never changed
in place. Where control flow divides the items, each part runs in a smaller `Frame`, so nothing is ever
computed for an item that would not compute it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pykern.runtime.driver import Triple

# How an item left a block. A flow is one of these for all of a frame's items, or an array with one each.
ONWARD, CONTINUE, BREAK, RETURN = range(4)
Flow = int | np.ndarray


class Fault(Exception):
    """A failed check. The statement that was running adds its line."""

    def __init__(self, item: Any, deed: str, remedy: str | None = None) -> None:
        self.item, self.deed, self.remedy = int(item), deed, remedy


class Grid:
    """The items of a launch. They are numbered group after group, and within a group by linear local id."""

    def __init__(self, groups: Triple, group: Triple) -> None:
        self.groups, self.group = groups, group
        self.group_count, self.group_size = math.prod(groups), math.prod(group)
        # As on `Kernel`.
        self.batching: str | None = None
        self.batch = 1
        self.shows_groups = False

    def ids(self, name: str, axis: int, items: Any) -> Any:
        if name == "local_id":
            return items // math.prod(self.group[:axis]) % self.group[axis]
        if name == "group_id":
            return items // (self.group_size * math.prod(self.groups[:axis])) % self.groups[axis]
        return self.ids("group_id", axis, items) * self.group[axis] + self.ids("local_id", axis, items)

    def describe(self, item: int) -> str:
        """The item as the kernel's author knows it."""
        ids = [self.ids("global_id", axis, item) for axis in range(3)]
        element = 0
        if self.batching == "items":
            ids[0], element = divmod(ids[0], self.batch)
        elif self.batching == "groups":
            element, ids[0] = divmod(ids[0], self.groups[0] // self.batch * self.group[0])
        rank = max((axis + 1 for axis in range(3) if self.groups[axis] * self.group[axis] > 1), default=1)
        text = f"work item {spell(ids[:rank])}"
        if self.shows_groups and self.group_count > self.batch:
            text += f" in group {spell([id // size for id, size in zip(ids[:rank], self.group)])}"
        return f"{text} of batch element {element}" if self.batch > 1 else text


def spell(numbers: Sequence[Any]) -> str:
    """One number, or a tuple of them."""
    return str(numbers[0]) if len(numbers) == 1 else f"({', '.join(map(str, numbers))})"


def first(where: np.ndarray) -> int:
    """The first row of `where` that holds a true value."""
    return int(np.nonzero(where)[0][0])


def row(value: np.ndarray, position: int) -> Any:
    return value[position if len(value) > 1 else 0]


class Frame:
    """Some items, in increasing order, and their variables."""

    def __init__(self, items: np.ndarray, outer: Frame | None = None, positions: Any = None) -> None:
        self.items = items
        self.count = len(items)
        # Where these items stand among those of the outer frame.
        self.positions = positions
        self._outer = outer
        self._values: dict[Hashable, np.ndarray] = {}
        self._assigned: set[Hashable] = set()

    def get(self, variable: Hashable) -> Any:
        value = self._values.get(variable)
        if value is None and self._outer and (whole := self._outer.get(variable)) is not None:
            value = self._values[variable] = whole if len(whole) == 1 else whole.take(self.positions, axis=0)
        return value

    def set(self, variable: Hashable, value: np.ndarray) -> None:
        self._values[variable] = value
        self._assigned.add(variable)

    def spread(self, value: np.ndarray) -> np.ndarray:
        """`value` with a row for each item."""
        return value if len(value) == self.count else value.repeat(self.count, axis=0)

    def part(self, positions: np.ndarray) -> Frame:
        return Frame(self.items[positions], self, positions)

    def close(self) -> None:
        """Hands what was assigned here to the outer frame."""
        outer = self._outer
        assert outer
        for variable in self._assigned:
            value, before = self._values[variable], outer.get(variable)
            if before is None and len(value) == 1:
                merged = value  # the other items have no value, so this one will do
            else:
                merged = np.empty((outer.count, value.shape[1]), value.dtype)
                merged[...] = 0 if before is None else before
                merged[self.positions] = value
            outer.set(variable, merged)


class Survivors:
    """The items of a frame that are still inside a block or a loop."""

    def __init__(self, outer: Frame) -> None:
        self.frame = self._outer = outer
        self._flow: np.ndarray | None = None

    def dismiss(self, flow: np.ndarray) -> bool:
        """Lets go of the items whose `flow` is not ONWARD. False if none is left."""
        if self._flow is None:
            self._flow, positions = flow.copy(), np.flatnonzero(flow == ONWARD)
        else:
            self.frame.close()
            self._flow[self.frame.positions] = flow
            positions = self.frame.positions[flow == ONWARD]
        self.frame = self._outer.part(positions)
        return self.frame.count > 0

    def finish(self, flow: int = ONWARD) -> Flow:
        """How every item left, given that the survivors left by `flow`."""
        if self._flow is None:
            return flow
        self.frame.close()
        self._flow[self.frame.positions] = flow
        return simplify(self._flow)


def simplify(flow: np.ndarray) -> Flow:
    return int(flow[0]) if (flow == flow[0]).all() else flow
