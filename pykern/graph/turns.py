"""The lock by which a model's runs take turns, which a forked child never finds held."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref

from pykern.runtime.driver import Device


class Turns:
    """A fork waits for a run that changes variables, since the child would inherit half of its changes."""

    def __init__(self, device: Device, has_variables: bool) -> None:
        self.lock, self.has_variables = threading.RLock(), has_variables
        _watch_forks(device)
        with _forking:
            _alive.add(self)


_alive: weakref.WeakSet[Turns] = weakref.WeakSet()
_forking = threading.RLock()


@functools.cache
def _watch_forks(device: Device) -> None:
    """The latest hook goes first. So runs end before the device's own hook takes a lock that they need."""
    if hasattr(os, "register_at_fork"):
        held = contextlib.ExitStack()
        os.register_at_fork(before=functools.partial(_wait, held), after_in_parent=held.close)
        os.register_at_fork(after_in_child=functools.partial(_renew, held))


def _wait(held: contextlib.ExitStack) -> None:
    held.enter_context(_forking)
    for lock in [turns.lock for turns in _alive if turns.has_variables]:
        held.enter_context(lock)


def _renew(held: contextlib.ExitStack) -> None:
    for turns in _alive:
        turns.lock = threading.RLock()
    held.close()
