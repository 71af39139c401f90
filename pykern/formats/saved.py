"""The saved format, which docs/format.md defines: a ZIP file holding a JSON graph and its arrays."""

from __future__ import annotations

import io
import json
import math
import operator
import zipfile
from typing import Any

import numpy as np

from pykern import ops
from pykern.errors import Error, ModelError
from pykern.graph import limits, registry
from pykern.graph.builder import Graph, GraphValue
from pykern.graph.network import Call, Launch, Network, Node, OpNode, Port, bind
from pykern.ir.types import SCALARS, Type
from pykern.ops.op import Op
from pykern.ops.plan import Value

MAGIC = b"PK\x03\x04"
FORMAT, VERSION = "pykern-model", 1
_GRAPH, _ARRAYS = "model.json", "arrays.bin"
_ALIGNMENT = 64
_DTYPES = {scalar.name: scalar.dtype for scalar in SCALARS}


def encode(network: Network) -> bytes:
    writer = _Writer()
    document = json.dumps(writer.document(network.pruned()), allow_nan=False, separators=(",", ":"))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_GRAPH), document)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), writer.arrays)
    return file.getvalue()


def decode(data: bytes) -> Network:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            document, arrays = json.loads(_member(archive, _GRAPH)), _member(archive, _ARRAYS)
    except (zipfile.BadZipFile, EOFError, OverflowError, RuntimeError, ValueError) as error:
        raise ModelError(f"the file is truncated or corrupt: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError("the file is a ZIP archive, but not a pykern model")
    if document.get("version") != VERSION:
        raise ModelError(
            f"the file has format version {document.get('version')!r}, and this pykern reads {VERSION}",
            "Upgrade pykern.",
        )
    try:
        return _Reader(arrays).network(document)
    except ModelError:
        raise
    except (
        Error,
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelError(f"the graph in the file is malformed: {type(error).__name__}: {error}") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise ModelError(f"the file is a ZIP archive without {name}, so not a pykern model")
    # Nothing is inflated, so nothing read is larger than the file.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ModelError(f"{name} is compressed, which the format does not allow")
    return archive.read(name)


class _Writer:
    def __init__(self) -> None:
        self.arrays = bytearray()
        self._numbers: dict[Value, int] = {}
        self._offsets: dict[int, int] = {}

    def document(self, network: Network) -> dict[str, Any]:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "inputs": [self._port(*pair) for pair in network.inputs],
            "constants": [
                {"value": self._number(value), "array": self._array(data)}
                for value, data in network.constants.items()
            ],
            "variables": [
                {"value": self._number(value), "array": self._array(data), "update": self._number(update)}
                for value, (data, update) in network.variables.items()
            ],
            "nodes": [self._node(node) for node in _saveable(network.nodes)],
            "outputs": [self._port(*pair) for pair in network.outputs],
            "tuning": network.choices,
        }
        described = (value.descriptor for value in self._numbers)
        return document | {"values": [{"shape": item.shape, "dtype": item.dtype.name} for item in described]}

    def _number(self, value: Value) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _port(self, port: Port, value: Value) -> dict[str, Any]:
        return port._asdict() | {"dtype": port.dtype.name, "value": self._number(value)}

    def _node(self, node: OpNode | Call) -> dict[str, Any]:
        head = {"op": node.op.name} if isinstance(node, OpNode) else {"custom": node.name}
        arguments = {name: self._item(item) for name, item in node.arguments.items()}
        return head | {"arguments": arguments, "outputs": [self._number(value) for value in node.outputs]}

    def _item(self, item: Any) -> Any:
        match item:
            case np.generic():
                return self._item(item.item())
            case float() if not math.isfinite(item):
                return {"float": repr(item)}
            case None | bool() | int() | float() | str():
                return item
            case tuple() | list() | range():
                return [self._item(part) for part in item]
            case dict() if all(isinstance(name, str) for name in item):
                return {"map": {name: self._item(part) for name, part in item.items()}}
            case Value():
                return {"value": self._number(item)}
            case np.ndarray() if item.dtype.name in _DTYPES:
                return {"array": self._array(item)}
            case bytes():
                return {"bytes": item.hex()}
            case np.dtype() | Type() | type() if np.dtype(item).name in _DTYPES:
                return {"dtype": np.dtype(item).name}
        raise ModelError(
            f"the attribute {item!r} cannot be saved", "Use numbers, strings, tuples and arrays."
        )

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if id(array) not in self._offsets:
            self.arrays += bytes(-len(self.arrays) % _ALIGNMENT)
            self._offsets[id(array)] = len(self.arrays)
            self.arrays += array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return {"dtype": array.dtype.name, "shape": array.shape, "offset": self._offsets[id(array)]}


def _saveable(nodes: tuple[Node, ...]) -> list[OpNode | Call]:
    kernels = [node.kernel.__name__ for node in nodes if isinstance(node, Launch)]
    if kernels:
        raise ModelError(
            f"a saved model holds no code, and this graph launches {', '.join(dict.fromkeys(kernels))}",
            "Launch it in a function given to pk.register_op, and add that with graph.call(name, ...).",
        )
    return [node for node in nodes if isinstance(node, OpNode | Call)]


class _Reader:
    """Builds the graph again through `Graph`, so that a file can do nothing that a user could not."""

    def __init__(self, arrays: bytes) -> None:
        self._arrays = arrays
        self._elements = 0
        self._graph = Graph()
        self._declared: list[dict[str, Any]] = []
        self._values: dict[int, GraphValue] = {}

    def network(self, document: dict[str, Any]) -> Network:
        graph, self._declared = self._graph, document["values"]
        limits.check_count("tensors", len(self._declared), limits.TENSORS)
        limits.check_count("ops", len(document["nodes"]), limits.NODES)
        for number, declared in enumerate(self._declared):
            limits.check_shape(f"value {number}", declared["shape"])
        _check_known(document["nodes"])
        for port in document["inputs"]:
            declared = self._declared[port["value"]]
            self._define(port["value"], graph.input(declared["shape"], _DTYPES[declared["dtype"]]))
        for entry in document["constants"]:
            self._define(entry["value"], graph.constant(self._array(entry["array"])))
        for entry in document["variables"]:
            self._define(entry["value"], graph.variable(self._array(entry["array"])))
        for node in document["nodes"]:
            results = self._apply(node)
            results = results if isinstance(results, tuple) else (results,)
            if len(results) != len(node["outputs"]):
                raise ModelError(f"{_name(node)} gives {len(results)} outputs, not {len(node['outputs'])}")
            for number, result in zip(node["outputs"], results):
                self._define(number, result)
        network = graph._network(
            [self._port(port) for port in document["inputs"]],
            [self._port(port) for port in document["outputs"]],
            {device: dict(layers) for device, layers in document["tuning"].items()},
        )
        for entry in document["variables"]:
            variable, update = self._values[entry["value"]], self._values[entry["update"]]
            graph._check_assignable(variable, update)
            old = network.variables[variable._value]
            network.variables[variable._value] = old._replace(update=update._value)
        return network

    def _define(self, number: int, value: GraphValue) -> None:
        declared = self._declared[number]
        if number in self._values:
            raise ModelError(f"value {number} is set twice")
        if (value.shape, value.dtype.name) != (tuple(declared["shape"]), declared["dtype"]):
            raise ModelError(
                f"value {number} was saved as {declared['dtype']} {tuple(declared['shape'])}, "
                f"and now comes out as {value.dtype} {value.shape}"
            )
        self._values[number] = value

    def _port(self, entry: dict[str, Any]) -> tuple[Port, GraphValue]:
        value, shape = self._values[entry["value"]], tuple(map(operator.index, entry["shape"]))
        limits.check_shape(f"port {entry['name']!r}", shape)
        if len(shape) > 5 or math.prod(shape) != math.prod(value.shape) or entry["dtype"] != value.dtype.name:
            raise ModelError(f"{entry['name']!r} is {entry['dtype']} {shape}, and its value is {value}")
        scale = None if entry["scale"] is None else float(entry["scale"])
        return Port(str(entry["name"]), shape, value.dtype, scale, int(entry["zero_point"])), value

    def _apply(self, node: dict[str, Any]) -> Any:
        arguments = {name: self._item(item) for name, item in node["arguments"].items()}
        if "custom" in node:
            return self._graph.call(node["custom"], *arguments["inputs"], **arguments["options"])
        op = getattr(ops, node["op"])
        if unknown := arguments.keys() - op.__signature__.parameters.keys():
            raise ModelError(f"{op.name} has no argument {', '.join(sorted(unknown))}", "Upgrade pykern.")
        call = bind(op, arguments)
        return self._graph._record(op, call.args, call.kwargs, is_loaded=True)

    def _item(self, item: Any) -> Any:
        match item:
            case list():
                return tuple(map(self._item, item))
            case {"float": text}:
                return float(text)
            case {"map": entries}:
                return {name: self._item(part) for name, part in entries.items()}
            case {"value": number}:
                return self._values[number]
            case {"array": array}:
                return self._array(array)
            case {"bytes": text}:
                return bytes.fromhex(text)
            case {"dtype": name}:
                return _DTYPES[name]
            case dict():
                raise ModelError(f"the attribute {item} is of an unknown kind", "Upgrade pykern.")
        return item

    def _array(self, entry: dict[str, Any]) -> np.ndarray:
        limits.check_shape("an array", entry["shape"])
        count, dtype = math.prod(entry["shape"]), _DTYPES[entry["dtype"]].newbyteorder("<")
        self._elements += count
        limits.check_count("elements of constants", self._elements, limits.CONSTANT_ELEMENTS)
        return np.frombuffer(self._arrays, dtype, count, entry["offset"]).reshape(entry["shape"])


def _name(node: dict[str, Any]) -> str:
    return node["custom"] if "custom" in node else node["op"]


def _check_known(nodes: list[dict[str, Any]]) -> None:
    def is_known(node: dict[str, Any]) -> bool:
        if "custom" in node:
            return node["custom"] in registry.REGISTERED
        return isinstance(getattr(ops, node["op"], None), Op)

    if unknown := dict.fromkeys(_name(node) for node in nodes if not is_known(node)):
        raise ModelError(f"unsupported ops: {', '.join(map(str, unknown))}", registry.REMEDY)
