"""The TensorFlow Lite GPU delegate's own test numbers, at its own tolerances."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import pykern as pk

PATH = Path(__file__).parents[3] / "shared" / "cases" / "op-vectors.json"
# In CI a missing file is an error.
VECTORS = json.loads(PATH.read_text()) if PATH.exists() or os.environ.get("CI") else []
DTYPES = {"f32": np.float32, "i32": np.int32, "u32": np.uint32, "bool": bool}

pytestmark = pytest.mark.skipif(not VECTORS, reason=f"the delegate's vectors are not at {PATH}")


def to_array(record):
    if not isinstance(record, dict):
        return record
    shape = record.get("shape_bhwc") or record["shape_ohwi"]
    return np.array(record["values"], DTYPES[record.get("dtype", "f32")]).reshape(shape)


def apply(name, inputs, attributes):
    """Calls the op that a vector names, translating the delegate's attributes."""
    x, ops, given = inputs[0], pk.ops, {key: to_array(value) for key, value in attributes.items()}
    axis = "bhwc".index(given.get("axis", "c"))
    padding = list(zip(given.get("pad_before", ()), given.get("pad_after", ())))
    window = {"stride": given.get("strides"), "padding": padding}
    weights, bias = given.get("weights"), np.array(given.get("bias", ()), np.float32)
    match name:
        case "conv2d":
            return ops.conv2d(x, weights, bias, dilation=given["dilations"], groups=given["groups"], **window)
        case "depthwise_conv2d":
            return ops.depthwise_conv2d(x, weights, bias, dilation=given["dilations"], **window)
        case "transposed_conv2d":
            return ops.transposed_conv2d(x, weights, bias, **window)
        case "fully_connected":
            return ops.fully_connected(x, weights[:, 0, 0], bias)
        case "fully_connected_int8":
            quantization = {"scale": given["scale"], "zero_point": given["zero_point"]}
            return ops.fully_connected(x, weights[:, 0, 0].astype(np.int8), bias, **quantization)
        case "avg_pool2d":
            return ops.avg_pool2d(x, given["kernel"], **window)
        case "max_pool2d":
            return ops.max_pool2d(x, given["kernel"], return_indices=given["output_indices"], **window)
        case "max_unpool2d":
            return ops.max_unpool2d(*inputs, given["kernel"], **window)
        case "add_n":
            return ops.add_n(inputs)
        case "relu":
            # The delegate ignores its lower bound when there is an alpha.
            return ops.relu(
                x, alpha=given["alpha"], min=0 if given["alpha"] else given["min"], max=given["max"]
            )
        case "prelu":
            return ops.prelu(x, given["alpha"])
        case "quantize_and_dequantize":
            return ops.quantize_and_dequantize(x, given["min"], given["max"], given["scale"])
        case "concat":
            return ops.concat(inputs, axis)
        case "split":
            return ops.split(x, given["sizes"], axis)
        case "pad":
            return ops.pad(x, list(zip(given["before"], given["after"])), given["mode"], given["value"])
        case "reshape":
            return ops.reshape(x, given["new_shape"])
        case "tile":
            return ops.tile(x, np.floor_divide(given["new_shape"], x.shape))
        case "resize":
            return ops.resize(x, given.pop("new_hw"), **given)
        case "strided_slice" | "space_to_depth":
            return getattr(ops, name)(x, **given)
        case "transpose":
            return ops.transpose(x, given["perm"])
    if "axes" in given:
        # The delegate's totals keep their type.
        options = (
            {"dtype": x.dtype} if name in ("reduce_sum", "reduce_product") and x.dtype.kind == "u" else {}
        )
        return getattr(ops, name)(x, ["bhwc".index(letter) for letter in given["axes"]], **options)
    if "constant" in given:
        inputs = [given["constant"], x] if given["constant_first"] else [x, given["constant"]]
    y = getattr(ops, name)(*inputs)
    if "broadcast_to" in given and y.shape != tuple(given["broadcast_to"]):
        return ops.tile(y, np.floor_divide(given["broadcast_to"], y.shape))
    return y


def check(vector, device, precision, storage="buffer"):
    tolerance = vector["tolerance"]["f32" if precision == "f32" else "f16"]
    inputs = []
    for record in vector["inputs"]:
        options = {"precision": precision, "storage": storage} if record["dtype"] == "f32" else {}
        inputs.append(pk.tensor(to_array(record), device=device, **options))
    outputs = apply(vector["op"], inputs, vector["attrs"])
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    for output, record in zip(outputs, vector["expected"], strict=True):
        actual, expected = output.numpy(), to_array(record)
        assert actual.shape == expected.shape
        assert actual.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance)


def cases(precision):
    chosen = [vector for vector in VECTORS if vector["tolerance"][precision] is not None]
    return pytest.mark.parametrize("vector", chosen, ids=[vector["name"] for vector in chosen])


def test_every_vector_is_there():
    assert len(VECTORS) == 147


@cases("f32")
def test_f32(vector, device):
    check(vector, device, "f32")


@cases("f16")
@pytest.mark.parametrize("half", ["f32_f16", pytest.param("f16", marks=pytest.mark.sweep)])
def test_half_on_textures(vector, half):
    check(vector, "interpret", half, "texture_2d")
