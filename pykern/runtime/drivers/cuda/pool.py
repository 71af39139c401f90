"""Reuses device memory, as the driver's allocation is slow and its release waits for the whole GPU."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager

from cuda.bindings import driver

from pykern import locks
from pykern.runtime.driver import Memory
from pykern.runtime.drivers.cuda.status import checked


class Block(Memory):
    """`handle` is the size that was really allocated."""

    # Another stream than the device's own may have work queued on it.
    is_on_other_streams = False

    def __init__(self, size: int, nbytes: int, address: int, returned: deque[tuple[int, int, bool]]) -> None:
        super().__init__(size, nbytes, address)
        self._returned = returned

    def __del__(self) -> None:
        # This may run anywhere: inside the pool, or while a graph is captured. So it only leaves a note.
        self._returned.append((self.handle, self.address, self.is_on_other_streams))


class Pool:
    """A block can be reused at once, since whatever uses it next is queued after whatever used it last."""

    def __init__(self, most_idle: int, current: Callable[[], AbstractContextManager[None]]) -> None:
        """`current` makes the GPU the thread's own, which only a call of the driver needs."""
        self._most_idle, self._idle_bytes, self._current = most_idle, 0, current
        self._returned: deque[tuple[int, int, bool]] = deque()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._lock = locks.renewed()

    def allocate(self, nbytes: int) -> Block:
        # Sixteen sizes to each doubling.
        step = 1 << max(9, nbytes.bit_length() - 5)
        size = max(1, -(-nbytes // step)) * step
        with self._lock:
            self._collect()
            if self._idle[size]:
                self._idle_bytes -= size
                return Block(size, nbytes, self._idle[size].pop(), self._returned)
            with self._current():
                if self._idle_bytes > self._most_idle:
                    self._release()
                answer = driver.cuMemAlloc(size)
                if answer[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                    self._release()
                    answer = driver.cuMemAlloc(size)
        return Block(size, nbytes, int(checked(f"allocate {nbytes:,} bytes", answer)), self._returned)

    def trim(self) -> None:
        """Gives the idle blocks back to the driver, and so to other libraries, if there are too many."""
        with self._lock:
            self._collect()
            if self._idle_bytes > self._most_idle:
                self._release()

    def _collect(self) -> None:
        while self._returned:
            size, address, is_on_other_streams = self._returned.popleft()
            if is_on_other_streams:
                with self._current():
                    checked("finish its work", driver.cuCtxSynchronize())
            self._idle[size].append(address)
            self._idle_bytes += size

    def _release(self) -> None:
        checked("finish its work", driver.cuCtxSynchronize())
        for addresses in self._idle.values():
            while addresses:
                checked("free memory", driver.cuMemFree(addresses.pop()))
        self._idle_bytes = 0
