"""Locks that a forked child never finds held, since the thread that held one would not be there to release it."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

# Work may need a lock that another library has taken for the same fork, as `logging` does.
_PATIENCE_SECONDS = 10

_renewed: weakref.WeakSet[Any] = weakref.WeakSet()
_awaited: list[Any] = []
_native: list[contextlib.AbstractContextManager[Any]] = []
_forking, _held = threading.RLock(), contextlib.ExitStack()


def renewed() -> threading.Lock:
    """A lock that is simply free in a child. What it guards must be usable however far its holder had got."""
    _renewed.add(lock := threading.Lock())
    return lock


def awaited() -> threading.RLock:
    """A lock that a fork waits a while for. It is for work that imports, as Python's module locks stay held."""
    _awaited.append(lock := threading.RLock())
    return lock


def hold_across_forks(lock: contextlib.AbstractContextManager[Any]) -> None:
    """For a lock round native code, which a child must not inherit halfway. Its holder may take no other."""
    _native.append(lock)


def _wait() -> None:
    _held.enter_context(_forking)
    for lock in _awaited:
        if lock.acquire(timeout=_PATIENCE_SECONDS):
            _held.callback(lock.release)
        else:
            _renewed.add(lock)
    for lock in _native:
        _held.enter_context(lock)


def _renew() -> None:
    _held.close()
    for lock in _renewed:
        # As `logging` does. `release` refuses a lock that a thread took while it waited for the interpreter.
        lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    # Another thread's fork may go on as soon as `_forking` is free, so the stack is emptied first.
    os.register_at_fork(before=_wait, after_in_parent=lambda: _held.pop_all().close(), after_in_child=_renew)

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock for all instances. Threads may each compute it, and all get the first result."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
