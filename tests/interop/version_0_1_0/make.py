"""Wrote the pickles beside it, run in this folder with pykern 0.1.0 and Python 3.11. They never change."""

import pickle
from pathlib import Path

import cloudpickle
import numpy as np

import pykern as pk
from pykern.ops.softmax import softmax_by_item

SCRIPT = """
OFFSET, KIND, TABLE = 10, pk.int32, np.array([5, 6, 7, 8])

def shifted(value):
    return KIND(value) + OFFSET

@pk.kernel(group=2)
def fill(out: pk.Array, power: pk.Const = 2, *, scale: pk.flt = 1.0):
    i = pk.global_id(0)
    out[i] = shifted(scale * i**power) + TABLE[i]

@pk.kernel
def double(src: pk.Tensor, dst: pk.Tensor):
    dst.Write(2 * src.Read(0, 0, 0), 0, 0, 0)

class Filler:
    value = 7

    @pk.kernel
    def fill(self, out):
        out[0] = self.value

def task(out):
    fill[4](out, device="cpu")
"""

data = np.arange(30.0).reshape(2, 3, 5)
graph = pk.Graph()
portable = {
    "kernel": softmax_by_item,
    "tuned": pk.autotune(group=[(1, 1), (2, 1)])(softmax_by_item),
    "op": pk.ops.add,
    "tensor": pk.tensor(data, precision="f16", storage="texture_2d", device="cpu"),
    "array": pk.array(data, "interpret", "constant"),
    "device": pk.device("cpu"),
    "description": pk.device("interpret").description,
    "descriptor": pk.TensorDescriptor((1, 2, 3, 5), "f32_f16", storage="dense"),
    "types": [pk.bool_, pk.uint8, pk.float16, pk.int2, pk.half4, pk.flt, pk.accum4, pk.Precision.F16],
    "listing": pk.from_source("def one(a): a[0] = 1").source("opencl", np.zeros(1, np.int32)),
    "error": pk.LaunchError("cause", "remedy"),
    "model": graph.compile([pk.ops.relu(pk.ops.sub(graph.input((2, 3, 5)), 4.0))], "cpu"),
}

script = pk.from_source(SCRIPT, "fill").function.__globals__
graph = pk.Graph()
script["double"][1](graph.input((1, 1, 4)), output := graph.empty((1, 1, 4)))
by_value = {
    "kernel": script["fill"],
    "tuned": pk.autotune(power=[2])(script["fill"]),
    "method": script["Filler"]().fill,
    "task": script["task"],
    "model": graph.compile([output], "cpu"),
}
Path("portable.pickle").write_bytes(
    pickle.dumps({name: pickle.dumps(item) for name, item in portable.items()})
)
Path("by_value.pickle").write_bytes(
    pickle.dumps({name: cloudpickle.dumps(item) for name, item in by_value.items()})
)
