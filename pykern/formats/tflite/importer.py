"""Turns a `.tflite` file into a graph.

Shapes are worked out from the inputs, as LiteRT does. A quantised tensor becomes the real values that it
stands for, rounded to its steps after each op; only the inputs and outputs keep their integer types.
"""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from pykern import ops
from pykern.errors import LaunchError, ModelError
from pykern.formats.tflite import builtins, reader
from pykern.formats.tflite.operand import Operand, bhwc
from pykern.formats.tflite.reader import FileTensor, Operator
from pykern.graph import limits, registry
from pykern.graph.builder import GraphValue
from pykern.graph.importing import ImportedGraph
from pykern.graph.network import Network, Port

# Faults in ops that we do support. The names of those that we do not are all given.
_LISTED = 30

# Each layer's weights are its second input. This has the place of what they apply to.
_LAYER_INPUTS = {
    "BATCH_MATMUL": 0,
    "CONV_2D": 0,
    "DEPTHWISE_CONV_2D": 0,
    "FULLY_CONNECTED": 0,
    "TRANSPOSE_CONV": 2,
}

_signature = cache(inspect.signature)


def decode(data: bytes) -> Network:
    file, importer = reader.read(data), _Importer()
    missing = Counter(operator.name for operator in file.operators if not _is_known(operator))
    faults: list[str] = []
    inputs = []
    for tensor in file.inputs:
        try:
            inputs.append(importer.input(tensor))
        except (LaunchError, ModelError) as error:
            faults.append(f"input {tensor.name!r}: {error}")
            importer.failed.add(tensor)
    for number, operator in enumerate(file.operators):
        try:
            if _is_known(operator) and importer.failed.isdisjoint(operator.inputs):
                importer.add(operator)
                continue
        except (LaunchError, ModelError) as error:
            faults.append(f"{operator.name} (op {number}): {error}")
        importer.failed.update(operator.outputs)
    if missing:
        names = (name if count == 1 else f"{name} ({count} times)" for name, count in missing.items())
        faults.insert(0, f"unsupported ops: {', '.join(names)}")
    if faults:
        more = [f"and {len(faults) - _LISTED} more"] * (len(faults) > _LISTED)
        raise ModelError("\n".join(faults[:_LISTED] + more), registry.REMEDY)
    if not file.outputs:
        raise ModelError("the model has no outputs")
    return importer.graph.network(inputs, [importer.output(tensor) for tensor in file.outputs])


def _is_known(operator: Operator) -> bool:
    return operator.name in registry.REGISTERED or operator.name in _table(operator)


def _table(operator: Operator) -> dict[str, Callable[..., Any]]:
    return builtins.CUSTOM if operator.is_custom else builtins.BUILTINS


def _operands(operator: Operator) -> list[FileTensor | None]:
    """LiteRT reads the 8-bit weights of a float layer as signed, whatever their type, and with no zero point."""
    tensors = list(operator.inputs)
    place = _LAYER_INPUTS.get(operator.name)
    if place is not None and len(tensors) > max(place, 1):
        x, weights = tensors[place], tensors[1]
        if (
            x
            and weights
            and x.type == "float32"
            and weights.type in ("int8", "uint8")
            and weights.stored is not None
        ):
            signed = weights.stored.view(np.int8)
            tensors[1] = replace(weights, type="int8", stored=signed, zero_point=np.zeros(1, np.int64))
    return tensors


class _Importer:
    def __init__(self) -> None:
        self.graph = ImportedGraph()
        # The inputs, and the outputs of ops, that could not be added.
        self.failed: set[FileTensor | None] = set()
        self._operands: dict[FileTensor, Operand] = {}
        # The integers of those quantised tensors that came as integers.
        self._integers: dict[FileTensor, Operand] = {}
        self._copied = 0

    def input(self, tensor: FileTensor) -> tuple[Port, GraphValue]:
        port = _port(tensor, tensor.shape)
        raw = self.graph.input(bhwc(tensor.shape), port.dtype)
        value = ops.cast(raw, np.float32) if port.dtype == np.float16 else raw
        self._set_stored(tensor, Operand(self.graph, value, len(tensor.shape)))
        return port, raw

    def output(self, tensor: FileTensor) -> tuple[Port, GraphValue]:
        operand = self._as_stored(tensor)
        port, value = _port(tensor, operand.shape), operand.value
        return port, value if value.dtype == port.dtype else ops.cast(value, port.dtype)

    def add(self, operator: Operator) -> None:
        if not operator.outputs:
            raise ModelError("it has no outputs")
        # A cast pays no heed to scales.
        is_cast = operator.name == "CAST" and operator.name not in registry.REGISTERED
        read = self._as_stored if is_cast else self._operand
        inputs = [None if tensor is None else read(tensor) for tensor in _operands(operator)]
        if operator.name not in ("DENSIFY", "DEQUANTIZE"):
            # Each op gets a copy of its own, however many share a constant in the file.
            self._copied += sum(
                item.content.size for item in inputs if item and isinstance(item.content, np.ndarray)
            )
            limits.check_count("elements of weights", self._copied, limits.CONSTANT_ELEMENTS)
        options = dict(operator.options)
        activation = options.pop("fused_activation_function", "NONE")
        if activation != "NONE" and activation not in builtins.ACTIVATIONS:
            raise ModelError(f"the fused activation {activation} is not supported")
        apply = self._registered if operator.name in registry.REGISTERED else self._builtin
        results = apply(operator, inputs, options)
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, and the file expects {len(operator.outputs)}")
        for tensor, result in zip(operator.outputs, results):
            if activation != "NONE":
                result = result.result(builtins.ACTIVATIONS[activation](result.value))
            if is_cast and tensor.is_quantized:
                self._set_stored(tensor, result)
            else:
                self._operands[tensor] = _as_declared(result, tensor, operator)

    def _set_stored(self, tensor: FileTensor, stored: Operand) -> None:
        if tensor.is_quantized:
            scale, zero_point = _quantization(tensor)
            self._integers[tensor] = stored
            stored = stored.result(ops.mul(ops.sub(ops.cast(stored.value, np.float32), zero_point), scale))
        self._operands[tensor] = stored

    def _as_stored(self, tensor: FileTensor) -> Operand:
        """A quantised tensor's integers, in place of the real values that they stand for."""
        operand = self._operand(tensor)
        if tensor in self._integers or not tensor.is_quantized:
            return self._integers.get(tensor, operand)
        if tensor.stored is not None:
            return operand.result(replace(tensor, scale=np.empty(0)).real_values())
        scale, zero_point = _quantization(tensor)
        steps = ops.floor(ops.add(ops.div(operand.value, scale), zero_point + 0.5))
        return operand.result(ops.cast(steps, tensor.dtype))

    def _operand(self, tensor: FileTensor) -> Operand:
        if tensor not in self._operands:
            if tensor.stored is not None:
                data = tensor.real_values()
            elif 0 in tensor.shape:
                data = np.empty(tensor.shape, np.float32 if tensor.is_quantized else tensor.dtype)
            else:
                raise ModelError(f"tensor {tensor.name!r} is used before anything sets it")
            self._operands[tensor] = Operand(self.graph, data, data.ndim)
        return self._operands[tensor]

    def _builtin(
        self, operator: Operator, inputs: list[Operand | None], options: dict[str, Any]
    ) -> list[Operand]:
        function = _table(operator)[operator.name]
        signature = _signature(function)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if None in inputs:
            raise ModelError("one of its inputs is missing")
        offered = options | {
            "options": operator.custom_options,
            "declared": operator.outputs[0],
            "output_count": len(operator.outputs),
        }
        keywords = {name: item for name, item in offered.items() if name in signature.parameters}
        try:
            signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(f"its inputs or options are wrong: {error}") from None
        results = function(*inputs, **keywords)
        return results if isinstance(results, list) else [results]

    def _registered(
        self, operator: Operator, inputs: list[Operand | None], options: dict[str, Any]
    ) -> list[Operand]:
        arguments = [operand and operand.content for operand in inputs]
        results = self.graph.call(operator.name, *arguments, **options, **_custom_options(operator))
        results = results if isinstance(results, tuple) else (results,)
        shaped = []
        for number, value in enumerate(results):
            whole = Operand(
                self.graph, value if len(value.shape) == 4 else ops.reshape(value, bhwc(value.shape)), 4
            )
            declared = operator.outputs[number].shape if number < len(operator.outputs) else whole.shape
            # A converter that does not know an op leaves its outputs without a shape.
            is_unknown = not declared and math.prod(whole.shape) != 1
            if not is_unknown and bhwc(declared) != whole.shape:
                raise ModelError(
                    f"its function gave the shape {value.shape}, and the file expects {declared}"
                )
            shaped.append(whole if is_unknown else whole.reshaped(declared))
        return shaped


def _as_declared(result: Operand, tensor: FileTensor, operator: Operator) -> Operand:
    """`result`, checked against the type that the file gives it, and rounded to its steps if it has any."""
    is_real = tensor.is_quantized or tensor.dtype.kind == "f"
    is_constant = isinstance(result.content, np.ndarray)
    if not (result.dtype.kind == "f" if is_real else is_constant or result.dtype == tensor.dtype):
        raise ModelError(f"it gives {result.dtype}, and the file expects {tensor.dtype}")
    if not tensor.is_quantized or tensor.dtype.itemsize > 2 or operator.name == "DENSIFY":
        return result
    scale, zero_point = _quantization(tensor)
    bounds = np.iinfo(tensor.dtype)
    low, high = (scale * (bound - zero_point) for bound in (bounds.min, bounds.max))
    return result.result(ops.quantize_and_dequantize(result.value, low, high, scale))


def _quantization(tensor: FileTensor) -> tuple[float, int]:
    if tensor.scale.size != 1:
        raise ModelError(f"tensor {tensor.name!r} has a scale for each channel, which only constants may")
    return float(tensor.scale[0]), int(tensor.zero_point[0])


def _port(tensor: FileTensor, shape: tuple[int, ...]) -> Port:
    if tensor.dtype.itemsize > 4:
        raise ModelError(
            f"tensor {tensor.name!r} holds {tensor.dtype}; inputs and outputs have at most 32 bits"
        )
    port = Port(tensor.name, shape, tensor.dtype)
    return Port(*port[:3], *_quantization(tensor)) if tensor.is_quantized else port


def _custom_options(operator: Operator) -> dict[str, Any]:
    """Converters store a custom op's attributes as a FlexBuffers map. Anything else is passed as bytes."""
    raw = operator.custom_options
    try:
        root = flexbuffers.GetRoot(raw)
        if root.IsMap:
            return _plain(root, iter(range(len(raw) + 1)))
    except (AssertionError, IndexError, KeyError, RecursionError, StopIteration, TypeError, ValueError):
        pass
    return {"options": raw} if raw else {}


def _plain(item: Any, allowance: Any) -> Any:
    """Entries may share or contain one another, so no more are read than the bytes could hold."""
    next(allowance)
    if item.IsMap:
        entries = item.AsMap
        return {key.AsKey: _plain(value, allowance) for key, value in zip(entries.Keys, entries.Values)}
    if item.IsVector:
        return [_plain(part, allowance) for part in item.AsVector]
    return item.Value
