"""The inference context: a network compiled for one device, with all of its memory in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pykern.errors import LaunchError, ModelError
from pykern.graph import saving
from pykern.graph.allocation import PLANNERS, Allocation
from pykern.graph.analysis import examine
from pykern.graph.fusion import fuse
from pykern.graph.network import Launch, Network, Port
from pykern.graph.profile import Profile, measure
from pykern.graph.progress import shown
from pykern.graph.rewrites import rewrite
from pykern.graph.schedule import Task, lower
from pykern.graph.turns import Turns
from pykern.ir.precision import Precision
from pykern.ir.tensor import AXES
from pykern.ops.plan import Step
from pykern.runtime import devices
from pykern.runtime.driver import Device
from pykern.runtime.memory import host_array


class Options(NamedTuple):
    precision: Precision
    storage: str | None
    tune: bool
    planner: str
    optimize: bool


class Model:
    """What `pk.load` and `Graph.compile` give. Threads may share one: their runs take turns."""

    def __init__(self, network: Network, device: Device | str | None, options: Options) -> None:
        self.device = devices.device(device)
        self.precision = options.precision
        self.inputs = tuple(port for port, _ in network.inputs)
        self.outputs = tuple(port for port, _ in network.outputs)
        if options.planner not in PLANNERS:
            raise LaunchError(
                f"{options.planner!r} is not a memory planner", f"Use one of {', '.join(PLANNERS)}."
            )
        description = self.device.description
        storage = "auto" if options.storage is None else options.storage
        if storage not in ("auto", *AXES):
            raise LaunchError(f"{storage!r} is not a storage type", f"Use one of auto, {', '.join(AXES)}.")
        device_key = f"{description.api}: {description.name}"
        choices = dict(network.choices.get(device_key, {}))

        flat = network.flattened().pruned()
        self._guards = {_guard(node): node.kernel.__name__ for node in flat.nodes if isinstance(node, Launch)}
        with ThreadPoolExecutor(1) as pool:
            if description.is_gpu:
                # Its first use takes a good part of a second, which planning hides. A failure recurs below.
                pool.submit(self.device.synchronize)
            if options.optimize:
                flat = rewrite(flat, self.precision)
            schedule = lower(flat, self.device, self.precision, storage, choices, options.tune)
            if options.optimize:
                schedule.tasks = fuse(schedule, description)
        self._allocation = Allocation(schedule, self.device, options.planner)
        self.memory = self._allocation.report
        self._tasks = schedule.tasks
        self._launches = _bind_all(schedule.tasks, self._bind, self.device.builds_in_batches)
        self._replay = self.device.sequence(self._launches)
        self._round_trip = self.device.round_trip(
            self._allocation.inputs, self._replay, self._allocation.outputs
        )
        self._output_layout = [
            (port.shape, port.dtype, offset) for port, offset in zip(self.outputs, schedule.output_offsets)
        ]
        self._network = replace(network, choices=network.choices | ({device_key: choices} if choices else {}))
        self._options = options
        self._turns = Turns(self.device, bool(schedule.variables))

    def run(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """New arrays, one for each of `outputs`. Each input has exactly the shape and dtype of its port."""
        arrays = self._checked(inputs)
        block = np.empty(self._allocation.outputs.nbytes, np.uint8)
        with self._turns.lock:
            self._round_trip(arrays, block)
        return [np.ndarray(shape, dtype, block, offset) for shape, dtype, offset in self._output_layout]

    def profile(self, *inputs: np.ndarray) -> Profile:
        """Times each kernel, on `inputs` or else on zeros. Variables are left as they were."""
        arrays = self._checked(inputs or [np.zeros(port.shape, port.dtype) for port in self.inputs])
        with self._turns.lock, self._allocation.variables_kept():
            self._upload(arrays)
            return measure(self._tasks, self._launches, self.device)

    def reset(self) -> None:
        """Gives every variable its initial value again."""
        with self._turns.lock:
            self._allocation.reset_variables()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `pk.load` opens on any device. `path` is either replaced whole or left alone."""
        saving.save(self._network, path)

    def _checked(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        if len(inputs) != len(self.inputs):
            expected = ", ".join(map(_spelled, self.inputs))
            raise LaunchError(
                f"the model takes {len(self.inputs)} inputs ({expected}), and was given {len(inputs)}"
            )
        for port, array in zip(self.inputs, inputs):
            if not isinstance(array, np.ndarray | np.generic):
                raise LaunchError(
                    f"the model takes {_spelled(port)} as a NumPy array, not {type(array).__name__}"
                )
            if array.shape != port.shape:
                raise LaunchError(f"the model takes {_spelled(port)}, not the shape {array.shape}")
            if array.dtype != port.dtype:
                raise LaunchError(
                    f"the model takes {_spelled(port)}, not {array.dtype}",
                    f"Convert with .astype(np.{port.dtype}).",
                )
        return [np.ascontiguousarray(host_array(array, "an input")) for array in inputs]

    def _upload(self, arrays: list[np.ndarray]) -> None:
        for memory, array in zip(self._allocation.inputs, arrays):
            self.device.upload(memory, array)

    def _bind(self, task: Task) -> Callable[[], None]:
        step = task.step
        arguments = [self._allocation.resolve(item) for item in step.arguments]
        options: dict[str, Any] = {"group": step.group, "precision": step.precision, "device": self.device}
        return step.kernel.bind(step.grid, *arguments, **options, static_shapes=True)

    def __reduce__(self) -> tuple[Any, ...]:
        if changed := [name for is_same, name in self._guards.items() if not is_same()]:
            raise ModelError(
                f"a global or closure value that {changed[0]} uses has changed since the model was compiled",
                "A pickle would compute with the new value. Pass it as an argument, or as a pk.Const.",
            )
        return Model, (self._network, self.device.name, self._options._replace(tune=False))

    def __repr__(self) -> str:
        ports = " -> ".join(", ".join(map(_spelled, side)) for side in (self.inputs, self.outputs))
        return f"<model on {self.device.name!r} in {self.precision}: {ports}>"


def _guard(node: Launch) -> Callable[[], bool]:
    arguments = tuple(node.arguments.values())
    return examine(Step(node.kernel, node.grid, arguments, node.group, precision=node.precision))[0]


def _bind_all(
    tasks: list[Task], bind: Callable[[Task], Callable[[], None]], in_batches: bool
) -> list[Callable[[], None]]:
    """Binds in threads, so that the driver builds while we trace. Where it batches, most only wait for it."""
    pool = ThreadPoolExecutor(128 if in_batches else min(os.cpu_count() or 1, 16))
    try:
        bound = pool.map(bind, tasks)
        return list(shown(bound, "compiling", len(tasks)))
    finally:
        pool.shutdown(cancel_futures=True)


def _spelled(port: Port) -> str:
    return f"{port.name!r}: {port.dtype} {port.shape}"
