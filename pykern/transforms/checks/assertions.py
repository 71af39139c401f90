"""Turns each assertion into a check."""

from __future__ import annotations

from pykern.ir import walk
from pykern.ir.analysis.effects import is_joint
from pykern.ir.nodes import Assert, Check, Kernel
from pykern.targets.description import Target


def can_stop(kernel: Kernel, target: Target) -> bool:
    """Whether a work item can end at a fault, with none of its group left waiting for it."""
    return target.stops_at_faults or not any(map(is_joint, walk.statements(kernel.body)))


def check_assertions(kernel: Kernel, target: Target) -> None:
    if not walk.only(walk.statements(kernel.body), Assert):
        return
    stops = can_stop(kernel, target)
    for block in walk.blocks(kernel.body):
        block[:] = [_checked(item, stops) if isinstance(item, Assert) else item for item in block]


def _checked(assertion: Assert, stops: bool) -> Check:
    reason = assertion.message.replace("{", "{{").replace("}", "}}")
    message = f"fails an assertion: {reason}" if reason else "fails an assertion"
    return Check(assertion.operands, message, stops, span=assertion.span)
