"""One module for each maker of GPUs. Each is found by its name, so a new one is a new file and no more."""

from __future__ import annotations

import importlib
import os
from functools import cache

from pykern.targets.description import DeviceDescription
from pykern.targets.vendor import Vendor


@cache
def names() -> tuple[str, ...]:
    files = (file for folder in __path__ for file in os.listdir(folder))
    return tuple(sorted(file[:-3] for file in files if file.endswith(".py") and file[0].isalpha()))


@cache
def named(name: str) -> type[Vendor]:
    if name not in names():
        return Vendor
    module = importlib.import_module(f"{__name__}.{name}")
    return next(kind for kind in Vendor.__subclasses__() if kind.__module__ == module.__name__)


def vendor_of(device: DeviceDescription) -> Vendor:
    return named(device.vendor)(device)
