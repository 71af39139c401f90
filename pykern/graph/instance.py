"""A program on a device: its memory allocated and filled, and its launches bound."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from pykern.graph.program import Block, Dispatch, Program, Region
from pykern.runtime import storage
from pykern.runtime.driver import Device, Memory
from pykern.runtime.launch import queuer
from pykern.runtime.progress import shown

if TYPE_CHECKING:
    from pykern.runtime.faults import Record


class Instance:
    """`round_trip(arrays, block)` is one run. Only one thread at a time may use an instance."""

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self.device = program, device
        self._blocks = [self._allocated(block) for block in program.blocks]
        self._record: Record | None = None
        self._memories: dict[Region, Memory] = {}
        self.inputs = [self._blocks[region.block] for _, region in program.inputs]
        self.outputs = self._blocks[program.outputs[0].region.block]
        if any(kernel.code.interface.sites for kernel in program.kernels):
            self._add_record(program.outputs[0].region.block)
        if self.outputs.nbytes:
            # The gaps between outputs are downloaded too.
            device.upload(self.outputs, np.zeros(self.outputs.nbytes, np.uint8))
        dispatches = shown(program.launches, "building", len(program.launches))
        self.launches = [self._bound(dispatch) for dispatch in dispatches]
        self.replay = device.sequence(self.launches)
        self.round_trip = device.round_trip(self.inputs, self.replay, self.outputs)
        if self._record:
            self.round_trip = self._record.behind(self.round_trip)

    def _add_record(self, block: int) -> None:
        """Its faults are no other model's. They come back behind the outputs, in the same copy."""
        from pykern.ir.faults import RECORD_BYTES
        from pykern.runtime.faults import Record

        device, nbytes = self.device, self.outputs.nbytes
        start = nbytes + -nbytes % device.description.view_alignment
        self.outputs = device.allocate(start + RECORD_BYTES)
        self._blocks[block] = device.view(self.outputs, 0, nbytes)
        self._record = Record(device, device.view(self.outputs, start, RECORD_BYTES))

    def raise_fault(self) -> None:
        """After `launches` were queued one by one."""
        if self._record:
            self._record.raise_fault()

    def variables(self) -> list[np.ndarray]:
        """What each of the program's variables holds now."""
        return [
            storage.download(variable.descriptor, self.device, self._blocks[variable.block])
            for variable in self.program.variables
        ]

    def reset_variables(self) -> None:
        for variable in self.program.variables:
            if variable.initial is not None:
                self.device.upload(self._blocks[variable.block], variable.initial)

    @contextlib.contextmanager
    def variables_kept(self) -> Iterator[None]:
        kept = self.variables()
        try:
            yield
        finally:
            for variable, data in zip(self.program.variables, kept):
                storage.upload(variable.descriptor, self.device, self._blocks[variable.block], data)

    def _allocated(self, block: Block) -> Memory:
        memory = (
            self.device.allocate_image(block.image) if block.image else self.device.allocate(block.nbytes)
        )
        if block.contents is not None:
            self.device.upload(memory, block.contents)
        return memory

    def _memory(self, region: Region) -> Memory:
        if region not in self._memories:
            memory = self._blocks[region.block]
            # An image at the start lies over the buffer itself, since some drivers take no view for that.
            is_whole = region.image or region.nbytes == self.program.blocks[region.block].nbytes
            if region.offset or not is_whole:
                memory = self.device.view(memory, region.offset, region.nbytes)
            self._memories[region] = (
                self.device.allocate_image(region.image, memory) if region.image else memory
            )
        return self._memories[region]

    def _bound(self, dispatch: Dispatch) -> Callable[[], None]:
        values = [self._memory(item) if isinstance(item, Region) else item for item in dispatch.arguments]
        kernel, record = self.program.kernels[dispatch.kernel], self._record.memory if self._record else None
        return queuer(kernel, self.device, dispatch.grid, dispatch.group, values, record)
