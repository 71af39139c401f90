"""A launch is compiled for a description of a device, and bound later."""

import subprocess
import sys

import numpy as np
import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.compiler.arguments import ArrayArgument, TensorArgument
from pykern.compiler.launch import compile_launch
from pykern.runtime.launch import bind

SHAPE = (3, 5, 4)


@pk.kernel
def scale(src: pk.Tensor, dst: pk.Tensor, factors: pk.Array):
    x, y, s = pk.global_id(0), pk.global_id(1), pk.global_id(2)
    dst.Write(src.Read(x, y, s) * factors[x], x, y, s)


def compiled_for(device, in_place=False):
    src, dst = (TensorArgument(pk.TensorDescriptor(SHAPE)) for _ in range(2))
    values = [src, src if in_place else dst, ArrayArgument((5,), np.dtype("float32"), "constant")]
    return compile_launch(
        scale.definition, (5, 3, 1), values, device.language, device.description, static_shapes=True
    )


def arguments(device):
    src = pk.tensor(np.ones(SHAPE), device=device)
    return [src, pk.empty_like(src), pk.array(np.arange(5, dtype=np.float32), device, "constant")]


def test_compiling_loads_no_driver(tmp_path):
    program = """if True:
        import sys, numpy as np, pykern as pk
        from pykern.compiler.arguments import ArrayArgument
        from pykern.compiler.launch import compile_launch
        from pykern.targets.catalogue import describe
        fill = pk.from_source("def fill(a):\\n    a[pk.global_id(0)] = 1")
        values = [ArrayArgument((7,), np.dtype("int32"))]
        launch = compile_launch(fill.definition, 7, values, "opencl", describe("Adreno 640"))
        assert "get_global_id" in launch.compiled.code.text
        assert 7 in map(launch.size_in, launch.interface.slots)
        assert not [name for name in sys.modules if "runtime.drivers" in name]
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("in_place", [False, True])
def test_binding_compiles_nothing(device, monkeypatch, in_place):
    launch, (src, dst, factors) = compiled_for(device, in_place), arguments(device)
    dst = src if in_place else dst
    monkeypatch.setattr(compilation, "compiled", None)
    bind(launch, device, [src, dst, factors])()
    assert (dst.numpy() == np.arange(5)[:, None]).all()


def test_code_is_bound_only_to_what_it_was_compiled_for():
    cpu, interpreter = pk.device("cpu"), pk.device("interpret")
    launch, (src, dst, factors) = compiled_for(interpreter), arguments(interpreter)
    with pytest.raises(pk.LaunchError, match="cannot run on"):
        bind(launch, cpu, arguments(cpu))
    with pytest.raises(pk.LaunchError, match="'src' is not on 'interpret'"):
        bind(launch, interpreter, arguments(cpu))
    with pytest.raises(pk.LaunchError, match="another kind of dst"):
        bind(launch, interpreter, [src, pk.empty((3, 6, 4), device=interpreter), factors])
    with pytest.raises(pk.LaunchError, match="takes 3 arguments"):
        bind(launch, interpreter, [src, dst])
