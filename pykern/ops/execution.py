"""Running a plan outside a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations, starmap
from typing import Any

from pykern.compiler.arguments import is_same_memory
from pykern.ops.plan import Plan, Value, Weights
from pykern.runtime import launcher, storage
from pykern.runtime.driver import Device
from pykern.runtime.memory import Array, Tensor, argument_key, array, tensor


def upload(weights: Weights, device: Device) -> Tensor | Array:
    descriptor = weights.descriptor
    if descriptor is None:
        return array(weights.data, device=device, memory=weights.memory)
    return tensor(
        weights.data.reshape(descriptor.shape),
        precision=descriptor.precision,
        dtype=descriptor.dtype,
        storage=descriptor.storage,
        device=device,
    )


def allocate(value: Value, device: Device) -> Tensor:
    return Tensor(value.descriptor, device, storage.allocate(value.descriptor, device))


class Executable:
    """A plan whose weights are on a device. Threads may share it: each run has its own temporaries."""

    def __init__(
        self, plan: Plan, inputs: Sequence[Value], device: Device, static_shapes: bool = False
    ) -> None:
        plan = Plan(tuple(step.as_launch() for step in plan.steps), plan.outputs)
        self.plan, self.inputs, self.device, self.static_shapes = plan, inputs, device, static_shapes
        arguments = [argument for step in plan.steps for argument in step.arguments]
        weights = dict.fromkeys(argument for argument in arguments if isinstance(argument, Weights))
        values = dict.fromkeys(item for item in (*arguments, *plan.outputs) if isinstance(item, Value))
        self.nbytes = sum(item.data.nbytes for item in weights)
        self._uploaded = {item: upload(item, device) for item in weights}
        self._produced = [value for value in values if value not in inputs]
        self._arguments = [step.kernel.definition.match(step.arguments, {}) for step in plan.steps]
        self._replays: dict[Hashable, list[Callable[..., bool]]] = {}

    def run(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        memory = self._memory(tensors)
        calls = [_resolved(arguments, memory) for arguments in self._arguments]
        # A plan's constants never change, and comparing them at each launch would cost more than the launch.
        key = *map(argument_key, tensors), *starmap(is_same_memory, combinations(tensors, 2))
        if key not in self._replays:
            self._replays[key] = [
                launcher.prepare(
                    step.kernel.definition,
                    step.grid,
                    values,
                    step.group,
                    step.precision,
                    self.device,
                    self.static_shapes,
                ).replayer()
                for step, values in zip(self.plan.steps, calls)
            ]
        for replay, values in zip(self._replays[key], calls):
            replay(*values, verify=False)
        return tuple(memory[value] for value in self.plan.outputs)

    def bind(
        self, tensors: Sequence[Tensor], static_shapes: bool = True
    ) -> tuple[list[Callable[[], None]], tuple[Tensor, ...]]:
        """Prebound launches, as a graph would make them, and the tensors they fill."""
        memory = self._memory(tensors)
        launches = [
            launcher.prepare(
                step.kernel.definition,
                step.grid,
                _resolved(arguments, memory),
                step.group,
                step.precision,
                self.device,
                static_shapes,
            ).bound()
            for step, arguments in zip(self.plan.steps, self._arguments)
        ]
        return launches, tuple(memory[value] for value in self.plan.outputs)

    def _memory(self, tensors: Sequence[Tensor]) -> dict[Value | Weights, Any]:
        produced = {value: allocate(value, self.device) for value in self._produced}
        return dict([*self._uploaded.items(), *produced.items(), *zip(self.inputs, tensors)])


def _resolved(arguments: Sequence[Any], memory: dict[Value | Weights, Any]) -> list[Any]:
    return [memory[item] if isinstance(item, Value | Weights) else item for item in arguments]
