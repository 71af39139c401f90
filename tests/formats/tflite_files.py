"""Writes small .tflite files, and runs files in LiteRT for the expected values."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
Activation = schema.ActivationFunctionType


@dataclass
class Tensor:
    index: int


class File:
    """A model under construction. NumPy arrays given as an op's inputs become constants."""

    def __init__(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape=(), dtype=np.float32, data=None, scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"tensor{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        if scale is not None:
            quantization = tensor.quantization = schema.QuantizationParametersT()
            quantization.scale, quantization.quantizedDimension = np.ravel(scale).tolist(), axis
            quantization.zeroPoint = [zero_point] * np.size(scale)
        self.graph.tensors.append(tensor)
        return Tensor(len(self.graph.tensors) - 1)

    def input(self, shape, dtype=np.float32, **quantization):
        tensor = self.tensor(shape, dtype, **quantization)
        self.graph.inputs.append(tensor.index)
        return tensor

    def constant(self, data, **quantization):
        return self.tensor(data.shape, data.dtype, data, **quantization)

    def op(self, name, *inputs, options=None, out=np.float32, custom=None):
        """`options` is (table name, fields). `out` is a dtype or a tensor, or a list of them."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator = schema.OperatorT()
        if custom is not None:
            code.customCode, operator.customOptions = name, list(custom)
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        if options:
            table, fields = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
            assert vars(operator.builtinOptions).keys() >= fields.keys()
            vars(operator.builtinOptions).update(fields)
        listed = out if isinstance(out, list) else [out]
        outputs = [item if isinstance(item, Tensor) else self.tensor((), item) for item in listed]
        operator.inputs = [self._index(item) for item in inputs]
        operator.outputs = [tensor.index for tensor in outputs]
        self.graph.operators.append(operator)
        return outputs if isinstance(out, list) else outputs[0]

    def _index(self, item):
        return -1 if item is None else (item if isinstance(item, Tensor) else self.constant(item)).index

    def write(self, path, *outputs):
        self.graph.outputs = [tensor.index for tensor in outputs]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def litert(path, *inputs, reference=True):
    """The outputs of LiteRT's reference kernels, or else of its usual ones."""
    resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def relative_error(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)
