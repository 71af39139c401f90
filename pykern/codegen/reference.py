"""The IR itself as a target: what "interpret" runs, and what `source("ir", ...)` shows."""

from __future__ import annotations

from pykern.codegen import Emitted
from pykern.ir.nodes import Kernel
from pykern.ir.printer import show
from pykern.targets.description import DeviceDescription, Target


def target(device: DeviceDescription) -> Target:
    return Target(device, checked=device.api == "interpret", keeps_collectives=True, can_print=True)


def emit(kernel: Kernel, device: DeviceDescription) -> Emitted:
    return Emitted(kernel.name, show(kernel))
