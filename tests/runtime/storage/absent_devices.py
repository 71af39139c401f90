"""A pytest plugin: for each kernel that a test compiles, also writes its OpenCL for GPUs that are not here.

The files go under PYKERN_TEST_SOURCES, in a folder for each GPU.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import pytest

import pykern as pk
from pykern.compiler import compilation
from pykern.targets.catalogue import describe
from pykern.targets.description import DeviceDescription

# Between them: halves in memory only, native half with each kind of sub-group, and native half with neither.
GPUS = {name: describe(name) for name in ("Mali-G78", "Intel Iris Xe", "AMD gfx1030")}
GPUS["plain"] = DeviceDescription(extensions=frozenset({"cl_khr_fp64", "cl_khr_3d_image_writes"}))


@pytest.fixture(autouse=True)
def write_sources(monkeypatch):
    compile_here = compilation.compiled

    def compile_everywhere(variant, language, device):
        compiled = compile_here(variant, language, device)
        for name, gpu in GPUS.items() if (variant.definition, variant.signature) not in seen else ():
            # A GPU may lack float64, or the local memory.
            with contextlib.suppress(pk.CompileError, pk.LaunchError):
                text = compilation.compile_kernel(variant, "opencl", gpu)[0].text
                folder = Path(os.environ["PYKERN_TEST_SOURCES"], name)
                folder.mkdir(exist_ok=True)
                (folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.cl").write_text(text)
        seen.add((variant.definition, variant.signature))
        return compiled

    seen = set()
    monkeypatch.setattr(compilation, "compiled", compile_everywhere)
