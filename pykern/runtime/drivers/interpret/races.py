"""Finds accesses to one place that nothing orders.

Two accesses are ordered if one item made both, or if a barrier of their group lies between them. Each is
stamped with (group, barriers passed, local id, statement), packed into an integer. For each place and kind
of access two stamps are kept: the greatest, and the greatest with group and local id counted backwards.
If any earlier access is unordered with a new one, then so is one of those two.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pykern.runtime.drivers.interpret.items import Grid

READ, WRITE, UPDATE = "reads", "writes", "atomically updates"
_CONFLICTS = {READ: (WRITE, UPDATE), WRITE: (WRITE, READ, UPDATE), UPDATE: (WRITE, READ)}

_PAGE_BITS = 12
# Memory with more places than this gets stamps only for the pages that are touched.
_UNPAGED_LIMIT = 1 << 22


class Race(NamedTuple):
    """The new access, by row and lane, and the earlier one."""

    position: int
    lane: int
    kind: str
    item: int
    site: int


class Stamps:
    """The layout of a stamp in one launch. Zero means no access, so sites count from 1."""

    def __init__(self, grid: Grid, site_count: int) -> None:
        self._group_size = grid.group_size
        local_bits = grid.group_size.bit_length()
        self.local_shift = site_count.bit_length()
        self.epoch_shift = self.local_shift + local_bits
        self.group_shift = 63 - grid.group_count.bit_length()
        self._local_mask = (1 << local_bits) - 1
        # XOR with this counts groups and local ids backwards.
        self.mirror = (1 << 63) - (1 << self.group_shift) | self._local_mask << self.local_shift

    def of_items(self, items: np.ndarray) -> np.ndarray:
        groups, locals = np.divmod(items, self._group_size)
        return groups << self.group_shift | locals << self.local_shift

    def unordered(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        difference = (earlier ^ later) >> self.local_shift
        other_group = difference >= 1 << self.group_shift - self.local_shift
        return other_group | (difference != 0) & (difference <= self._local_mask)

    def item_and_site(self, stamp: Any) -> tuple[int, int]:
        group, local = int(stamp) >> self.group_shift, int(stamp) >> self.local_shift & self._local_mask
        return group * self._group_size + local, int(stamp) % (1 << self.local_shift)


class History:
    """The accesses so far to `size` places."""

    def __init__(self, size: int, stamps: Stamps) -> None:
        self._stamps = stamps
        self._tables: dict[str, np.ndarray] = {}
        self._pages = np.full((size >> _PAGE_BITS) + 1, -1) if size > _UNPAGED_LIMIT else None
        self._pages_used = 0
        self._size = size if self._pages is None else 0

    def record(
        self, kind: str, places: np.ndarray, stamps: np.ndarray, changes: np.ndarray | None = None
    ) -> Race | None:
        """Notes an access to `places`, a row for each of `stamps`.

        Writes of one value are harmless in either order, so a write conflicts with earlier writes only where
        it `changes` what they left.
        """
        lanes = places.shape[1]
        slots, stamps = self._slots(places.reshape(-1)), stamps.repeat(lanes)
        for other in _CONFLICTS[kind]:
            for table, mirror in zip(self._tables.get(other, ()), (0, self._stamps.mirror)):
                earlier = table.take(slots)
                if not earlier.any():
                    break
                racing = self._stamps.unordered(earlier ^ mirror, stamps) & (earlier != 0)
                if other == WRITE and changes is not None:
                    racing &= changes.reshape(-1)
                if racing.any():
                    found = int(racing.argmax())
                    item, site = self._stamps.item_and_site(earlier[found] ^ mirror)
                    return Race(found // lanes, found % lanes, other, item, site)
        if kind not in self._tables:
            self._tables[kind] = np.zeros((2, self._size), np.int64)
        forwards, backwards = self._tables[kind]
        np.maximum.at(forwards, slots, stamps)
        np.maximum.at(backwards, slots, stamps ^ self._stamps.mirror)
        return None

    def _slots(self, places: np.ndarray) -> np.ndarray:
        if self._pages is None:
            return places
        pages = places >> _PAGE_BITS
        new = np.unique(pages[self._pages[pages] < 0])
        self._pages[new] = self._pages_used + np.arange(len(new))
        self._pages_used += len(new)
        if self._pages_used << _PAGE_BITS > self._size:
            self._size = min(2 * self._pages_used, len(self._pages)) << _PAGE_BITS
            for kind, table in self._tables.items():
                self._tables[kind] = np.zeros((2, self._size), np.int64)
                self._tables[kind][:, : table.shape[1]] = table
        return self._pages[pages] << _PAGE_BITS | places & (1 << _PAGE_BITS) - 1
