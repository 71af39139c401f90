"""The IR itself as a target: what "interpret" runs, and what `source("ir", ...)` shows."""

from __future__ import annotations

from pykern.codegen import Emitted
from pykern.ir.nodes import Kernel
from pykern.ir.printer import show
from pykern.ir.scalars import TABLE
from pykern.targets.description import DeviceDescription, Target


def target(device: DeviceDescription) -> Target:
    checked = device.api == "interpret"
    return Target(device, checked, keeps_collectives=True, arithmetic=frozenset(TABLE), can_print=True)


def emit(kernel: Kernel, device: DeviceDescription) -> Emitted:
    return Emitted(kernel.name, show(kernel))
