"""Writes a network in the saved format of docs/format.md: a ZIP file holding a JSON graph and its arrays.

A model saves itself, so this half of the format is here. `pykern.formats.saved` reads it.
"""

from __future__ import annotations

import io
import json
import math
import os
import reprlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from pykern.compiler.cache import write_atomically
from pykern.errors import ModelError
from pykern.graph.network import Call, Launch, Network, Node, OpNode, Port, Variable
from pykern.ir.types import SCALARS, Type
from pykern.ops.plan import Value

FORMAT = "pykern-model"
GRAPH, ARRAYS = "model.json", "arrays.bin"
_ALIGNMENT = 64
TYPES = {scalar.name: scalar for scalar in SCALARS}


def file_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ModelError(f"expected the path of a file, not {reprlib.repr(path)}")
    return Path(os.fsdecode(path))


def save(network: Network, path: Any) -> None:
    try:
        write_atomically(file_path(path), encode(network))
    except OSError as error:
        raise ModelError(f"cannot write {path}: {error.strerror}") from error


def encode(network: Network) -> bytes:
    writer = _Writer()
    document = json.dumps(writer.document(network.pruned()), allow_nan=False, separators=(",", ":"))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal models give equal files.
        archive.writestr(zipfile.ZipInfo(GRAPH), document)
        archive.writestr(zipfile.ZipInfo(ARRAYS), writer.arrays)
    return file.getvalue()


class _Writer:
    def __init__(self) -> None:
        self.arrays = bytearray()
        self._numbers: dict[Value, int] = {}
        self._offsets: dict[int, int] = {}

    def document(self, network: Network) -> dict[str, Any]:
        document = {
            "format": FORMAT,
            "version": network.version,
            "inputs": [self._port(*pair) for pair in network.inputs],
            "constants": [
                {"value": self._number(value), "array": self._array(data)}
                for value, data in network.constants.items()
            ],
            "variables": [self._variable(*pair) for pair in network.variables.items()],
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

    def _variable(self, value: Value, variable: Variable) -> dict[str, Any]:
        return {
            "value": self._number(value),
            "array": self._array(variable.initial),
            "update": self._number(variable.update),
            "current": None if variable.current is None else self._array(variable.current),
        }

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
            case np.ndarray() if item.dtype.name in TYPES:
                return {"array": self._array(item)}
            case bytes():
                return {"bytes": item.hex()}
            case np.dtype() | Type() | type() if np.dtype(item).name in TYPES:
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
