"""A model's memory. Ports, constants, variables and pooled tensors each have their own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import ModelError
from pykern.graph import planners
from pykern.graph.planners import Record
from pykern.graph.schedule import Schedule
from pykern.ir.tensor import IMAGE_KINDS
from pykern.ops.execution import upload
from pykern.ops.plan import Value, Weights
from pykern.runtime import storage
from pykern.runtime.driver import Device, Memory
from pykern.runtime.memory import Tensor

PLANNERS = ("offsets", *planners.OBJECT_PLANNERS)


class MemoryReport(NamedTuple):
    """Bytes. The first three are of the pooled tensors: as planned, with no sharing, and the most alive at once."""

    planned: int
    naive: int
    lower_bound: int
    constants: int
    variables: int
    ports: int

    def __str__(self) -> str:
        return ", ".join(
            f"{name.replace('_', ' ')} {size / 1024:,.0f} KiB" for name, size in zip(self._fields, self)
        )


class Allocation:
    def __init__(self, schedule: Schedule, device: Device, planner: str) -> None:
        self._device, self._variables = device, schedule.variables
        self._memory: dict[Value | Weights, Any] = {}
        if schedule.output_bytes > device.description.max_allocation:
            raise ModelError(
                f"the outputs take {schedule.output_bytes} bytes, more than {device!r} can allocate"
            )
        self.inputs = [self._own(value).memory for value in schedule.inputs]
        self.outputs = device.allocate(schedule.output_bytes)
        if schedule.output_bytes:
            # The gaps between outputs are downloaded too.
            device.upload(self.outputs, np.zeros(schedule.output_bytes, np.uint8))
        for value, offset in schedule.deliveries.items():
            if value.descriptor.nbytes:
                self._place(value, device.view(self.outputs, offset, value.descriptor.nbytes))
        for value, data in (schedule.constants | schedule.variables).items():
            self._fill(self._own(value), data)
        arguments = [item for task in schedule.tasks for item in task.step.arguments]
        weights = dict.fromkeys(item for item in arguments if isinstance(item, Weights))
        self._memory.update({item: upload(item, device) for item in weights})

        records = self._lifetimes(schedule)
        footprints = {value: storage.footprint(value.descriptor, device.description) for value in records}
        in_buffers = {value: records[value]._replace(size=size) for value, size in footprints.items() if size}
        planned = self._pool_buffers(in_buffers, planner)
        planned += self._pool_images(
            {value: records[value] for value in records if value not in in_buffers}, planner
        )
        records |= in_buffers
        for value in arguments:
            if isinstance(value, Value) and value not in self._memory:
                # It passes between fused stages, or only its sizes are asked for.
                self._place(value, Memory(None, 0))
        self.report = MemoryReport(
            planned,
            sum(record.size for record in records.values()),
            planners.lower_bound(list(records.values())),
            sum(self.resolve(item).memory.nbytes for item in (*weights, *schedule.constants)),
            sum(value.descriptor.nbytes for value in schedule.variables),
            sum(memory.nbytes for memory in (*self.inputs, self.outputs)),
        )

    def resolve(self, argument: Any) -> Any:
        return self._memory[argument] if isinstance(argument, Value | Weights) else argument

    def reset_variables(self) -> None:
        for value, data in self._variables.items():
            self._fill(self._memory[value], data)

    @contextlib.contextmanager
    def variables_kept(self) -> Iterator[None]:
        kept = [(self._memory[value], self._memory[value].numpy()) for value in self._variables]
        try:
            yield
        finally:
            for tensor, data in kept:
                self._fill(tensor, data)

    def _place(self, value: Value, memory: Memory) -> Tensor:
        tensor = self._memory[value] = Tensor(value.descriptor, self._device, memory)
        return tensor

    def _own(self, value: Value, over: Memory | None = None) -> Tensor:
        return self._place(value, storage.allocate(value.descriptor, self._device, over))

    def _fill(self, tensor: Tensor, data: np.ndarray) -> None:
        storage.upload(tensor.descriptor, self._device, tensor.memory, data)

    def _lifetimes(self, schedule: Schedule) -> dict[Value, Record]:
        records: dict[Value, Record] = {}
        for position, task in enumerate(schedule.tasks):
            for value in (*task.read, *task.written):
                if value not in self._memory and value.descriptor.nbytes:
                    first = records[value].first if value in records else position
                    records[value] = Record(value.descriptor.nbytes, first, position)
        for value in records:
            if reason := storage.misfit(value.descriptor, self._device.description):
                raise ModelError(
                    f"a tensor of shape {value.descriptor.shape} does not fit on {self._device!r}: {reason}"
                )
        return records

    def _pool_buffers(self, records: dict[Value, Record], planner: str) -> int:
        device, listed = self._device, list(records.values())
        # Several OpenCL drivers, PoCL among them, refuse an image over part of a buffer.
        has_images = any(value.descriptor.storage in IMAGE_KINDS for value in records)
        if planner == "offsets" and not (has_images and device.description.api == "opencl"):
            arena = planners.offsets(listed, device.description.view_alignment)
            if arena.total <= device.description.max_allocation:
                whole = device.allocate(arena.total)
                for value, offset in zip(records, arena.offsets):
                    self._own(value, device.view(whole, offset, records[value].size))
                return arena.total
        plan = planners.OBJECT_PLANNERS.get(planner, planners.greedy_best)(listed)
        buffers = [device.allocate(size) for size in plan.sizes]
        for value, id in zip(records, plan.ids):
            self._own(value, buffers[id])
        return plan.total

    def _pool_images(self, records: dict[Value, Record], planner: str) -> int:
        """For textures that cannot lie over a buffer: only tensors of one format can share such an image."""
        description = self._device.description
        formats = [
            record._replace(size=storage.image_format(value.descriptor, description))
            for value, record in records.items()
        ]
        plan = (planners.naive if planner == "naive" else planners.equality)(formats)
        images = [self._device.allocate_image(format) for format in plan.sizes]
        for value, id in zip(records, plan.ids):
            self._place(value, images[id])
        return sum({id: record.size for id, record in zip(plan.ids, records.values())}.values())
