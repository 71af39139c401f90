"""Reads a `.tflite` file into plain records, checking every count, index and size that it declares."""

from __future__ import annotations

import math
import re
import struct
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite

from pykern.errors import ModelError
from pykern.formats.tflite.sparse import Level, Sparsity
from pykern.graph import limits
from pykern.ir.types import SCALARS

_LONGEST_SHAPE = 8
_LONGEST_NAME = 256
# Places in their tables' lists of fields: Model.operator_codes, and OperatorCode.builtin_code.
_OPERATOR_CODES, _BUILTIN_CODE = 6, 10
_NUMERIC = {scalar.name for scalar in SCALARS if not scalar.is_encoded}

# What the generated accessors raise when an offset or a length points outside the file.
_OUT_OF_BOUNDS = (struct.error, IndexError, OverflowError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    shape: tuple[int, ...]
    # The schema's name for the element type, in lower case.
    type: str
    # A constant's elements as they are stored: flat, and only those present if it is sparse.
    stored: np.ndarray | None
    sparsity: Sparsity | None
    # Empty unless it is quantised; else one value, or one for each index along `quantized_axis`.
    scale: np.ndarray
    zero_point: np.ndarray
    quantized_axis: int

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in _NUMERIC:
            raise ModelError(f"tensor {self.name!r} holds {self.type}, which is not supported")
        return np.dtype(self.type)

    @property
    def is_quantized(self) -> bool:
        return bool(self.scale.any())

    def real_values(self) -> np.ndarray:
        """A constant, dense and dequantised, with floats as float32."""
        assert self.stored is not None
        is_float = self.dtype.kind == "f"
        dense = self.sparsity.densify(self.stored, self.shape) if self.sparsity else self.stored
        dense = dense.reshape(self.shape)
        if not self.is_quantized:
            return dense.astype(np.float32, copy=False) if is_float else dense
        spread = [self.scale.size if axis == self.quantized_axis else 1 for axis in range(dense.ndim)]
        zero_point = np.broadcast_to(self.zero_point, self.scale.shape).astype(np.float32)
        return np.asarray(
            (dense.astype(np.float32) - zero_point.reshape(spread)) * self.scale.reshape(spread)
        )


@dataclass(frozen=True, eq=False)
class Operator:
    # A builtin's name in the schema, or a custom op's own.
    name: str
    is_custom: bool
    # None marks an optional input that is left out.
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    # A builtin's options, by their names in the schema.
    options: dict[str, Any]
    custom_options: bytes


@dataclass(frozen=True)
class ModelFile:
    """The main subgraph."""

    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[Operator, ...]


def read(data: bytes) -> ModelFile:
    try:
        return _read_model(tflite.Model.GetRootAs(data), data)
    except _OUT_OF_BOUNDS:
        raise ModelError("the file is truncated or corrupt: it points outside itself") from None


def _read_model(model: Any, data: bytes) -> ModelFile:
    if model.Version() != 3:
        raise ModelError(f"the file has schema version {model.Version()}, and only 3 is known")
    if not model.SubgraphsLength():
        raise ModelError("the file holds no graph")
    graph = model.Subgraphs(0)
    tensors, elements = [], 0
    for index in range(limits.check_count("tensors", graph.TensorsLength(), limits.TENSORS)):
        tensors.append(tensor := _read_tensor(graph.Tensors(index), model, data))
        # Tensors may share their data, so the file's length does not bound this.
        elements += tensor.scale.size + (
            0 if tensor.stored is None else max(math.prod(tensor.shape), tensor.stored.size)
        )
        limits.check_count("elements of constants", elements, limits.CONSTANT_ELEMENTS)
    operators = tuple(
        _read_operator(graph.Operators(index), model, tensors, data)
        for index in range(limits.check_count("ops", graph.OperatorsLength(), limits.NODES))
    )
    return ModelFile(_pick(tensors, graph, "Inputs"), _pick(tensors, graph, "Outputs"), operators)


def _read_tensor(tensor: Any, model: Any, data: bytes) -> FileTensor:
    name = _text(tensor.Name())
    limits.check_count(f"axes of tensor {name!r}", tensor.ShapeLength(), _LONGEST_SHAPE)
    shape = tuple(_vector(tensor, "Shape").tolist())
    limits.check_shape(f"tensor {name!r}", shape)
    type = _enum_names(tflite.TensorType).get(tensor.Type(), f"type {tensor.Type()}").lower()
    sparsity = _read_sparsity(tensor.Sparsity())
    raw = _buffer(model, tensor.Buffer(), data)
    stored = None
    if raw.size and type not in _NUMERIC:
        stored = raw
    elif raw.size:
        width = np.dtype(type).itemsize
        if raw.size % width or (not sparsity and raw.size != width * math.prod(shape)):
            raise ModelError(f"tensor {name!r} is {type} of shape {shape}, but its data is {raw.size} bytes")
        stored = raw != 0 if type == "bool" else raw.view(type)
    return FileTensor(name, shape, type, stored, sparsity, *_read_quantization(tensor, name, shape, type))


def _read_quantization(
    tensor: Any, name: str, shape: tuple[int, ...], type: str
) -> tuple[np.ndarray, np.ndarray, int]:
    quantization = tensor.Quantization() if "int" in type else None
    if quantization and quantization.DetailsType():
        raise ModelError(f"tensor {name!r} is quantised in blocks or in a custom way, which is not supported")
    if not quantization or not quantization.ScaleLength():
        return np.empty(0), np.empty(0), 0
    scale, zero_point = _vector(quantization, "Scale"), _vector(quantization, "ZeroPoint")
    # Converters leave a depthwise bias with the axis of its weights.
    axis = quantization.QuantizedDimension() if len(shape) > 1 else 0
    per_axis = 0 <= axis < len(shape) and shape[axis] == scale.size
    if not (scale.size == 1 or per_axis) or zero_point.size not in (0, 1, scale.size):
        raise ModelError(
            f"tensor {name!r} of shape {shape} has {scale.size} scales and {zero_point.size} zero points"
        )
    if not (np.isfinite(scale) & (scale >= 0)).all():
        raise ModelError(f"tensor {name!r} has a scale that is negative or not finite")
    return scale, zero_point if zero_point.size else np.zeros(1, np.int64), axis


def _read_sparsity(sparsity: Any) -> Sparsity | None:
    if sparsity is None:
        return None
    levels = []
    for index in range(limits.check_count("sparse axes", sparsity.DimMetadataLength(), 2 * _LONGEST_SHAPE)):
        level = sparsity.DimMetadata(index)
        if level.Format() == tflite.DimensionType.DENSE:
            levels.append(Level(level.DenseSize()))
        else:
            segments = _index_vector(level.ArraySegmentsType(), level.ArraySegments())
            levels.append(Level(0, segments, _index_vector(level.ArrayIndicesType(), level.ArrayIndices())))
    return Sparsity(_vector(sparsity, "TraversalOrder"), _vector(sparsity, "BlockMap"), tuple(levels))


def _index_vector(code: int, table: Any) -> np.ndarray:
    vector = _union(tflite.SparseIndexVector, code, table)
    if vector is None:
        raise ModelError("a sparse tensor lacks its indices")
    return _vector(vector, "Values")


def _buffer(model: Any, index: int, data: bytes) -> np.ndarray:
    if index == 0:
        return np.empty(0, np.uint8)
    buffer = model.Buffers(_checked_index("buffer", index, model.BuffersLength()))
    # A large model keeps its data after the flatbuffer.
    if buffer.Offset() > 1:
        return np.frombuffer(data, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer, "Data")


def _read_operator(operator: Any, model: Any, tensors: list[FileTensor], data: bytes) -> Operator:
    index = _checked_index("op code", operator.OpcodeIndex(), model.OperatorCodesLength())
    code = model.OperatorCodes(index)
    # Old converters set only the first field, and others may set only the second.
    number = max(code.DeprecatedBuiltinCode(), _builtin_code(data, index))
    name = _enum_names(tflite.BuiltinOperator).get(number, f"builtin {number}")
    is_custom = name == "CUSTOM"
    options = _union(tflite.BuiltinOptions, operator.BuiltinOptionsType(), operator.BuiltinOptions())
    custom_options = _vector(operator, "CustomOptions")
    limits.check_count("bytes of custom options", custom_options.size, limits.OPTION_BYTES)
    return Operator(
        _text(code.CustomCode()) if is_custom else name,
        is_custom,
        _pick(tensors, operator, "Inputs", optional=True),
        _pick(tensors, operator, "Outputs"),
        {} if options is None else _read_options(options),
        custom_options.tobytes(),
    )


def _builtin_code(data: bytes, index: int) -> int:
    """The field itself: below 127, the `tflite` package's accessor gives the deprecated one instead."""
    model = flatbuffers.Table(data, struct.unpack_from("<I", data)[0])
    code = flatbuffers.Table(data, model.Indirect(model.Vector(model.Offset(_OPERATOR_CODES)) + 4 * index))
    return code.GetSlot(_BUILTIN_CODE, 0, flatbuffers.number_types.Int32Flags)


def _read_options(options: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field, name in _fields(options.__class__):
        if hasattr(options, f"{field}AsNumpy"):
            vector = _vector(options, field)
            limits.check_count(f"entries of {name}", vector.size, limits.OPERANDS)
            found[name] = tuple(vector.tolist())
        else:
            found[name] = getattr(options, field)()
    for name, enum in (
        ("padding", tflite.Padding),
        ("fused_activation_function", tflite.ActivationFunctionType),
    ):
        if name in found:
            found[name] = _enum_names(enum).get(found[name], str(found[name]))
    return found


@cache
def _fields(table: type) -> list[tuple[str, str]]:
    """The accessor and the schema's name for each field of a generated class."""
    prefix = f"{table.__name__}Add"
    fields = [
        name.removeprefix(prefix) for name in vars(sys.modules[table.__module__]) if name.startswith(prefix)
    ]
    return [(field, re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()) for field in fields]


@cache
def _enum_names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


def _union(enum: type, code: int, table: Any) -> Any:
    member = getattr(tflite, _enum_names(enum).get(code, "NONE"), None)
    if member is None or table is None:
        return None
    found = member()
    found.Init(table.Bytes, table.Pos)
    return found


def _pick(tensors: list[FileTensor], table: Any, field: str, optional: bool = False) -> tuple[Any, ...]:
    indices = _vector(table, field)
    limits.check_count(field.lower(), indices.size, limits.OPERANDS)
    return tuple(
        None if optional and index == -1 else tensors[_checked_index("tensor", index, len(tensors))]
        for index in indices.tolist()
    )


def _checked_index(what: str, index: int, count: int) -> int:
    if not 0 <= index < count:
        raise ModelError(f"the file is corrupt: it refers to {what} {index}, and has {count}")
    return index


def _vector(table: Any, field: str) -> np.ndarray:
    # The accessor gives 0 for a vector that is absent.
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.empty(0, np.uint8)


def _text(raw: bytes | None) -> str:
    return (raw or b"")[:_LONGEST_NAME].decode(errors="replace")
