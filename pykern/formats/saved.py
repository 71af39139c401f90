"""Reads the saved format, which docs/format.md defines and `pykern.graph.saving` writes."""

from __future__ import annotations

import io
import json
import math
import operator
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from pykern import ops
from pykern.errors import Error, ModelError
from pykern.graph import limits, registry
from pykern.graph.builder import GraphValue
from pykern.graph.importing import ImportedGraph, State
from pykern.graph.network import VERSION, Network, Port
from pykern.graph.saving import ARRAYS, FORMAT, GRAPH, TYPES
from pykern.ops.op import Op

MAGIC = b"PK\x03\x04"


def decode(data: bytes) -> Network:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            document, arrays = json.loads(_member(archive, GRAPH)), _member(archive, ARRAYS)
    except (zipfile.BadZipFile, EOFError, OverflowError, RuntimeError, ValueError) as error:
        raise ModelError(f"the file is truncated or corrupt: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError("the file is a ZIP archive, but not a pykern model")
    if document.get("version") not in range(1, VERSION + 1):
        raise ModelError(
            f"the file has format version {document.get('version')!r}, and this pykern reads 1 to {VERSION}",
            "Upgrade pykern.",
        )
    try:
        return replace(_Reader(arrays).network(document), version=int(document["version"]))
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


class _Reader:
    """Builds the graph again through `Graph`, so that a file can do nothing that a user could not."""

    def __init__(self, arrays: bytes) -> None:
        self._arrays = arrays
        self._elements = 0
        self._graph = ImportedGraph()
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
            self._define(port["value"], graph.input(declared["shape"], TYPES[declared["dtype"]].dtype))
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
        return graph.network(
            [self._port(port) for port in document["inputs"]],
            [self._port(port) for port in document["outputs"]],
            [self._state(entry) for entry in document["variables"]],
            {device: dict(layers) for device, layers in document["tuning"].items()},
        )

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

    def _state(self, entry: dict[str, Any]) -> State:
        current = None if entry.get("current") is None else self._array(entry["current"]).copy()
        return State(self._values[entry["value"]], self._values[entry["update"]], current)

    def _apply(self, node: dict[str, Any]) -> Any:
        arguments = {name: self._item(item) for name, item in node["arguments"].items()}
        if "custom" in node:
            return self._graph.call(node["custom"], *arguments["inputs"], **arguments["options"])
        op = getattr(ops, node["op"])
        if unknown := arguments.keys() - op.__signature__.parameters.keys():
            raise ModelError(f"{op.name} has no argument {', '.join(sorted(unknown))}", "Upgrade pykern.")
        return self._graph.apply(op, arguments)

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
                return TYPES[name].dtype
            case dict():
                raise ModelError(f"the attribute {item} is of an unknown kind", "Upgrade pykern.")
        return item

    def _array(self, entry: dict[str, Any]) -> np.ndarray:
        limits.check_shape("an array", entry["shape"])
        count, dtype = math.prod(entry["shape"]), TYPES[entry["dtype"]].dtype.newbyteorder("<")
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
