"""A model's memory plan. Ports, constants and variables have blocks of their own, and the rest share a pool."""

from __future__ import annotations

import numpy as np

from pykern.errors import ModelError
from pykern.graph import planners
from pykern.graph.planners import Record
from pykern.graph.program import Block, MemoryReport, Region
from pykern.graph.schedule import Schedule
from pykern.ir.tensor import IMAGE_KINDS, TensorDescriptor
from pykern.ops.plan import Value, Weights
from pykern.runtime import storage
from pykern.runtime.driver import ImageFormat
from pykern.runtime.memory import host_array
from pykern.targets.description import DeviceDescription

PLANNERS = ("offsets", *planners.OBJECT_PLANNERS)


class MemoryPlan:
    def __init__(self, schedule: Schedule, device: DeviceDescription, planner: str) -> None:
        self._device, self._planner = device, planner
        self.blocks: list[Block] = []
        self._regions: dict[Value | Weights, Region] = {}
        for value in schedule.inputs:
            self._regions[value] = self._tensor(value.descriptor)
        self.outputs = self._buffer("the outputs take", schedule.output_bytes)
        for value, offset in schedule.deliveries.items():
            self._regions[value] = Region(self.outputs.block, offset, value.descriptor.nbytes)
        for value, data in (schedule.constants | schedule.variables).items():
            self._regions[value] = self._tensor(value.descriptor, data)
        arguments = (item for task in schedule.tasks for item in task.step.arguments)
        weights = dict.fromkeys(item for item in arguments if isinstance(item, Weights))
        self._regions.update({item: self._weights(item) for item in weights})

        records = self._lifetimes(schedule)
        footprints = {value: storage.footprint(value.descriptor, device) for value in records}
        in_buffers = {value: records[value]._replace(size=size) for value, size in footprints.items() if size}
        planned = self._pool_buffers(in_buffers)
        planned += self._pool_images({value: records[value] for value in records if value not in in_buffers})
        records |= in_buffers
        self.report = MemoryReport(
            planned,
            sum(record.size for record in records.values()),
            planners.lower_bound(list(records.values())),
            sum(self._regions[item].nbytes for item in weights)
            + sum(self._regions[value].nbytes for value in schedule.constants),
            sum(value.descriptor.nbytes for value in schedule.variables),
            sum(value.descriptor.nbytes for value in schedule.inputs) + schedule.output_bytes,
        )

    def region(self, item: Value | Weights) -> Region:
        """Empty for a tensor whose elements no launch touches."""
        return self._regions.get(item) or self.outputs._replace(nbytes=0)

    def _added(self, block: Block) -> Region:
        self.blocks.append(block)
        return Region(len(self.blocks) - 1, 0, block.nbytes)

    def _buffer(self, what: str, nbytes: int, contents: np.ndarray | None = None) -> Region:
        if nbytes > self._device.max_allocation:
            raise ModelError(f"{what} {nbytes} bytes, more than {self._device.name} can allocate")
        return self._added(Block(nbytes, None, contents))

    def _tensor(self, descriptor: TensorDescriptor, data: np.ndarray | None = None) -> Region:
        self._check_fit(descriptor)
        if not descriptor.nbytes:
            return self._added(Block(0))
        image = self._image(descriptor)
        contents = None if data is None else storage.pack(descriptor, self._device, data)
        return self._added(Block((image or descriptor).nbytes, image, contents))

    def _weights(self, weights: Weights) -> Region:
        data = host_array(weights.data, "an array in a model")
        if weights.descriptor:
            return self._tensor(weights.descriptor, data.reshape(weights.descriptor.shape))
        return self._buffer("an array takes", data.nbytes, np.ascontiguousarray(data) if data.size else None)

    def _image(self, descriptor: TensorDescriptor) -> ImageFormat | None:
        return storage.image_format(descriptor, self._device) if descriptor.storage in IMAGE_KINDS else None

    def _check_fit(self, descriptor: TensorDescriptor) -> None:
        if reason := storage.misfit(descriptor, self._device):
            raise ModelError(
                f"a tensor of shape {descriptor.shape} does not fit on {self._device.name}: {reason}"
            )

    def _lifetimes(self, schedule: Schedule) -> dict[Value, Record]:
        records: dict[Value, Record] = {}
        for position, task in enumerate(schedule.tasks):
            for value in (*task.read, *task.written):
                if value not in self._regions and value.descriptor.nbytes:
                    first = records[value].first if value in records else position
                    records[value] = Record(value.descriptor.nbytes, first, position)
        for value in records:
            self._check_fit(value.descriptor)
        return records

    def _pool_buffers(self, records: dict[Value, Record]) -> int:
        device, listed = self._device, list(records.values())

        def place(value: Value, block: int, offset: int) -> None:
            self._regions[value] = Region(block, offset, records[value].size, self._image(value.descriptor))

        # Several OpenCL drivers, PoCL among them, refuse an image over part of a buffer.
        has_images = any(value.descriptor.storage in IMAGE_KINDS for value in records)
        if records and self._planner == "offsets" and not (has_images and device.api == "opencl"):
            arena = planners.offsets(listed, device.view_alignment)
            if arena.total <= device.max_allocation:
                whole = self._added(Block(arena.total))
                for value, offset in zip(records, arena.offsets):
                    place(value, whole.block, offset)
                return arena.total
        plan = planners.OBJECT_PLANNERS.get(self._planner, planners.greedy_best)(listed)
        buffers = [self._added(Block(size)) for size in plan.sizes]
        for value, id in zip(records, plan.ids):
            place(value, buffers[id].block, 0)
        return plan.total

    def _pool_images(self, records: dict[Value, Record]) -> int:
        """For textures that cannot lie over a buffer: only tensors of one format can share such an image."""
        formats = [record._replace(size=self._image(value.descriptor)) for value, record in records.items()]
        plan = (planners.naive if self._planner == "naive" else planners.equality)(formats)
        images = [self._added(Block(format.nbytes, format)) for format in plan.sizes]
        self._regions.update({value: images[id] for value, id in zip(records, plan.ids)})
        return sum({id: record.size for id, record in zip(plan.ids, records.values())}.values())
