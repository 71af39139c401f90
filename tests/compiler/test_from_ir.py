"""A kernel that is IR and a signature, with no Python function, is a kernel like any other."""

import json
import pickle

import numpy as np
import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.compiler.from_ir import IrDefinition
from pykern.ir import build, nodes
from pykern.ir.signature import ArrayType, Signature


def scale_and_add(addend=1.0):
    """dst[i] = src[i] * factor + addend"""

    def array(name, position):
        length = nodes.Parameter(pk.int32, (), f"{name}_length", nodes.Source(position, "shape"))
        return nodes.Buffer(name, pk.float32, "global", (length,), source=nodes.Source(position, "data"))

    index = nodes.WorkItem(pk.int32, (), "global_id")
    factor = nodes.Parameter(pk.float32, (), "factor", nodes.Source(2, "value"))
    product = build.apply("mul", nodes.Load(pk.float32, (index,), array("src", 0)), factor)
    body = [nodes.Store((index, build.apply("add", product, addend)), array("dst", 1))]
    row = ArrayType(pk.float32, 1)
    signature = Signature((row, row, pk.float32), pk.Precision.F32, pk.int32, None, 32)
    kernel = nodes.Kernel("scale_and_add", body, signature.precision, signature.index, None, signature.simd)
    return pk.Kernel(IrDefinition(kernel, signature, ["src", "dst", "factor"]))


SOURCE = np.arange(6, dtype=np.float32)


def result_of(kernel):
    kernel[6](SOURCE, out := np.zeros_like(SOURCE), 2, device="cpu")
    return out.tolist()


def test_launch_and_bind(device):
    kernel, out = scale_and_add(), pk.array(np.zeros_like(SOURCE), device)
    kernel[6](SOURCE, out, factor=2)
    assert out.numpy().tolist() == (SOURCE * 2 + 1).tolist()
    kernel.bind(6, pk.array(SOURCE, device), out, 3.0, static_shapes=True)()
    assert out.numpy().tolist() == (SOURCE * 3 + 1).tolist()


def test_source_and_export(tmp_path):
    kernel = scale_and_add()
    for language in ("opencl", "msl", "cuda", "llvm", "ir"):
        assert "scale_and_add" in kernel.source(language, SOURCE, SOURCE.copy(), 2.0)
    source, manifest = pk.export(kernel, tmp_path, SOURCE, SOURCE.copy(), 2.0, language="opencl")
    assert source.read_text() == kernel.source("opencl", SOURCE, SOURCE.copy(), 2.0)
    arguments = json.loads(manifest.read_text())["arguments"]
    assert [(item["name"], item.get("written")) for item in arguments] == [
        ("src", False),
        ("dst", True),
        ("factor", None),
    ]


def test_the_disk_cache_knows_it_by_its_ir(tmp_path, monkeypatch):
    monkeypatch.setenv("PYKERN_CACHE_DIR", str(tmp_path))
    for addend in (1.0, 5.0):
        result_of(scale_and_add(addend))
    monkeypatch.setattr(compilation, "compile_kernel", None)
    for addend in (1.0, 5.0):
        assert result_of(scale_and_add(addend)) == (SOURCE * 2 + addend).tolist()


def test_it_pickles_after_it_has_run():
    expected = result_of(kernel := scale_and_add())
    assert result_of(pickle.loads(pickle.dumps(kernel))) == expected == (SOURCE * 2 + 1).tolist()


@pytest.mark.parametrize("src", [np.zeros(6), np.zeros((6, 1), np.float32), np.zeros(12, np.float32)[::2]])
def test_arguments_that_its_ir_does_not_fit_are_refused(src):
    with pytest.raises(pk.LaunchError, match="was built for 'src'"):
        scale_and_add()[6](src, np.zeros_like(SOURCE), 2, device="cpu")


def test_launches_that_its_ir_does_not_fit_are_refused():
    kernel, out = scale_and_add(), np.zeros_like(SOURCE)
    with pytest.raises(pk.LaunchError, match="was built for 'dst'"):
        kernel[6](out, out, 2, device="cpu")
    with pytest.raises(pk.LaunchError, match="counts in int32"):
        kernel[1 << 31](SOURCE, out, 2, device="cpu")
