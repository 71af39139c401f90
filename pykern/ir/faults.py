"""How a lowered kernel reports a fault: the record that it fills in, and the sites that the record names.

The record has 64 bytes, and is all zeros until there is a fault. Then its first uint32 is the number of a site,
from 1, and its second is the `TAG` that the launch passed. The `VALUES` follow, each as an int64.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pykern.ir.interface import FAULT_SLOTS, Site
from pykern.ir.nodes import Buffer, Check, Constant, Kernel, Parameter
from pykern.ir.types import int32

RECORD_BYTES = 64
VALUES = ("first", "second", "x", "y", "z", "batch")
# The word that `coarsening/surveys.py` sets when a counter is near its limit. It stays set until the record is cleared.
CROWDED = 15
# A target that stops at faults is given many records, and takes these in turn.
RING = range(2, 4098)

_RECORD, _TAG = FAULT_SLOTS
RECORD = Buffer(
    _RECORD.name, _RECORD.type, "global", (Constant(int32, (), RECORD_BYTES // 4),), source=_RECORD.source
)
TAG = Parameter(_TAG.type, (), _TAG.name, _TAG.source)


@dataclass(eq=False, slots=True)
class Report(Check):
    """A lowered `Check`. Operands (condition, *values), with an integer for each of `VALUES`."""

    site: Site = field(kw_only=True)
    number: int = field(default=0, kw_only=True)


def attach_record(kernel: Kernel, reports: Sequence[Any]) -> None:
    """Once no pass can drop a report: numbers the sites in the order of the text, and adds the two parameters."""
    numbers: dict[Site, int] = {}
    for report in reports:
        report.number = numbers.setdefault(report.site, len(numbers) + 1)
    kernel.parameters = [*(item for item in kernel.parameters if item is not RECORD), RECORD, TAG]
    kernel.read.discard(RECORD)
    kernel.written.add(RECORD)
