"""In SSA form: gives each check its site, and the values that it records."""

from __future__ import annotations

from pykern.ir import build, walk
from pykern.ir.faults import Report
from pykern.ir.interface import Site, Usage
from pykern.ir.nodes import Check, Kernel, WorkItem
from pykern.ir.types import int32
from pykern.targets.description import Target
from pykern.transforms.legalise.hangs import end_loops_at_faults


def lower_checks(kernel: Kernel, target: Target, usage: Usage) -> None:
    """It comes before `lower_grid`, so the ids are the user's."""
    zero = build.constant(0, int32)
    ids = [WorkItem(kernel.index, (), "global_id", axis) if axis in usage.axes else zero for axis in range(3)]
    batch = next((item for item in walk.found_in(kernel.body, WorkItem) if item.name == "batch_id"), zero)

    def lowered(check: Check) -> Report:
        condition, *details = check.operands
        site = Site(check.message, tuple(detail.type.name for detail in details), check.span or kernel.span)
        operands = condition, *(*details, zero, zero)[:2], *ids, batch
        return Report(operands, check.message, check.stops, site=site, span=check.span)

    for block in walk.blocks(kernel.body):
        block[:] = [
            lowered(statement) if isinstance(statement, Check) else statement
            for statement in block
            if not (isinstance(statement, Check) and build.is_constant(statement.operands[0], True))
        ]
    if not target.stops_at_faults and walk.only(walk.statements(kernel.body), Check):
        end_loops_at_faults(kernel)
