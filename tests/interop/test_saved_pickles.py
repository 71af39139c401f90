"""What version 0.1.0 pickled still loads, and works."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import pykern as pk
from pykern.ops.softmax import softmax_by_item

FOLDER = Path(__file__).with_name("version_0_1_0")
DATA = np.arange(30.0).reshape(2, 3, 5)
FILLED = [i**2 + 10 + 5 + i for i in range(4)]

holds_bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")


def loaded(name, file="portable"):
    return pickle.loads(pickle.loads((FOLDER / f"{file}.pickle").read_bytes())[name])


def test_what_travelled_by_name():
    assert loaded("kernel") is loaded("tuned").kernel is softmax_by_item
    assert loaded("op") is pk.ops.add and loaded("device") is pk.device("cpu")
    types = [pk.bool_, pk.uint8, pk.float16, pk.int2, pk.half4, pk.flt, pk.accum4, pk.Precision.F16]
    assert list(map(id, loaded("types"))) == list(map(id, types))


def test_tensors_and_arrays():
    tensor, array = loaded("tensor"), loaded("array")
    assert (tensor.precision, tensor.storage, tensor.device.name) == ("f16", "texture_2d", "cpu")
    assert (array.space, array.device.name) == ("constant", "interpret")
    assert tensor.numpy().tolist() == array.numpy().tolist() == DATA.tolist()


def test_plain_data():
    descriptor = pk.TensorDescriptor((1, 2, 3, 5), "f32_f16", storage="dense")
    assert loaded("descriptor") == descriptor and loaded("descriptor").nbytes == 60
    assert loaded("listing").language == "opencl" and "a[0] = 1;" in loaded("listing")
    assert type(loaded("error")) is pk.LaunchError and str(loaded("error")) == "cause\nremedy"
    assert "void" in softmax_by_item.source("opencl", descriptor, descriptor, device=loaded("description"))


def test_a_model():
    assert loaded("model").run(DATA.astype(np.float32))[0].tolist() == np.maximum(DATA - 4, 0).tolist()


@holds_bytecode
@pytest.mark.parametrize("name", ["kernel", "tuned"])
def test_a_kernel_that_travelled_by_value(name):
    kernel, out = loaded(name, "by_value"), np.zeros(4, np.int32)
    pickle.loads(pickle.dumps(kernel))[4](out, device="cpu")
    assert out.tolist() == FILLED
    with pytest.raises(pk.LaunchError, match="'out' takes a NumPy array"):
        kernel[4](1.0, device="cpu")


@holds_bytecode
def test_what_holds_such_a_kernel():
    loaded("task", "by_value")(out := np.zeros(4, np.int32))
    assert out.tolist() == FILLED
    loaded("method", "by_value")[1](out, device="cpu")
    assert out[0] == 7
    assert loaded("model", "by_value").run(np.ones((1, 1, 4), np.float32))[0].tolist() == [[[2] * 4]]
