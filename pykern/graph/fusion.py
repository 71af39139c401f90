"""Chooses which elementwise launches run inside the launch that makes their input."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from pykern.graph.analysis import accesses, tensors_at
from pykern.graph.fused import fused_step
from pykern.graph.schedule import Schedule, Task
from pykern.ir.device import DeviceDescription
from pykern.ops.plan import Value, Weights

# A producer repeats its stages at every place where it writes, so they cost compile time and registers.
_MOST_STAGES = 8


@dataclass(eq=False)
class _Chain:
    """A producer and the stages that run inside it."""

    tasks: list[Task]
    # The launch's place in the order of the run.
    position: int
    # What stages can read without memory: one of the producer's tensors, then the result of each stage.
    texels: list[Value] = field(default_factory=list)
    # Whether a later launch reads any of its results, which keeps it from moving down.
    is_read: bool = False


def fuse(schedule: Schedule, device: DeviceDescription) -> list[Task]:
    chains: list[_Chain] = []
    makers: dict[Value, _Chain] = {}
    # Chains before this position are closed: since then, a launch has overwritten something.
    fence = 0
    for position, task in enumerate(schedule.tasks):
        overwrites = any(value in makers or value in schedule.variables for value in task.written)
        if overwrites or not set(task.read).isdisjoint(task.written):
            fence = position + 1
        fusable = _fusable(task)
        candidates = [value for value in fusable if value in makers and makers[value].position >= fence]
        candidates.sort(key=lambda value: -makers[value].position)
        for value in candidates:
            if _join(chain := makers[value], value, task, fusable, position, makers, device):
                break
        else:
            chains.append(chain := _Chain([task], position))
        for value in task.read:
            if makers.get(value, chain) is not chain:
                makers[value].is_read = True
        makers.update(dict.fromkeys(task.written, chain))

    chains.sort(key=lambda chain: chain.position)
    users: Counter[Value] = Counter()
    for chain in chains:
        users.update({value for task in chain.tasks for value in (*task.read, *task.written)})
    return [_merged(chain, users) for chain in chains]


def _fusable(task: Task) -> list[Value]:
    """The inputs that `task` could take texel by texel from their producer."""
    if len(task.written) != 1:
        return []
    result = task.written[0].descriptor
    alike = [value for value in task.read if value.descriptor.bhwdc == result.bhwdc]
    if not alike or result.depth != 1 or (*task.step.grid, 1, 1)[:3] != result.grid:
        return []
    found = accesses(task.step)
    read_elsewhere = tensors_at(task.step, set(found.read) - set(found.fusable))
    return [
        value
        for value in tensors_at(task.step, found.fusable)
        if value in alike and value not in read_elsewhere
    ]


def _join(
    chain: _Chain,
    value: Value,
    task: Task,
    fusable: list[Value],
    position: int,
    makers: dict[Value, _Chain],
    device: DeviceDescription,
) -> bool:
    """Makes `task`, which reads `value` from `chain`, its next stage if that gives the same results."""
    texels = chain.texels or [value]
    inside = [item for item in task.read if makers.get(item) is chain]
    outside = [item for item in task.read if item not in inside]
    if any(item not in texels or item not in fusable for item in inside):
        return False
    # On its own such a launch is refused, and that must not depend on fusion.
    if any(item.descriptor.batch not in (1, value.descriptor.batch) for item in outside):
        return False
    memory = {
        item
        for part in (*chain.tasks, task)
        for item in part.step.arguments
        if isinstance(item, Value | Weights)
    }
    if len(chain.tasks) > _MOST_STAGES or len(memory) >= device.max_buffers:
        return False
    if any(item in makers and makers[item].position > chain.position for item in outside):
        if chain.is_read:
            return False
        chain.position = position
    chain.tasks.append(task)
    chain.texels = [*texels, task.written[0]]
    return True


def _merged(chain: _Chain, users: Counter[Value]) -> Task:
    if len(chain.tasks) == 1:
        return chain.tasks[0]
    read = dict.fromkeys(value for task in chain.tasks for value in task.read)
    unstored = {value for value in chain.texels if users[value] == 1 and value in read}
    step = fused_step([task.step for task in chain.tasks], chain.texels, unstored)
    return Task(
        " + ".join(task.label for task in chain.tasks),
        step,
        tuple(value for value in read if value not in chain.texels),
        tuple(value for task in chain.tasks for value in task.written if value not in unstored),
    )
