"""What a graph holds, apart from any device: the form that is rewritten, saved and pickled.

Each value is set once. A kernel that writes a tensor takes the old value and yields a new one.
Float values are float32 here, and take the model's precision when it is compiled.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pykern.graph.planners import Record, lower_bound
from pykern.ir.precision import Precision
from pykern.ops.op import Op
from pykern.ops.plan import Plan, Value
from pykern.ops.window import Window, sliding_window
from pykern.runtime.kernel import Kernel
from pykern.targets.description import DeviceDescription

# Of the saved format, and of what a network's ops mean.
VERSION = 2
# Tuned `parameters=`, by device and then by layer.
Choices = dict[str, dict[str, dict[str, Any]]]


class Port(NamedTuple):
    """An input or output, as `Model.run` takes or gives it.

    A quantised one has a `scale`, and stands for the real values `scale * (array - zero_point)`.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Node:
    arguments: dict[str, Any]
    outputs: tuple[Value, ...]

    @property
    def inputs(self) -> list[Value]:
        return list(values_in(self.arguments))


@dataclass(frozen=True, eq=False)
class OpNode(Node):
    """A library op, with every argument by name."""

    op: Op
    tune: bool = False
    # Whether its `parameters` come from a file, and so may be meant for another device or release.
    is_loaded: bool = False

    def plan(self, device: DeviceDescription, **changes: Any) -> Plan:
        call = bind(self.op, self.arguments | changes)
        return self.op.plan(device, *call.args, **call.kwargs)

    def changed(self, outputs: tuple[Value, ...] | None = None, **arguments: Any) -> OpNode:
        return replace(self, arguments=self.arguments | arguments, outputs=outputs or self.outputs)


@dataclass(frozen=True, eq=False)
class Blank(Node):
    """A tensor that no kernel has written yet."""


@dataclass(frozen=True, eq=False)
class Launch(Node):
    """A user's kernel. Output `i` is what becomes of the tensor passed under the names `written[i]`."""

    kernel: Kernel
    grid: tuple[int, ...]
    group: tuple[int, ...] | None
    precision: Precision | None
    written: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Call(Node):
    """A registered op, whose `arguments` are "inputs" and "options". Its function added the `body`.

    `results` are the values that the function returned, and the outputs are other names for them.
    """

    name: str
    body: tuple[Node, ...]
    results: tuple[Value, ...]


class Variable(NamedTuple):
    initial: np.ndarray
    # What it holds when the next run starts.
    update: Value
    # What it holds now, if runs have changed that.
    current: np.ndarray | None = None


@dataclass(frozen=True)
class Network:
    inputs: tuple[tuple[Port, Value], ...]
    outputs: tuple[tuple[Port, Value], ...]
    constants: dict[Value, np.ndarray]
    variables: dict[Value, Variable]
    nodes: tuple[Node, ...]
    choices: Choices = field(default_factory=dict)
    # The first release's pickles have none, and so get this.
    version: int = 1

    @property
    def results(self) -> list[Value]:
        """The values that outlive a run."""
        return [value for _, value in self.outputs] + [item.update for item in self.variables.values()]

    def live_elements(self) -> int:
        """The most elements that a run holds at once, constants aside."""
        ends = {
            value: step for step, node in enumerate(self.nodes) for value in (*node.outputs, *node.inputs)
        }
        ends |= dict.fromkeys(self.results, len(self.nodes))
        records = [Record(_size(value), 0, len(self.nodes)) for _, value in (*self.inputs, *self.outputs)]
        for step, node in enumerate(self.nodes):
            records += [Record(_size(value), step, ends[value]) for value in node.outputs]
        return lower_bound(records)

    def pruned(self) -> Network:
        """Without what no output depends on, in this run or a later one."""
        sources = {output: node.inputs for node in self.nodes for output in node.outputs}
        sources |= {value: [variable.update] for value, variable in self.variables.items()}
        needed: set[Value] = set()
        waiting = [value for _, value in self.outputs]
        while waiting:
            if (value := waiting.pop()) not in needed:
                needed.add(value)
                waiting += sources.get(value, ())
        return replace(
            self,
            constants={value: data for value, data in self.constants.items() if value in needed},
            variables={value: variable for value, variable in self.variables.items() if value in needed},
            nodes=tuple(node for node in self.nodes if needed.intersection(node.outputs)),
        )

    def substituted(self, nodes: Iterable[Node], aliases: dict[Value, Value]) -> Network:
        """With other nodes, and each key of `aliases` read from its value instead."""

        def resolve(value: Value) -> Value:
            while value in aliases:
                value = aliases[value]
            return value

        return replace(
            self,
            outputs=tuple((port, resolve(value)) for port, value in self.outputs),
            variables={
                key: item._replace(update=resolve(item.update)) for key, item in self.variables.items()
            },
            nodes=tuple(replace(node, arguments=map_values(node.arguments, resolve)) for node in nodes),
        )

    def flattened(self) -> Network:
        """With each registered op replaced by its body."""
        aliases: dict[Value, Value] = {}

        def flatten(nodes: Iterable[Node]) -> Iterator[Node]:
            for node in nodes:
                if isinstance(node, Call):
                    aliases.update(zip(node.outputs, node.results))
                    yield from flatten(node.body)
                else:
                    yield node

        return self.substituted(list(flatten(self.nodes)), aliases)


def _size(value: Value) -> int:
    return value.descriptor.nbytes // value.descriptor.dtype.itemsize


def bind(op: Op, arguments: dict[str, Any]) -> inspect.BoundArguments:
    return inspect.BoundArguments(op.__signature__, arguments)  # type: ignore[arg-type]


def window_of(convolution: OpNode) -> Window:
    given = convolution.arguments
    size = np.shape(given["weights"])[1:3]
    return sliding_window(given["x"].descriptor, size, given["stride"], given["padding"], given["dilation"])


def values_in(item: Any) -> Iterator[Value]:
    if isinstance(item, Value):
        yield item
    elif type(item) in (tuple, dict):
        for part in item.values() if isinstance(item, dict) else item:
            yield from values_in(part)


def map_values(item: Any, function: Callable[[Value], Any]) -> Any:
    if type(item) is tuple:
        return tuple([map_values(part, function) for part in item])
    if type(item) is dict:
        return {name: map_values(part, function) for name, part in item.items()}
    return function(item) if isinstance(item, Value) else item
