"""From text to a built kernel: through the cache of binaries, and in batches where builds take turns."""

from __future__ import annotations

import contextlib
import json
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import pyopencl as cl

from pykern.codegen import Emitted
from pykern.codegen.joining import can_join, joined
from pykern.compiler import cache

# NVIDIA's compiler has two stages, and each serves one build at a time.
_AT_ONCE = 2
# Characters, about half a second's work. In larger batches the stages would hardly overlap.
_BATCH_TEXT = 45_000


class Module:
    """A program of the driver's, which the kernels in it share."""

    def __init__(self, program: Any = None) -> None:
        self.program = program
        self.lock = threading.Lock()


class Built(NamedTuple):
    module: Module
    entry_point: str


def binary_of(program: Any) -> bytes:
    return program.get_info(cl.program_info.BINARIES)[0]


class Builder:
    """Builds with one set of options. `compile` makes a program of text, and `load` of a binary.

    `identity` has all else that a binary depends on, or is None if binaries are not to be kept.
    """

    def __init__(self, compile: Callable[[str], Any], load: Callable[[bytes], Any], identity: object) -> None:
        self._compile, self._load, self._identity = compile, load, identity
        self._modules: weakref.WeakValueDictionary[str, Module] = weakref.WeakValueDictionary()
        self._waiting: dict[Future[Built | None], Emitted] = {}
        self._running = 0
        self._changed = threading.Condition()

    def build(self, source: Emitted, may_share: bool) -> Built:
        """With `may_share`, kernels that other threads ask for meanwhile go into the same program."""
        if built := self._cached(source) or (may_share and can_join(source) and self._in_batch(source)):
            return built
        return self._kept([source], self._compile(source.text), [source.entry_point])[0]

    def _cached(self, source: Emitted) -> Built | None:
        entry = cache.read(cache.key("kernel", source, self._identity)) if self._identity else None
        if not entry:
            return None
        key, entry_point = json.loads(entry)
        with self._changed:
            module = self._modules.setdefault(key, Module())
        with module.lock, contextlib.suppress(cl.Error):
            if module.program is None and (binary := cache.read(key)):
                module.program = self._load(binary)
        return None if module.program is None else Built(module, entry_point)

    def _kept(self, sources: Sequence[Emitted], program: Any, entry_points: Sequence[str]) -> list[Built]:
        """The binary is one entry of the cache, and each kernel has another that points into it."""
        if self._identity:
            key = cache.key("binary", sources, self._identity)
            cache.write(key, binary_of(program))
            for source, entry_point in zip(sources, entry_points):
                cache.write(
                    cache.key("kernel", source, self._identity), json.dumps([key, entry_point]).encode()
                )
        module = Module(program)
        return [Built(module, entry_point) for entry_point in entry_points]

    def _take(self, own: Future[Built | None]) -> dict[Future[Built | None], Emitted]:
        batch = {own: self._waiting.pop(own)}
        while self._waiting and sum(len(source.text) for source in batch.values()) < _BATCH_TEXT:
            oldest = next(iter(self._waiting))
            batch[oldest] = self._waiting.pop(oldest)
        return batch

    def _in_batch(self, source: Emitted) -> Built | None:
        """A thread that gets a turn also builds others that are waiting. None if the driver rejected that."""
        own: Future[Built | None] = Future()
        batch = {}
        with self._changed:
            self._waiting[own] = source
            self._changed.wait_for(lambda: own not in self._waiting or self._running < _AT_ONCE)
            if own in self._waiting:
                batch = self._take(own)
                self._running += 1
                self._changed.notify_all()
        if not batch:
            return own.result()
        sources, results = list(batch.values()), list[Built]()
        try:
            try:
                text, entry_points = joined(sources)
                program = self._compile(text)
            finally:
                with self._changed:
                    self._running -= 1
                    self._changed.notify_all()
            results = self._kept(sources, program, entry_points)
        except cl.Error:
            pass  # each is built again alone, so that the error names the right kernel
        finally:
            for at, future in enumerate(batch):
                future.set_result(results[at] if results else None)
        return own.result()
