"""A Metal command queue: batching, waiting, errors and timing."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import Metal
import objc

from pykern.errors import CheckError, LaunchError


class Commands:
    """Work is committed when the outermost `batch` ends, and runs in that order."""

    def __init__(self, gpu: Any) -> None:
        self._queue = gpu.newCommandQueue()
        if self._queue is None:
            raise LaunchError("Metal could not make a command queue")
        self._process = os.getpid()
        self.lock = threading.RLock()
        self._depth = 0
        # The command buffer being filled and its compute encoder. Python's references retain them.
        self._open: Any = None
        self._encoder: Any = None
        self._in_flight: deque[Any] = deque()
        self._gpu_seconds = 0.0

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Holds the queue for this thread. Without the pool, each launch would leak a few kilobytes."""
        if os.getpid() != self._process:
            raise LaunchError("Metal does not survive a fork", "Start processes with 'spawn'.")
        with self.lock, objc.autorelease_pool():
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._commit()

    def compute_encoder(self) -> Any:
        """Inside a batch. The encoder is serial: each dispatch sees what the last one wrote."""
        if self._encoder is None:
            self._encoder = self._command_buffer().computeCommandEncoder()
        return self._encoder

    @contextmanager
    def blit_encoder(self) -> Iterator[Any]:
        with self.batch():
            self._end_compute()
            encoder = self._command_buffer().blitCommandEncoder()
            try:
                yield encoder
            finally:
                encoder.endEncoding()

    def wait(self) -> None:
        with self.batch():
            self._commit()
            while self._in_flight:
                self._in_flight[0].waitUntilCompleted()
                self._retire()

    def time(self, work: Callable[[], object]) -> float:
        with self.batch():
            self.wait()
            self._gpu_seconds = 0.0
            work()
            self.wait()
            return self._gpu_seconds

    def _command_buffer(self) -> Any:
        if self._open is None:
            self._open = self._queue.commandBuffer()
            if self._open is None:
                raise LaunchError("Metal could not make a command buffer")
        return self._open

    def _end_compute(self) -> None:
        if self._encoder is not None:
            self._encoder.endEncoding()
            self._encoder = None

    def _commit(self) -> None:
        if self._open is None:
            return
        self._end_compute()
        self._open.commit()
        self._in_flight.append(self._open)
        self._open = None
        # A finished command buffer would keep its memory alive until the next wait.
        while self._in_flight and self._in_flight[0].status() >= Metal.MTLCommandBufferStatusCompleted:
            self._retire()

    def _retire(self) -> None:
        finished = self._in_flight.popleft()
        if finished.status() != Metal.MTLCommandBufferStatusCompleted:
            error = finished.error()
            raise CheckError(f"Metal failed to run queued work: {error and error.localizedDescription()}")
        self._gpu_seconds += finished.GPUEndTime() - finished.GPUStartTime()
