"""`pk.Graph`: records ops and kernel launches in place of running them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pykern.compiler.arguments import triple
from pykern.errors import LaunchError, ModelError, entry_point
from pykern.graph import limits, registry
from pykern.graph.analysis import examine
from pykern.graph.compiling import Options
from pykern.graph.model import Model
from pykern.graph.network import VERSION, Blank, Call, Launch, Network, Node, OpNode, Port, Variable, bind
from pykern.ir.precision import Precision
from pykern.ir.tensor import TensorDescriptor
from pykern.ops.op import Op, Symbol, is_array_like
from pykern.ops.plan import Step, Value, Weights
from pykern.runtime.driver import Device
from pykern.runtime.kernel import Kernel
from pykern.runtime.memory import Array, Placeholder, Tensor, host_array
from pykern.targets.description import DeviceDescription


class GraphValue(Symbol, Placeholder):
    """A tensor of a graph. Ops and kernels take it as they take a `pk.Tensor`."""

    def __init__(self, graph: Graph, value: Value) -> None:
        self.graph = graph
        # Changes when a kernel writes it.
        self._value = value

    @property
    def descriptor(self) -> TensorDescriptor:
        return self._value.descriptor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.descriptor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32 stands for the precision that the graph is compiled with."""
        return self.descriptor.dtype

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.descriptor.grid

    def record(self, op: Op, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self.graph._record(op, arguments, keywords)

    def record_launch(
        self, kernel: Kernel, grid: Any, values: Sequence[Any], group: Any, precision: Any
    ) -> None:
        named = {parameter.name: value for parameter, value in zip(kernel.parameters, values)}
        group = group and triple(group, "group", 1)
        self.graph._launch(kernel, triple(grid, "grid", 0), named, group, precision and Precision(precision))

    def empty_like(self) -> GraphValue:
        return self.graph.empty(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<graph value: {self.dtype} {self.shape}>"


class Graph:
    """A network under construction. Ops and launches on its values mean what they mean on tensors."""

    def __init__(self) -> None:
        self._inputs: list[tuple[Port, Value]] = []
        self._constants: dict[Value, np.ndarray] = {}
        self._variables: dict[Value, tuple[np.ndarray, GraphValue]] = {}
        self._nodes: list[Node] = []
        # The nodes around each registered op that is being called, outermost first.
        self._outer: list[list[Node]] = []
        self._blank: set[Value] = set()
        # Kernels are compiled after they are launched. These tell whether each still means what it meant.
        self._guards: dict[Callable[[], bool], str] = {}

    def input(self, shape: Sequence[int], dtype: Any = np.float32, name: str | None = None) -> GraphValue:
        """The next argument of `Model.run`."""
        value = _new_value(shape, dtype)
        name = f"input{len(self._inputs)}" if name is None else str(name)
        self._inputs.append((Port(name, value.descriptor.shape, value.descriptor.dtype), value))
        return GraphValue(self, value)

    def constant(self, array: np.ndarray) -> GraphValue:
        """A tensor that is uploaded once."""
        data = _tensor_data(array)
        value = _new_value(data.shape, data.dtype)
        self._constants[value] = data
        return GraphValue(self, value)

    def variable(self, initial: np.ndarray) -> GraphValue:
        """A tensor that starts each run as the last run left it. `assign` or a kernel's write changes it."""
        data = _tensor_data(initial)
        variable = GraphValue(self, _new_value(data.shape, data.dtype))
        self._variables[variable._value] = data, variable
        return variable

    def assign(self, variable: GraphValue, value: GraphValue) -> None:
        """From here on, and at the start of the next run, `variable` holds `value`."""
        if not self._is_variable(variable):
            raise ModelError(f"{variable!r} is not a variable of this graph", "Make one with graph.variable.")
        self._check_assignable(variable, value)
        variable._value = value._value

    def empty(self, shape: Sequence[int], dtype: Any = np.float32) -> GraphValue:
        """A tensor for a kernel to write. `pk.empty_like(value)` makes one too."""
        value = _new_value(shape, dtype)
        self._blank.add(value)
        self._nodes.append(Blank({}, (value,)))
        return GraphValue(self, value)

    @entry_point
    def call(self, name: str, /, *inputs: Any, **options: Any) -> Any:
        """Applies the op that `pk.register_op` knows as `name`. A saved model refers to it by that name."""
        if not isinstance(name, str) or name not in registry.REGISTERED:
            raise ModelError(f"no op is registered as {name!r}", registry.REMEDY)
        _check_call(name, inputs, options)
        arguments = self._frozen({"inputs": inputs, "options": options})
        self._outer.append(self._nodes)
        body: list[Node] = []
        self._nodes = body
        try:
            # The function gets handles of its own: all that it hands back is its result, as after loading.
            given = self._thawed(arguments)
            pairs = list(_pairs((inputs, options), (given["inputs"], given["options"])))
            returned = registry.REGISTERED[name](*given["inputs"], **given["options"])
        finally:
            self._nodes = self._outer.pop()
        for outer, inner in pairs:
            if inner._value is not outer._value and self._is_variable(outer):
                raise ModelError(
                    f"{name} writes to a variable that it was given, and a registered op changes only copies",
                    "Return the new value, and give it to graph.assign.",
                )
        is_several = isinstance(returned, list | tuple)
        results = tuple(
            self._read(item, f"what {name} returns") for item in (returned if is_several else [returned])
        )
        outputs = tuple(Value(result.descriptor) for result in results)
        self._nodes.append(Call(arguments, outputs, name, tuple(body), results))
        handles = tuple(GraphValue(self, value) for value in outputs)
        return handles if is_several else handles[0]

    @entry_point
    def compile(
        self,
        outputs: GraphValue | Sequence[GraphValue],
        device: Device | str | None = None,
        precision: Precision | str = "f32",
        storage: str | None = None,
        *,
        tune: bool = False,
        planner: str = "offsets",
        optimize: bool = True,
    ) -> Model:
        """The model whose `run` gives `outputs`. The other arguments are those of `pk.load`."""
        listed = outputs if isinstance(outputs, Sequence) else [outputs]
        if not listed:
            raise ModelError("a model needs at least one output")
        values = [self._read(output, "an output") for output in listed]
        ports = [
            (Port(f"output{number}", value.descriptor.shape, value.descriptor.dtype), GraphValue(self, value))
            for number, value in enumerate(values)
        ]
        network = self._network([(port, GraphValue(self, value)) for port, value in self._inputs], ports)
        return Model(network, device, Options(Precision(precision), storage, tune, planner, optimize))

    def _network(
        self, inputs: Sequence[tuple[Port, GraphValue]], outputs: Sequence[tuple[Port, GraphValue]]
    ) -> Network:
        if changed := dict.fromkeys(name for is_same, name in self._guards.items() if not is_same()):
            raise ModelError(
                f"a global or closure value that {', '.join(changed)} uses has changed since its launch",
                "A graph's kernels are compiled later. Pass the value as an argument, or as a pk.Const.",
            )
        return Network(
            tuple((port, handle._value) for port, handle in inputs),
            tuple((port, handle._value) for port, handle in outputs),
            dict(self._constants),
            {value: Variable(data, handle._value) for value, (data, handle) in self._variables.items()},
            tuple(node for nodes in (*self._outer, self._nodes) for node in nodes),
            version=VERSION,
        )

    def _record(
        self, op: Op, arguments: tuple[Any, ...], keywords: dict[str, Any], is_loaded: bool = False
    ) -> Any:
        keywords = dict(keywords)
        tune = bool(keywords.pop("tune", False))
        call = op.bound(arguments, keywords)
        call.apply_defaults()
        frozen = self._frozen(dict(call.arguments), is_library=True)
        # Shapes are the same on every device, but forced parameters may suit only one.
        probe = bind(op, {name: item for name, item in frozen.items() if name != "parameters"})
        planned = op.plan(DeviceDescription(), *probe.args, **probe.kwargs).outputs
        outputs = tuple(Value(value.descriptor) for value in planned)
        for value in outputs:
            limits.check_shape(f"the result of {op.name}", value.descriptor.shape)
        self._nodes.append(OpNode(frozen, outputs, op, tune, is_loaded))
        handles = tuple(GraphValue(self, value) for value in outputs)
        return handles if op.returns_tuple or len(handles) != 1 else handles[0]

    def _launch(
        self,
        kernel: Kernel,
        grid: tuple[int, ...],
        arguments: dict[str, Any],
        group: tuple[int, ...] | None,
        precision: Precision | None,
    ) -> None:
        given = {name: self._kernel_argument(item) for name, item in arguments.items()}
        is_same, found = examine(Step(kernel, grid, tuple(given.values()), group, precision=precision))
        names = list(given)
        written: dict[Any, str] = {}
        for name in (names[position] for position in found.written):
            if not isinstance(arguments[name], GraphValue):
                raise LaunchError(
                    f"{kernel.__name__} writes {name!r}, which is not a value of the graph",
                    "In a graph, kernels write tensors from graph.empty or pk.empty_like.",
                )
            written.setdefault(arguments[name], name)
        for name in (names[position] for position in found.read):
            if isinstance(arguments[name], GraphValue) and arguments[name] not in written:
                self._read(arguments[name], f"argument {name!r} of {kernel.__name__}")
        outputs = tuple(Value(handle.descriptor) for handle in written)
        # Each name under which a written tensor was passed, so that the kernel sees one tensor.
        targets = tuple(tuple(name for name in names if arguments[name] is handle) for handle in written)
        self._nodes.append(Launch(given, outputs, kernel, grid, group, precision, targets))
        self._guards[is_same] = kernel.__name__
        for handle, value in zip(written, outputs):
            handle._value = value

    def _kernel_argument(self, item: Any) -> Any:
        if isinstance(item, GraphValue):
            return self._own(item)
        if isinstance(item, Tensor):
            return self.constant(item.numpy())._value
        if isinstance(item, Array):
            return Weights(item.numpy(), memory=item.space)
        return Weights(item.copy()) if isinstance(item, np.ndarray) else item

    def _frozen(self, item: Any, is_library: bool = False) -> Any:
        """An op's argument as a node keeps it: with values for handles, and safe from later changes."""
        if type(item) in (list, tuple):
            return tuple([self._frozen(part, is_library) for part in item])
        if isinstance(item, dict):
            return {name: self._frozen(part, is_library) for name, part in item.items()}
        if isinstance(item, GraphValue):
            return self._read(item, "an op's input")
        if isinstance(item, Tensor):
            return self.constant(item.numpy())._value
        if is_library and type(item) is not np.ndarray and is_array_like(item):
            item = host_array(item, "an op's argument")
        return item.copy() if isinstance(item, np.ndarray) else item

    def _thawed(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple([self._thawed(part) for part in item])
        if isinstance(item, dict):
            return {name: self._thawed(part) for name, part in item.items()}
        if isinstance(item, Value):
            return GraphValue(self, item)
        return item.copy() if isinstance(item, np.ndarray) else item

    def _is_variable(self, handle: GraphValue) -> bool:
        return any(handle is variable for _, variable in self._variables.values())

    def _own(self, handle: GraphValue) -> Value:
        if handle.graph is not self:
            raise ModelError(f"{handle!r} belongs to another graph")
        return handle._value

    def _read(self, handle: Any, role: str) -> Value:
        if not isinstance(handle, GraphValue):
            raise ModelError(f"{role} must be a value of the graph, not {type(handle).__name__}")
        if self._own(handle) in self._blank:
            raise ModelError(f"{role} is {handle!r}, which no kernel has written")
        return handle._value

    def _check_assignable(self, variable: GraphValue, value: GraphValue) -> None:
        if self._read(value, "what is assigned").descriptor != variable.descriptor:
            raise ModelError(f"a variable that is {variable!r} cannot hold {value!r}")


def _check_call(name: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
    try:
        inspect.signature(registry.REGISTERED[name], follow_wrapped=False).bind(*inputs, **options)
    except TypeError as error:
        raise ModelError(
            f"the function registered as {name!r} cannot take {len(inputs)} inputs "
            f"and the options {list(options)}: {error}"
        ) from None


def _pairs(given: Any, copied: Any) -> Iterator[tuple[GraphValue, GraphValue]]:
    """Each handle among the arguments, and the one that stands in its place in their copy."""
    if isinstance(given, GraphValue):
        yield given, copied
    elif isinstance(given, dict):
        yield from _pairs(tuple(given.values()), tuple(copied.values()))
    elif type(given) in (list, tuple):
        for pair in zip(given, copied):
            yield from _pairs(*pair)


def _new_value(shape: Sequence[int], dtype: Any) -> Value:
    descriptor = TensorDescriptor(shape, dtype=dtype)
    limits.check_shape("a tensor", descriptor.shape)
    return Value(descriptor)


def _tensor_data(array: Any) -> np.ndarray:
    """A copy, with NumPy's 64-bit defaults narrowed to what a tensor can hold."""
    data = np.array(host_array(array, "the data for a graph's tensor"))
    if data.dtype.itemsize < 8 or data.dtype.kind not in "fiu":
        return data
    narrow = data.astype(f"{data.dtype.kind}4")
    if data.dtype.kind != "f" and not np.array_equal(narrow, data):
        raise ModelError(f"a tensor holds at most 32 bits, too few for {data[narrow != data][0]}")
    return narrow
