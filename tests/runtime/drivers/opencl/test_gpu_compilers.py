"""The op library as Intel's and AMD's GPUs get it: run here for its results, then given to their compilers."""

import os
import subprocess
from dataclasses import replace

import pytest

from pykern.runtime.drivers.opencl.device import OpenCLDevice
from pykern.targets.catalogue import describe
from tests.ops import test_random
from tests.ops.convolution_reference import check
from tests.ops.drawing import PRECISIONS, Draw
from tests.platforms import tools
from tests.runtime.drivers.interpret.test_no_false_alarms import CONVOLUTIONS
from tests.runtime.drivers.opencl.outside import clang_header, zig

pytestmark = pytest.mark.sweep

INTEL_PACKAGES = (
    *("intel-opencl-icd", "libigc1", "libigdfcl1", "libigdgmm12", "libopencl-clang14", "libllvmspirvlib14"),
    *("libllvm14", "libclang-cpp14", "libz3-4", "libedit2"),
)


def intel(folder):
    root = tools.debian("ocloc", *INTEL_PACKAGES) / "usr"
    libraries = os.pathsep.join(str(root / name) for name in ("lib", "lib/x86_64-linux-gnu"))
    return [root / "bin/ocloc", "compile", "-device", "tgllp", "-file"], {"LD_LIBRARY_PATH": libraries}


def amd(folder):
    clang = [zig(), "clang", "-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-nogpulib", "-O2"]
    clang += ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030"]
    header = folder / "opencl-c.pch"
    subprocess.run([*clang, "-Xclang", "-emit-pch", "-c", clang_header(), "-o", header], check=True)
    return [*clang, "-include-pch", header, "-S"], {}


class Posing(OpenCLDevice):
    """Plans and emits as for `gpu`, but for this driver's workarounds, and keeps each text."""

    def __init__(self, real, gpu):
        super().__init__(real.handle)
        self.description, self.texts = replace(describe(gpu), driver=real.description.driver), set()

    def build(self, code):
        self.texts.add(code.text)
        return super().build(code)


def convolutions(device):
    for precision in PRECISIONS:
        for name, shape, weights, attributes in CONVOLUTIONS:
            check(name, device, shape, weights, precision, "auto", **attributes)
    check("conv2d", device, (1, 9, 9, 8), (8, 3, 3, 8), parameters={"method": "winograd"})
    check("conv2d", device, (1, 9, 9, 16), (16, 3, 3, 16), "f32_f16", parameters={"method": "tiles"})


def other_ops(device):
    for name, case in test_random.CASES.items():
        draw = Draw(name, 200, device)
        draw.as_gpu = True
        case(draw)


@pytest.mark.parametrize("work", [convolutions, other_ops])
@pytest.mark.parametrize(("gpu", "compiler"), [("Intel Iris Xe", intel), ("AMD gfx1030", amd)])
def test_the_op_library(opencl, tmp_path, gpu, compiler, work):
    if "cl_intel_subgroups" not in opencl.description.extensions:
        tools.missing("needs Intel's OpenCL runtime")
    command, variables = compiler(tmp_path)

    def complaint(text):
        (tmp_path / "kernel.cl").write_text(text)
        done = subprocess.run(
            [*command, "kernel.cl"], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        return done.stdout + done.stderr if done.returncode else ""

    assert "no such thing" in complaint("#error no such thing")
    work(device := Posing(opencl, gpu))
    assert len(device.texts) > 15
    for text in sorted(device.texts):
        assert complaint(text) == "", text
