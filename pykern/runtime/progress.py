"""The bar that a terminal shows while kernels are compiled or timed."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


class _Bar(tqdm):
    """It has a lock of its own, since a forked child could inherit tqdm's held."""

    monitor_interval = 0


def _renew_lock() -> None:
    _Bar.set_lock(threading.RLock())


_renew_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def shown(kernels: Iterable[Item], label: str, count: int) -> Iterable[Item]:
    return _Bar(kernels, label, count, leave=False, disable=None, unit="kernel", delay=1, miniters=1)
