"""The inference context: a network compiled for one device, with all of its memory in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from pykern.errors import LaunchError, ModelError
from pykern.graph import saving
from pykern.graph.analysis import examine
from pykern.graph.compiling import Options, compile_program
from pykern.graph.instance import Instance
from pykern.graph.network import Launch, Network, Port
from pykern.graph.profile import Profile, measure
from pykern.graph.turns import Turns
from pykern.ops.plan import Step
from pykern.runtime import devices
from pykern.runtime.driver import Device
from pykern.runtime.launch import build
from pykern.runtime.memory import host_array


class Model:
    """What `pk.load` and `Graph.compile` give. Threads may share one: their runs take turns."""

    # Pickles call this, and name `Options` in this module.
    def __init__(self, network: Network, device: Device | str | None, options: Options) -> None:
        self.device, self.precision, self._options = devices.device(device), options.precision, options
        nodes = network.flattened().pruned().nodes
        self._guards = {_guard(node): node.kernel.__name__ for node in nodes if isinstance(node, Launch)}
        self._instance = _instance(network, self.device, options)
        self.program = program = self._instance.program
        self.inputs = tuple(port for port, _ in program.inputs)
        self.outputs = tuple(port for port, _ in program.outputs)
        self.memory = program.memory
        self._output_layout = [(port.shape, port.dtype, region.offset) for port, region in program.outputs]
        self._turns = Turns(self.device, bool(program.variables))

    def run(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """New arrays, one for each of `outputs`. Each input has exactly the shape and dtype of its port."""
        arrays, instance = self._checked(inputs), self._instance
        block = np.empty(instance.outputs.nbytes, np.uint8)
        self.device.raise_faults(own_only=True)
        with self._turns.lock:
            instance.round_trip(arrays, block)
        return [np.ndarray(shape, dtype, block, offset) for shape, dtype, offset in self._output_layout]

    def profile(self, *inputs: np.ndarray) -> Profile:
        """Times each kernel, on `inputs` or else on zeros. Variables are left as they were."""
        arrays = self._checked(inputs or [np.zeros(port.shape, port.dtype) for port in self.inputs])
        with self._turns.lock, self._instance.variables_kept():
            for memory, array in zip(self._instance.inputs, arrays):
                self.device.upload(memory, array)
            try:
                return measure(self.program.launches, self._instance.launches, self.device)
            finally:
                self._instance.raise_fault()

    def reset(self) -> None:
        """Gives every variable its initial value again."""
        with self._turns.lock:
            self._instance.reset_variables()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `pk.load` opens on any device. `path` is either replaced whole or left alone."""
        saving.save(self._network(), path)

    def _network(self) -> Network:
        """With what the variables hold now."""
        network = self.program.network
        if not self.program.variables:
            return network
        with self._turns.lock:
            contents = self._instance.variables()
        variables, keys = dict(network.variables), list(network.variables)
        for placed, data in zip(self.program.variables, contents):
            old = variables[keys[placed.number]]
            # One that no run has changed keeps the digits that half precision took from it.
            is_initial = data.tobytes() == old.initial.astype(data.dtype).tobytes()
            current = None if is_initial else data.astype(old.initial.dtype)
            variables[keys[placed.number]] = old._replace(current=current)
        return replace(network, variables=variables)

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

    def __reduce__(self) -> tuple[Any, ...]:
        if changed := [name for is_same, name in self._guards.items() if not is_same()]:
            raise ModelError(
                f"a global or closure value that {changed[0]} uses has changed since the model was compiled",
                "A pickle would compute with the new value. Pass it as an argument, or as a pk.Const.",
            )
        return Model, (self._network(), self.device.name, self._options._replace(tune=False))

    def __repr__(self) -> str:
        ports = " -> ".join(", ".join(map(_spelled, side)) for side in (self.inputs, self.outputs))
        return f"<model on {self.device.name!r} in {self.precision}: {ports}>"


def _guard(node: Launch) -> Callable[[], bool]:
    arguments = tuple(node.arguments.values())
    return examine(Step(node.kernel, node.grid, arguments, node.group, precision=node.precision))[0]


def _instance(network: Network, device: Device, options: Options) -> Instance:
    """Threads have the driver build each kernel while the next is traced. Where it batches, most only wait."""
    pool = ThreadPoolExecutor(128 if device.builds_in_batches else min(os.cpu_count() or 1, 16))
    try:
        if device.description.is_gpu:
            # Its first use takes a good part of a second, which planning hides.
            pool.submit(device.allocate, 0)
        program = compile_program(
            network,
            device.description,
            device.language,
            options,
            tuner=lambda op, arguments: op.tune(device, **arguments),
            on_compiled=lambda kernel: pool.submit(build, kernel, device),
        )
        # Whatever failed in a thread fails again here.
        return Instance(program, device)
    finally:
        pool.shutdown(cancel_futures=True)


def _spelled(port: Port) -> str:
    return f"{port.name!r}: {port.dtype} {port.shape}"
